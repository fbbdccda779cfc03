"""`chesslm games`: read, filter, split and store games, resuming at the last whole shard."""

import functools
import logging
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from chesslm.config.fields import Prompt
from chesslm.data.shards import ShardWriter
from chesslm.domains.chess import lichess
from chesslm.domains.chess.games.filters import FILTER_KEYS, Quotas, Sieve, with_preset
from chesslm.domains.chess.games.game_batch import (
    SPLITS,
    TRAIN,
    GameBatch,
    Skipped,
    stored_batches,
    stored_info,
)
from chesslm.domains.chess.games.game_tables import game_columns
from chesslm.domains.chess.games.position_rows import write_rows
from chesslm.domains.chess.games.readers import Source
from chesslm.domains.chess.games.selfplay import selfplay_batches
from chesslm.domains.chess.games.sources import sources_at
from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.rules.keys import KeySet
from chesslm.domains.chess.rules.tokens import PRETRAIN_VOCAB_SIZE
from chesslm.domains.chess.settings import GamesSettings
from chesslm.store.contract import digest_of, kind_of, read_result
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.threads import ordered_map

SHARD_TOKENS = 1 << 28
log = logging.getLogger(__name__)


def prepare_games(settings: GamesSettings, folder: Folder) -> dict[str, Any]:
    prompt = settings.prompt or _prompt_of_inputs(settings)
    settings = with_preset(settings).model_copy(update={"prompt": prompt})
    positions = KeySet()
    for puzzles in settings.exclude:
        positions.add(held_out_keys(puzzles, prompt))
    sieve = Sieve(settings, positions, _val_games(settings))
    sources = _sources(settings, sieve, folder.state)
    store = _Store(settings, folder)
    try:
        with tqdm(unit=" games", unit_scale=True, disable=None) as progress:
            for number, batch in _batches(sources, store.source, store.resume_at):
                store.add(batch, number)
                progress.update(len(batch.info))
                if store.is_full():
                    break
        if not store.games.total():
            raise UserError(f"No usable game. Skipped: {store.skipped}.")
    except UserError as error:
        store.roll_back(whole_source=isinstance(error, lichess.WrongChecksum))
        raise
    result = store.finish()
    if store.skipped.counts:
        log.info("Skipped %s.", store.skipped)
    if settings.tokens and not settings.weights and not store.is_full():
        log.warning("The input ran out before tokens=%d.", settings.tokens)
    if prompt == "position":
        rows = write_rows(folder.path, SHARD_TOKENS, settings.workers)
        result |= {f"{split}_row_tokens": tokens for split, tokens in rows.items()}
    return result | {"prompt": prompt} | _provenance(settings)


def _prompt_of_inputs(settings: GamesSettings) -> Prompt:
    prompts = {read_result(path, "games")["prompt"] for path in filter(kind_of, settings.input)}
    if len(prompts) > 1:
        raise UserError("These games folders have different prompts. Choose one with prompt=.")
    return prompts.pop() if prompts else "history"


def _batches(sources: list[Source], first: int, resume_at: int) -> Iterator[tuple[int, GameBatch]]:
    for number in range(first, len(sources)):
        for batch in sources[number](resume_at if number == first else 0):
            yield number, batch


def _sources(settings: GamesSettings, sieve: Sieve, cache: Path) -> list[Source]:
    """Every source of games, already sifted. A shared validation set comes first."""
    workers = settings.workers

    def sifted(source: Source, share: float = 1.0) -> Source:
        sift = functools.partial(sieve.sift, share=share)
        return lambda start: ordered_map(sift, source(start), workers)

    sources: list[Source] = []
    if val := settings.val:
        sources.append(lambda start: map(sieve.usable, stored_batches(val, ["val"], start)))
    if settings.source == "selfplay":
        endgames = settings.prompt == "position"
        play = functools.partial(
            selfplay_batches, settings.games, settings.seed, workers, endgames=endgames
        )
        sources.append(sifted(play))
    elif settings.source == "lichess":
        sources += map(sifted, lichess.month_sources(settings, cache))
    for path, share in zip(settings.input, _mix_shares(settings), strict=True):
        found = sources_at(
            path, workers, settings.partial, game_columns(settings.column, settings.columns)
        )
        sources += [sifted(each, share) for each in found]
    return sources


def _mix_shares(settings: GamesSettings) -> list[float]:
    """The share of each input to take: the largest mix that repeats no game, or `tokens` of it."""
    if not settings.weights:
        return [1.0] * len(settings.input)
    filters = any(getattr(settings, key) for key in FILTER_KEYS) or settings.mate_share is not None
    if filters or not all(map(kind_of, settings.input)):
        raise UserError("weights= mixes games folders as they are. Prepare and filter each first.")
    sizes = np.array([read_result(path, "games")["train_tokens"] for path in settings.input])
    weights = np.array(settings.weights) / sum(settings.weights)
    largest = (sizes / weights).min()
    if (settings.tokens or 1) > largest:
        raise UserError(f"These weights allow at most {int(largest):,} train tokens.")
    return (weights * (settings.tokens or largest) / sizes).round(12).tolist()


