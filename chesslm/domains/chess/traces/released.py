"""`traces input=`: search trees that were written elsewhere, in the layout of the paper's release.

Each is replayed, and so spelt as chesslm would spell it.
"""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from chesslm.config.fields import Prompt
from chesslm.data import streams
from chesslm.domains.chess.puzzles.checking import read_game
from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.keys import KeySet, final_key, joined
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import split_moves
from chesslm.domains.chess.skipped import Skipped
from chesslm.domains.chess.task import after_thinking
from chesslm.tasks.protocol import Response
from chesslm.utils.errors import UserError

_TRACE = re.compile(r"\s*(?:<T>)?(.*)</T>(.*)", re.DOTALL)
# An engine's scores, which the authors left in some traces and remove before they train.
_SCORE = re.compile(r"<verify>\s*<[+-]?[\d.]+>")
_LAYOUT = "results[], each with pgn and cot_by_method.trajectory_sep.cot_format_no_labels"
log = logging.getLogger(__name__)


def read_traces(path: Path, puzzles: Path, prompt: Prompt) -> list[tuple[Puzzle, Response]]:
    """Less any that reach a validation or test position of `puzzles`."""
    held_out, skipped, found = KeySet(held_out_keys(puzzles, prompt)), Skipped(), []
    for where, pgn, text in _records(path):
        try:
            puzzle, lines = _parsed(pgn, text)
        except ValueError as error:
            skipped.add("unreadable", 1, where, str(error))
            continue
        games = [puzzle.history + line for line in (*lines, b"".join(puzzle.solution))]
        if held_out.reached_by(*joined(games)).any():
            skipped.add("reaches_puzzle")
        else:
            found.append((puzzle, after_thinking(puzzle, lines)))
    if not found:
        raise UserError(f"No usable trace in {path}. Skipped: {skipped}.")
    if skipped.counts:
        log.warning("Skipped %s.", skipped)
    return found


def _records(path: Path) -> Iterator[tuple[str, str, str]]:
    found, ignored = streams.files_of_kind(path, (".json",))
    streams.note_ignored(path, ignored)
    for name, chunks in (each for file in found for each in streams.streams(file, (".json",))):
        try:
            for number, result in enumerate(json.loads(b"".join(chunks))["results"]):
                text = result["cot_by_method"]["trajectory_sep"]["cot_format_no_labels"]
                yield f"{name}, result {number}", str(result["pgn"]), str(text)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{name} must be JSON with {_LAYOUT}. At fault: {error}.") from None


def _parsed(pgn: str, text: str) -> tuple[Puzzle, list[bytes]]:
    history = read_game(pgn)[0]
    if not (parts := _TRACE.fullmatch(_SCORE.sub(" ", text))):
        raise ValueError(text)
    start = Position.after(history)
    lines = [start.spell(line.split()) for line in parts[1].split("<sep>") if line.strip()]
    moves = split_moves(start.spell(parts[2].replace("<call_env>", " ").split()))
    if not moves:
        raise ValueError(text)
    solution = moves if len(moves) % 2 else moves[:-1]  # a long one may be cut after a reply
    name = f"{final_key(history) % 2**64:016x}"
    return Puzzle(name, "train", "lichess", None, (), history, tuple(solution)), lines
