"""For `verify`: that nothing which was trained on reaches a validation or test position."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from chesslm.config.fields import Prompt
from chesslm.data.trace_store import prompts_and_responses
from chesslm.domains.chess.games.game_batch import GameBatch, stored_batches
from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.puzzles.puzzle import Puzzle, stream_puzzles
from chesslm.domains.chess.rules.keys import KeySet, joined
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import (
    BOS,
    CALL_ENV,
    END_THINK,
    EOS,
    SEPARATOR,
    THINK,
    WRONG,
    split_moves,
    split_setup,
)
from chesslm.model.card import prompt_of
from chesslm.tasks.domain import Finding
from chesslm.utils.threads import ordered_map

_BATCH_PUZZLES = 8192


def find_positions(
    path: Path, puzzles: list[Path], traces: list[Path], games: list[Path]
) -> Iterator[Finding]:
    test = KeySet(held_out_keys(path, "history", ("test",)))
    yield _check_puzzles(path, "val", test, f"{len(test):,} test positions")

    @functools.cache
    def held_out(prompt: Prompt) -> tuple[KeySet, str]:
        keys = KeySet(held_out_keys(path, prompt, ("val", "test")))
        images = ", with their images," if prompt == "position" else ""
        return keys, f"{len(keys):,} val and test positions{images} of {path}"

    yield from (_check_puzzles(other, "train", *held_out("history")) for other in puzzles)
    yield from (_check_traces(folder, *held_out(prompt_of(folder))) for folder in traces)
    yield from (_check_games(corpus, *held_out(prompt_of(corpus))) for corpus in games)


def _check_puzzles(path: Path, split: str, positions: KeySet, what: str) -> Finding:
    puzzles, total = stream_puzzles(path, split), 0
    leaks: list[Puzzle] = []
    while batch := list(itertools.islice(puzzles, _BATCH_PUZZLES)):
        reached = positions.reached_by(*joined([p.history + b"".join(p.solution) for p in batch]))
        leaks += itertools.compress(batch, reached)
        total += len(batch)
    text = f"{path}: {len(leaks):,} of {total:,} {split} puzzles reach the {what}"
    return not leaks, text + (f", such as {leaks[0].id}" if leaks else "")


def _check_traces(path: Path, positions: KeySet, what: str) -> Finding:
    games = (
        _games_in(bytes(prompt), bytes(response))
        for prompt, response in prompts_and_responses(path)
    )
    leaks = [any(positions.reached_by(*joined(each))) for each in games]
    return not any(leaks), f"{path}: {sum(leaks):,} of {len(leaks):,} traces reach the {what}"


def _games_in(prompt: bytes, response: bytes) -> list[bytes]:
    """Every line that a trace spells out, from move one: the candidates and the answer."""
    history = prompt.translate(None, bytes([BOS, THINK, END_THINK]))
    response = response.translate(None, bytes([CALL_ENV, EOS]))
    thought, _, answer = response.rpartition(bytes([END_THINK]))
    # A refutation continues its attempt, and an example by skill is a game of its own.
    own, _, example = thought.replace(bytes([SEPARATOR, WRONG]), b"").partition(bytes([BOS]))
    lines = [b"".join(split_moves(line)) for line in (*own.split(bytes([SEPARATOR])), answer)]
    position = Position.after(history)
    games = [history + b"".join(position.legal_prefix(line)) for line in lines]
    return games + ([split_setup(example)[0] + b"".join(split_moves(example))] if example else [])


def _check_games(path: Path, positions: KeySet, what: str) -> Finding:
    def count(batch: GameBatch) -> tuple[int, int]:
        return int(positions.reached_by(batch.tokens, batch.ends).sum()), len(batch.info)

    batches = tqdm(stored_batches(path, ["train", "val"]), "Replaying", leave=False, disable=None)
    leaks, total = np.sum([(0, 0), *ordered_map(count, batches, None)], axis=0)
    text = f"{path}: {leaks:,} of {total:,} train and val games reach the {what}"
    return not leaks, text + (". It is contaminated: run `games` with exclude=." if leaks else "")
