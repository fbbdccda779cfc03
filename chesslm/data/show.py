"""`chesslm show`: a folder of data as JSON lines, or as a summary."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.data import batches
from chesslm.data.filters import speeds_of
from chesslm.data.math.problems import load_problems
from chesslm.data.puzzle_set import stream_puzzles
from chesslm.data.shards import count_shards
from chesslm.data.vocabulary import stored_documents
from chesslm.rules.tokens import to_uci
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Result, kind_of, read_result
from chesslm.settings import ShowSettings

Records = Iterator[dict[str, Any]]
Histograms = dict[str, Counter]
_ITEMS = {"games": "games", "puzzles": "puzzles", "text": "documents", "problems": "problems"}
_PLY_BIN, _BAR_WIDTH = 20, 40


def show(settings: ShowSettings) -> None:
    path = settings.input
    result, kind = read_result(path, *_ITEMS), str(kind_of(path))
    splits = [split for split in ("train", "val", "test", "mine", "sft") if split in result]
    if settings.split not in (None, *splits):
        raise UserError(f"{path} has the splits {', '.join(splits)}.")
    splits = [settings.split] if settings.split else splits
    records = _games(path, splits) if kind == "games" else _records(path, kind, splits)
    if not settings.summary:
        for record in records:
            print(json.dumps(record))
    elif kind == "games":  # from the shards' index: a month is too many to decode
        _print_summary(result, kind, splits, _game_histograms(path, splits))
    else:
        _print_summary(result, kind, splits, {} if kind == "text" else _histograms(records))


def _games(path: Path, splits: Sequence[str]) -> Records:
    """In the order in which they were read."""

    def numbered(split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for batch in batches.stored_batches(path, [split]):
            columns = batch.info[["number", "id", "elo"]].tolist()
            for (number, game, elo), moves in zip(columns, batch.moves(), strict=True):
                known = {"id": batches.lichess_id(game) if game else None, "elo": elo or None}
                yield number, {"moves": " ".join(to_uci(moves)), "split": split, **known}

    return (record for _, record in heapq.merge(*map(numbered, splits)))


def _records(path: Path, kind: str, splits: Sequence[str]) -> Records:
    for split in splits:
        if kind == "text":
            yield from ({"split": split, "text": text} for text in stored_documents(path, split))
        else:
            load = stream_puzzles if kind == "puzzles" else load_problems
            yield from ({"split": split} | each.record() for each in load(path, split))


def _game_histograms(path: Path, splits: Sequence[str]) -> Histograms:
    counts: Histograms = defaultdict(Counter)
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


def _histograms(records: Records) -> Histograms:
    counts: Histograms = defaultdict(Counter)
    for record in records:
        counts["Source"][record["source"]] += 1
        if (rating := record.get("rating")) is not None:
            counts[f"Rating, in bins of {batches.ELO_BIN}"][rating - rating % batches.ELO_BIN] += 1
        if record.get("level"):
            counts["Level"][record["level"]] += 1
        if "themes" in record:
            counts["Solver's moves"][record["solution"].count(" ") // 2 + 1] += 1
            counts["Theme"].update(record["themes"])
    return counts


def _print_summary(result: Result, kind: str, splits: Sequence[str], counts: Histograms) -> None:
    if result["synthetic"]:
        print("Synthetic: generated, in whole or in part.")
    for split in splits:
        tokens = f", {result[f'{split}_tokens']:,} tokens" if "tokens" in result else ""
        print(f"{split:6}{result[split]:>12,} {_ITEMS[kind]}{tokens}")
    for title, histogram in counts.items():
        if histogram:
            print(f"\n{title}")
        for label, count in sorted(histogram.items()):
            bar = "#" * round(_BAR_WIDTH * count / max(histogram.values()))
            print(f"  {label!s:22}{count:>12,}  {bar}".rstrip())
    print("\nDropped" if result["skipped"] else "\nNothing was dropped.")
    for reason, count in result["skipped"].items():
        where = result.get("skipped_examples", {}).get(reason)
        print(f"  {reason:22}{count:>12,}" + (f"  first at {where}" if where else ""))
