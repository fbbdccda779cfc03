"""Puzzles, and the folder that stores them: one Parquet file a split."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from chesslm.data import tables
from chesslm.data.tables import split_file
from chesslm.domains.chess.rules.tokens import (
    IMAGES,
    IMAGES_WITH_CASTLING,
    split_moves,
    split_setup,
    to_uci,
)
from chesslm.store.contract import read_result
from chesslm.utils.errors import UserError

SPLITS = ("train", "val", "test")
SOURCES = ("mined", "balanced", "generated", "lichess", "table", "test_table")
# The paper's bins B1 to B5 begin above these ratings.
RATING_EDGES = (800, 1200, 1600, 2000, 2400)
RATING_RANGES = {
    "B0": f"≤{RATING_EDGES[0]}",
    **{f"B{i}": f"{low + 1}–{high}" for i, (low, high) in enumerate(pairwise(RATING_EDGES), 1)},
    "B5": f">{RATING_EDGES[-1]}",
}
_COLUMNS = ("id", "source", "rating", "themes", "history", "solution", "game")


@dataclass(frozen=True, slots=True)
class Puzzle:
    id: str
    split: str
    source: str  # one of SOURCES
    rating: int | None
    themes: tuple[str, ...]
    history: bytes  # the line that leads to it, without <bos>: its game, or else its set-up
    solution: tuple[bytes, ...]  # solver's move, reply, ..., solver's move
    game: int = 0  # the id of the game that it comes from, or a hash that stands for it

    @property
    def rating_bin(self) -> str | None:
        return None if self.rating is None else f"B{bisect.bisect_left(RATING_EDGES, self.rating)}"

    @property
    def difficulty(self) -> str:
        """Its rating bin or, if it has no rating, its length."""
        return self.rating_bin or f"{len(self.solution) // 2 + 1}-move"

    @property
    def has_history(self) -> bool:
        return not split_setup(self.history)[0]

    def images(self) -> list["Puzzle"]:
        """As a bare position, and then flipped and mirrored as far as the rules allow."""
        from chesslm.domains.chess.rules.position import Position  # Numba is slow to import

        position = Position.after(self.history)
        return [
            replace(
                self,
                history=position.image(number).setup(),
                solution=tuple(move.translate(image) for move in self.solution),
            )
            for number, image in enumerate(IMAGES)
            if number < IMAGES_WITH_CASTLING or not position.board.castling
        ]

    def solution_in_uci(self) -> list[str]:
        return to_uci(self.history + b"".join(self.solution))[-len(self.solution) :]

    def record(self) -> dict[str, Any]:
        """As `chesslm show` prints it, and users' functions get it."""
        from chesslm.domains.chess.rules.pychess import board_after  # slow to import

        return {
            "id": self.id,
            "split": self.split,
            "source": self.source,
            "fen": board_after(self.history).fen(),
            "history": " ".join(to_uci(self.history)) if self.has_history else None,
            "solution": " ".join(self.solution_in_uci()),
            "rating": self.rating,
            "themes": list(self.themes),
        }


def load_puzzles(path: Path, split: str) -> list[Puzzle]:
    return list(stream_puzzles(path, split))


def stream_puzzles(path: Path, split: str) -> Iterator[Puzzle]:
    read_result(path, "puzzles")
    if split not in SPLITS:
        raise UserError(f"Puzzles have no split {split!r}. Choose from {', '.join(SPLITS)}.")
    for batch in tables.parquet_batches(split_file(path, split), _COLUMNS):
        rows = zip(*(batch[column].to_pylist() for column in _COLUMNS), strict=True)
        for name, source, rating, themes, history, solution, game in rows:
            moves = tuple(split_moves(solution))
            yield Puzzle(name, split, source, rating, tuple(themes.split()), history, moves, game)
