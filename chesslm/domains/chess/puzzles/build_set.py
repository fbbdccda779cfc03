"""`chesslm puzzles`: gather puzzles, then split them so that nothing leaks between the splits.

Candidates wait in a file, and only a few numbers for each are held in memory.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chesslm.data.tables import split_file
from chesslm.domains.chess.puzzles.checking import Candidate
from chesslm.domains.chess.puzzles.generating import generate_puzzles
from chesslm.domains.chess.puzzles.joining import Tables
from chesslm.domains.chess.puzzles.mining import mine_puzzles
from chesslm.domains.chess.puzzles.puzzle import SPLITS
from chesslm.domains.chess.rules.keys import KeySet, fractions, image_keys, joined, line_keys
from chesslm.domains.chess.rules.tokens import split_setup
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.domains.chess.skipped import Skipped
from chesslm.store.contract import kind_of, read_result
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.errors import UserError

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "source": pa.string(),
        "rating": pa.int32(),
        "themes": pa.string(),
        "history": pa.binary(),
        "solution": pa.binary(),
        "position": pa.int64(),
        "game": pa.int64(),
    }
)
_BATCH_ROWS = 8192
_SPLIT_SALT = 2
# In order of precedence: of two puzzles that clash, the one in the lower split is dropped.
_DROPPED, _TRAIN, _VAL, _TEST = range(-1, 3)

log = logging.getLogger(__name__)


def prepare_puzzles(settings: PuzzlesSettings, folder: Folder) -> dict[str, Any]:
    skipped, spool = Skipped(), folder.state / "candidates.arrow"
    folder.state.mkdir(exist_ok=True)
    try:
        images, games, test_only = _spool(_candidates(settings, folder, skipped), spool)
        splits = _assign_splits(images.min(axis=1), games, test_only, settings, skipped)
        _drop_leaks(spool, images, splits, skipped)
        sources, without_history = _write(spool, splits, folder.path)
    finally:
        spool.unlink(missing_ok=True)
        if not any(folder.state.iterdir()):  # downloads are kept for a rerun
            folder.state.rmdir()
    if skipped.counts:
        log.info("Skipped %s.", skipped)
    if without_history:
        log.info("%d puzzles have no game, and so are for prompt=position only.", without_history)
    parents = [path for path in (settings.mine, *settings.history) if path and kind_of(path)]
    has_synthetic_games = any(read_result(path)["synthetic"] for path in parents)
    return {
        **{split: sum(counts[split] for counts in sources.values()) for split in SPLITS},
        "sources": sources,
        "without_history": without_history,
        **skipped.report(),
        "synthetic": has_synthetic_games or "generated" in sources,
    }


def _candidates(settings: PuzzlesSettings, folder: Folder, skipped: Skipped) -> Iterator[Candidate]:
    """Of two with the same position the first is kept, so the test table leads."""
    yield from Tables(settings, folder.state).candidates(skipped)
    if settings.mine:
        yield from mine_puzzles(settings.mine, settings)
    yield from generate_puzzles(settings)


def _spool(candidates: Iterator[Candidate], spool: Path) -> tuple[np.ndarray, ...]:
    """Write the candidates. Returns their images' keys, their games and which are only to test."""
    images, numbers = [], []
    with pa.OSFile(str(spool), "wb") as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
        while rows := list(itertools.islice(candidates, _BATCH_ROWS)):
            writer.write(pa.record_batch(list(zip(*rows, strict=True)), schema=_SCHEMA))
            images.append(image_keys([row.history for row in rows]))
            numbers.append(np.array([(row.game, row.source == "test_table") for row in rows]))
    if not numbers:
        raise UserError("No puzzle was found. Mining needs more games, or a higher mine_share=.")
    return np.concatenate(images), *np.concatenate(numbers).T.copy()


def _spooled(spool: Path) -> Iterator[tuple[int, pa.RecordBatch]]:
    with pa.OSFile(str(spool)) as file:
        yield from zip(itertools.count(0, _BATCH_ROWS), pa.ipc.open_stream(file))


def _assign_splits(
    positions: np.ndarray,
    games: np.ndarray,
    test_only: np.ndarray,
    settings: PuzzlesSettings,
    skipped: Skipped,
) -> np.ndarray:
    draws = fractions(games, _SPLIT_SALT)
    held = [test_only == 1, draws < settings.test_share, draws >= 1 - settings.val_share]
    splits = np.select(held, [_TEST, _TEST, _VAL], _TRAIN)
    repeated = KeySet().add(positions)
    borrowed = KeySet(games[test_only == 1]).contains(games) & (test_only == 0) & ~repeated
    skipped.add("duplicate_position", repeated.sum())
    skipped.add("game_in_test_table", borrowed.sum())
    splits[repeated | borrowed] = _DROPPED
    return splits


def _drop_leaks(spool: Path, images: np.ndarray, splits: np.ndarray, skipped: Skipped) -> None:
    """No puzzle's line may pass through any image of a puzzle in another split.

    This also keeps a game within one split when its puzzles do not name it.
    """
    kept = np.flatnonzero(splits != _DROPPED)
    positions = images[kept].ravel()
    order = np.argsort(positions)
    kept, ordered, is_position = kept[order // images.shape[1]], positions[order], KeySet(positions)
    leaks = np.zeros(len(splits), bool)
    for first, batch in _spooled(spool):
        parts = zip(batch["history"].to_pylist(), batch["solution"].to_pylist(), strict=True)
        keys, owners = line_keys(*joined([history + solution for history, solution in parts]))
        met = is_position.contains(keys) & (splits[first + owners] != _DROPPED)
        passing, passed = first + owners[met], kept[ordered.searchsorted(keys[met])]
        leaks[passing[splits[passing] < splits[passed]]] = True
        leaks[passed[splits[passed] < splits[passing]]] = True
    skipped.add("meets_held_out_puzzle", int(leaks.sum()))
    splits[leaks] = _DROPPED


def _write(spool: Path, splits: np.ndarray, out: Path) -> tuple[dict[str, dict[str, int]], int]:
    """Returns the count for each source and split, and how many have no history."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    set_ups = 0
    for number, split in enumerate(SPLITS):
        with (
            files.atomic(split_file(out, split)) as partial,
            pq.ParquetWriter(partial, _SCHEMA, compression="zstd") as writer,
        ):
            for first, batch in _spooled(spool):
                rows = batch.filter(splits[first : first + len(batch)] == number)
                if len(rows):
                    writer.write_batch(rows)
                set_ups += sum(bool(split_setup(line)[0]) for line in rows["history"].to_pylist())
                for source, count in Counter(rows["source"].to_pylist()).items():
                    counts[source][split] += count
    by_source = {name: {split: counts[name][split] for split in SPLITS} for name in sorted(counts)}
    return by_source, set_ups
