"""From a row to a sound puzzle: it is joined to its game if that is known, and replayed."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from chesslm.data.tables import Row
from chesslm.domains.chess.games.game_batch import GameBatch
from chesslm.domains.chess.games.readers import bad_text
from chesslm.domains.chess.puzzles.rows import (
    ANSWER,
    game_of,
    moves_of,
    pgn_of,
    rating_of,
    themes_of,
)
from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.keys import KeySet, final_key, image_keys, joined, line_keys
from chesslm.domains.chess.rules.mates import LONGEST_MATE, solve
from chesslm.domains.chess.rules.pgn import FAULTS, read_pgn
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import MATE, is_black_after, split_moves, split_setup
from chesslm.domains.chess.skipped import Skipped

Histories = dict[int, bytes]  # games' moves, by id


class Candidate(NamedTuple):
    """A sound puzzle that has no split yet."""

    id: str
    source: str
    rating: int | None
    themes: str
    history: bytes
    solution: bytes
    position: int  # its key
    game: int  # its game's id, or else a hash that stands for it


class Unusable(ValueError):
    def __init__(self, reason: str, found: str = "") -> None:
        super().__init__(found)
        self.reason, self.found = reason, found  # why a row is skipped, and the text at fault


def games_by_id(batches: Iterable[GameBatch], wanted: np.ndarray) -> Histories:
    """The first game with each of the wanted ids."""
    is_wanted = KeySet(wanted)
    found: Histories = {}
    for batch in batches if is_wanted else ():
        batch = batch.select(is_wanted.contains(batch.info["id"]))
        for game, moves in zip(batch.info["id"].tolist(), batch.moves(), strict=True):
            found.setdefault(game, moves)
    return found


def read_game(text: str) -> tuple[bytes, int]:
    """The line of one game in PGN, and its Lichess id or 0."""
    data = as_array(text.encode(errors="replace"))
    tokens, records, _ = read_pgn(data, True)
    if len(records) != 1:
        raise Unusable("history_not_one_game", text)
    if fault := records[0, tags.FAULT]:
        raise Unusable(f"history_{FAULTS[fault]}", bad_text(data, records[0]))
    return tokens[1:-1].tobytes(), int(records[0, tags.GAME_ID])


def check_rows(
    rows: Iterable[Row], source: str, histories: Histories, skipped: Skipped
) -> Iterator[Candidate]:
    for row in rows:
        try:
            yield _check(row, source, histories)
        except Unusable as unusable:
            skipped.add(unusable.reason, 1, row.where, unusable.found)


def _check(row: Row, source: str, histories: Histories) -> Candidate:
    game_id = game_of(row)
    game, named_id = read_game(pgn_of(row)) if pgn_of(row) else (histories.get(game_id, b""), 0)
    history = _up_to_fen(game, row.cells["FEN"]) if "FEN" in row.cells else game
    start = Position.after(history)
    moves = _spell(start, moves_of(row)) or _epd_solution(start, row)
    # Lichess begins with the opponent's move. Elsewhere, only an even number of moves says so.
    if ANSWER not in row.cells and ("PuzzleId" in row.cells or len(moves) % 2 == 0):
        history, moves = history + moves[0], moves[1:]
    if len(moves) % 2 == 0:
        raise Unusable("solution_ends_on_reply", " ".join(moves_of(row)))
    themes = themes_of(row)
    if mate_length := row.cells.get("dm"):
        is_whole = mate_length == str(len(moves) // 2 + 1)
        themes += ["mate", f"mateIn{mate_length}"] if is_whole else []
    if "mate" in themes and moves[-1][-1] != MATE:
        raise Unusable("mate_not_reached")
    position = final_key(history) if history else final_key(start.setup())
    # Of other tables, ids such as "1" or "Puzzle" may repeat from file to file.
    name = row.cells.get("PuzzleId") or f"{row.cells.get('id', '')} {position % 2**64:016x}".strip()
    cluster = game_id or named_id or int(image_keys([history]).min())
    described = (name, source, rating_of(row), " ".join(themes))
    return Candidate(*described, history, b"".join(moves), position, cluster)


def _up_to_fen(game: bytes, fen: str) -> bytes:
    """The game as far as this position or, without a game, the position's set-up."""
    try:
        setup = Position.from_fen(fen).setup()
    except ValueError:
        raise Unusable("unreadable_fen", fen) from None
    if not game:
        return setup
    start, moves = split_setup(game)[0], split_moves(game)
    reached = np.flatnonzero(line_keys(*joined([game]))[0] == final_key(setup))
    if not (plies := (reached + (not start)).tolist()):
        raise Unusable("history_misses_position")
    # A position may recur. The FEN's move number says which time is meant.
    number = re.search(r"\s(\d{1,9})$", fen)
    stated = 2 * (int(number[1]) - 1) + is_black_after(setup) if number else -1
    return start + b"".join(moves[: stated if stated in plies else plies[-1]])


def _spell(start: Position, words: list[str]) -> list[bytes]:
    try:
        return split_moves(start.spell(words))
    except ValueError:
        raise Unusable("illegal_solution", " ".join(words)) from None


def _epd_solution(start: Position, row: Row) -> list[bytes]:
    """A short mate is worked out in full. Otherwise the best move is the whole solution."""
    best = [_spell(start, [word])[0] for word in row.cells.get("bm", "").split()]
    length = row.cells.get("dm", "")
    if length.isdecimal() and 1 <= int(length) <= LONGEST_MATE:
        line = split_moves(solve(start.board, int(length)).tobytes())
        if not line or (best and len(line) > 1 and line[0] not in best):
            raise Unusable("no_single_mate", f"dm {length}")
        return line
    if not best:
        raise Unusable("no_solution")
    if len(best) > 1 and any(move[-1] != MATE for move in best):
        raise Unusable("several_best_moves", row.cells["bm"])
    return best[:1]
