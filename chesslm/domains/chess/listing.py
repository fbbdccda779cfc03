"""Games and puzzles, as `chesslm show` lists and sums them up."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.domains.chess.games.filters import speeds_of
from chesslm.domains.chess.games.game_batch import ELO_BIN, lichess_id, stored_batches, stored_info
from chesslm.domains.chess.puzzles.puzzle import stream_puzzles
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import split_setup, to_uci
from chesslm.store.contract import kind_of
from chesslm.tasks.domain import Histograms

_PLY_BIN = 20


def game_records(path: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
    """In the order in which they were read."""

    def numbered(split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for batch in stored_batches(path, [split]):
            columns = batch.info[["number", "id", "elo"]].tolist()
            for (number, game, elo), moves in zip(columns, batch.moves(), strict=True):
                known = {"id": lichess_id(game) if game else None, "elo": elo or None}
                known |= (
                    {"fen": board_after(setup).fen()} if (setup := split_setup(moves)[0]) else {}
                )
                yield number, {"moves": " ".join(to_uci(moves)), "split": split, **known}

    return (record for _, record in heapq.merge(*map(numbered, splits)))


def histograms(path: Path, splits: Sequence[str]) -> Histograms:
    return (_of_games if kind_of(path) == "games" else _of_puzzles)(path, splits)


def _of_games(path: Path, splits: Sequence[str]) -> Histograms:
    """From the shards' index: a month has too many games to decode."""
    counts: Histograms = defaultdict(Counter)
    for info in stored_info(path, splits):
        elo = info["elo"][info["elo"] > 0]
        for title, values in [
            (f"Mean Elo, in bins of {ELO_BIN}", elo - elo % ELO_BIN),
            (f"Plies, in bins of {_PLY_BIN}", info["plies"] - info["plies"] % _PLY_BIN),
            ("Speed", speeds_of(info)),
        ]:
            labels, sizes = np.unique(values, return_counts=True)
            counts[title].update(dict(zip(labels.tolist(), sizes.tolist(), strict=True)))
    return counts


def _of_puzzles(path: Path, splits: Sequence[str]) -> Histograms:
    counts: Histograms = defaultdict(Counter)
    for puzzle in (puzzle for split in splits for puzzle in stream_puzzles(path, split)):
        counts["Source"][puzzle.source] += 1
        if (rating := puzzle.rating) is not None:
            counts[f"Rating, in bins of {ELO_BIN}"][rating - rating % ELO_BIN] += 1
        counts["Solver's moves"][len(puzzle.solution) // 2 + 1] += 1
        counts["Theme"].update(puzzle.themes)
    return counts