def _val_games(settings: GamesSettings) -> KeySet:
    """Folders made with other shares may disagree about a game: validation wins."""
    several = settings.input if len(settings.input) > 1 else []
    keys = KeySet()
    for path in [settings.val] if settings.val else filter(kind_of, several):
        read_result(path, "games")
        for info in stored_info(path, ["val"]):
            keys.add(info["key"])
    if settings.val and not keys:
        raise UserError(f"val={settings.val} has no validation games.")
    return keys


def _provenance(settings: GamesSettings) -> dict[str, Any]:
    paths = [*settings.input, *filter(None, [settings.val])]
    parents = [read_result(path) if kind_of(path) else {} for path in paths]
    if settings.source:
        parents.append({"synthetic": settings.source == "selfplay"})
    inherited = set.intersection(*(set(parent.get("excluded", [])) for parent in parents))
    if settings.prompt == "position" and any(p.get("prompt") == "history" for p in parents):
        inherited = set()  # they were cleared of positions, but not of their images
    return {
        "synthetic": any(parent.get("synthetic", False) for parent in parents),
        "excluded": sorted(inherited | set(map(digest_of, settings.exclude))),
    }


class _Store:
    """Writes the games that pass the quotas, and a checkpoint after each shard."""

    def __init__(self, settings: GamesSettings, folder: Folder) -> None:
        self._folder = folder
        self._budget = None if settings.weights else settings.tokens
        self._has_shared_val = settings.val is not None
        self._months = settings.months
        self._file: Path = folder.state / "checkpoints.json"
        self._checkpoints = files.read_json(self._file) if self._file.exists() else []
        last = self._checkpoints[-1] if self._checkpoints else {}
        self.source, self.resume_at = last.get("source", 0), last.get("resume_at", 0)
        self.skipped = Skipped(Counter(last.get("skipped")), dict(last.get("skipped_examples", {})))
        self._quotas = Quotas(settings, last.get("elo_counts", {}))
        self._writer = self._open_writer()
        self.games: Counter[int] = Counter()
        self.tokens: Counter[int] = Counter()
        self.mates = 0  # among the train games
        for batch in stored_batches(folder.path, shards=len(self._checkpoints)):
            self._count(batch)
            self._quotas.remember(batch.info)

    def is_full(self) -> bool:
        return self._budget is not None and self.tokens[TRAIN] >= self._budget

    def add(self, batch: GameBatch, source: int) -> None:
        self.source = source
        if source > 0 or not self._has_shared_val:
            batch = self._quotas.sift(batch, self.games[TRAIN], self.mates)
        if self._budget:
            lengths = batch.info["length"].astype(np.int64) * (batch.info["split"] == TRAIN)
            batch = batch.select(np.cumsum(lengths) - lengths < self._budget - self.tokens[TRAIN])
        batch.info["number"] = self.games.total() + np.arange(len(batch.info))
        for split, name in enumerate(SPLITS):
            part = batch.select(batch.info["split"] == split)
            self._writer.append(name, part.tokens, part.info["length"], part.info)
        self._count(batch)
        self.skipped.merge(batch.skipped)
        is_due = self._writer.tokens_in_shard >= SHARD_TOKENS and not self.is_full()
        if is_due and batch.resume_at is not None:
            self._writer.next_shard()
            place = {"source": source, "resume_at": batch.resume_at}
            counts = self.skipped.report() | {"elo_counts": dict(self._quotas.elo_counts)}
            self._checkpoints.append(place | counts)
            files.write_json(self._file, self._checkpoints)
            months_done = max(0, source - self._has_shared_val)
            lichess.discard_months(self._months[:months_done], self._folder.state)

    def roll_back(self, whole_source: bool) -> None:
        """Keep only whole shards. With none, the folder is free for a corrected command."""
        if whole_source:
            self._checkpoints = [c for c in self._checkpoints if c["source"] < self.source]
        if self._checkpoints:
            files.write_json(self._file, self._checkpoints)
        else:
            shutil.rmtree(self._folder.state, ignore_errors=True)
        self._open_writer()

    def finish(self) -> dict[str, Any]:
        self._writer.finish()
        if count := self._quotas.without_id:
            log.warning("unique=id went by the moves of %d games that have no Lichess id.", count)
        result = {"games": self.games.total(), "tokens": self.tokens.total()}
        for split, name in enumerate(SPLITS):
            result |= {name: self.games[split], f"{name}_tokens": self.tokens[split]}
        share = self.mates / self.games[TRAIN] if self.games[TRAIN] else None
        return result | {"mate_share": share} | self.skipped.report()

    def _open_writer(self) -> ShardWriter:
        first = len(self._checkpoints)
        return ShardWriter(self._folder.path, SPLITS, PRETRAIN_VOCAB_SIZE, first, "info")

    def _count(self, batch: GameBatch) -> None:
        self.mates += int(batch.ends_in_mate[batch.info["split"] == TRAIN].sum())
        for split in range(len(SPLITS)):
            lengths = batch.info["length"][batch.info["split"] == split]
            self.games[split] += len(lengths)
            self.tokens[split] += int(lengths.sum())
