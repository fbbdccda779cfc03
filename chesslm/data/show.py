"""`chesslm show`: a folder of data as JSON lines, or as a summary."""

import dataclasses
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.data import batches, puzzle_set
from chesslm.data.filters import speeds_of
from chesslm.data.problems import load_problems
from chesslm.data.settings import ShowSettings
from chesslm.data.shards import Corpus, count_shards
from chesslm.data.vocabulary import Tokenizer, read_vocabulary
from chesslm.rules.position import to_uci
from chesslm.runs.errors import UserError
from chesslm.runs.folder import kind_of, read_result

_PLY_BIN = 20
_BAR_WIDTH = 40


def show(settings: ShowSettings) -> None:
    path = settings.input
    result = read_result(path, "games", "puzzles", "text", "problems")
    if kind_of(path) in ("text", "problems"):
        _show_math(settings, result)
        return
    is_games = kind_of(path) == "games"
    splits: Sequence[str] = batches.SPLITS if is_games else puzzle_set.SPLITS
    if settings.split:
        if settings.split not in splits:
            raise UserError(f"{path} has the splits {', '.join(splits)}.")
        splits = [settings.split]
    if settings.summary:
        _print_summary(result, splits, (_game_counts if is_games else _puzzle_counts)(path, splits))
    else:
        for record in (_games if is_games else _puzzles)(path, splits):
            print(json.dumps(record))


def _show_math(settings: ShowSettings, result: dict[str, Any]) -> None:
    path, vocabulary = settings.input, read_vocabulary(settings.input)
    splits = [split for split in ("train", "val", "test", "sft") if split in result]
    if settings.split not in (None, *splits):
        raise UserError(f"{path} has the splits {', '.join(splits)}.")
    if settings.summary:
        print(json.dumps(result, indent=2))
        return
    for split in [settings.split] if settings.split else splits:
        records: Iterable[dict[str, Any]]
        if vocabulary:
            corpus, decode = Corpus(path, split), Tokenizer(vocabulary).decode_all
            records = (
                {"text": decode([corpus.read([i])[0].tolist()])[0]} for i in range(len(corpus))
            )
        else:
            records = map(dataclasses.asdict, load_problems(path, split))
        for record in records:
            print(json.dumps({"split": split} | record))


def _games(path: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
    """In the order in which they were read."""

    def numbered(split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for batch in batches.stored_batches(path, [split]):
            columns = batch.info[["number", "id", "elo"]].tolist()
            for (number, game, elo), moves in zip(columns, batch.moves(), strict=True):
                known = {"id": batches.lichess_id(game) if game else None, "elo": elo or None}
                yield number, {"moves": " ".join(to_uci(moves)), "split": split, **known}

    return (record for _, record in heapq.merge(*map(numbered, splits)))


def _puzzles(path: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
    for split in splits:
        for puzzle in puzzle_set.stream_puzzles(path, split):
            moves = to_uci(puzzle.history + b"".join(puzzle.solution))
            yield {
                "id": puzzle.id,
                "split": split,
                "source": puzzle.source,
                "history": " ".join(moves[: -len(puzzle.solution)]),
                "solution": " ".join(moves[-len(puzzle.solution) :]),
                "rating": puzzle.rating,
                "themes": puzzle.themes,
            }


def _game_counts(path: Path, splits: Sequence[str]) -> dict[str, Counter]:
    counts: dict[str, Counter] = defaultdict(Counter)
    for info in batches.stored_info(path, splits, count_shards(path)):
        elo = info["elo"][info["elo"] > 0]
        for title, values in [
            (f"Mean Elo, in bins of {batches.ELO_BIN}", elo - elo % batches.ELO_BIN),
            (f"Plies, in bins of {_PLY_BIN}", info["plies"] - info["plies"] % _PLY_BIN),
            ("Speed", speeds_of(info)),
        ]:
            labels, sizes = np.unique(values, return_counts=True)
            counts[title].update(dict(zip(labels.tolist(), sizes.tolist(), strict=True)))
    return counts


def _puzzle_counts(path: Path, splits: Sequence[str]) -> dict[str, Counter]:
    counts: dict[str, Counter] = defaultdict(Counter)
    for split in splits:
        for puzzle in puzzle_set.stream_puzzles(path, split):
            counts["Source"][puzzle.source] += 1
            if puzzle.rating is not None:
                rating_bin = puzzle.rating - puzzle.rating % batches.ELO_BIN
                counts[f"Rating, in bins of {batches.ELO_BIN}"][rating_bin] += 1
            counts["Solver's moves"][len(puzzle.solution) // 2 + 1] += 1
            counts["Theme"].update(puzzle.themes)
    return counts


def _print_summary(
    result: dict[str, Any], splits: Sequence[str], counts: dict[str, Counter]
) -> None:
    if result["synthetic"]:
        print("Synthetic: made from self-play.")
    for split in splits:
        tokens = result.get(f"{split}_tokens")
        items = "puzzles" if tokens is None else f"games, {tokens:,} tokens"
        print(f"{split:6}{result[split]:>12,} {items}")
    for title, histogram in counts.items():
        if histogram:
            print(f"\n{title}")
        for label, count in sorted(histogram.items()):
            bar = "#" * round(_BAR_WIDTH * count / max(histogram.values()))
            print(f"  {label!s:22}{count:>12,}  {bar}".rstrip())
    print("\nDropped" if result["skipped"] else "\nNothing was dropped.")
    for reason, count in result["skipped"].items():
        where = result["skipped_examples"].get(reason)
        print(f"  {reason:22}{count:>12,}" + (f"  first at {where}" if where else ""))
