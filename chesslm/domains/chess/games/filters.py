"""Which games a corpus keeps, and in which split."""

from dataclasses import dataclass

import numpy as np

from chesslm.domains.chess.games.game_batch import ELO_BIN, MINE, TRAIN, UNSPLIT, VAL, GameBatch
from chesslm.domains.chess.rules.keys import KeySet, fractions
from chesslm.domains.chess.rules.tags import CORRESPONDENCE_SECONDS
from chesslm.domains.chess.settings import GamesSettings

_PAPER_FILTER = {
    "speeds": ["blitz", "rapid"],
    "min_elo": 800,
    "max_elo": 3000,
    "min_plies": 10,
    "unique": "id",
}
# Where each of Lichess's speeds begins, in estimated seconds a player.
SPEEDS = {
    "unknown": 0,
    "ultrabullet": 1,
    "bullet": 30,
    "blitz": 180,
    "rapid": 480,
    "classical": 1500,
    "correspondence": CORRESPONDENCE_SECONDS,
}
_BOUNDS = ("min_elo", "max_elo", "min_date", "max_date", "min_plies", "max_plies")
FILTER_KEYS = ("speeds", *_BOUNDS, "unique", "games_per_elo_bin")
# Puzzles are split under salt 2.
_SPLIT_SALT, _FIRST_MIX_SALT = 1, 3
# How many mates too many or too few a corpus may hold. With no slack, chance runs in the input
# would cost games of the scarcer kind too.
_MATE_SLACK = 4


def with_preset(settings: GamesSettings) -> GamesSettings:
    preset = _PAPER_FILTER if settings.filter == "study" else {}
    unset = {key: value for key, value in preset.items() if getattr(settings, key) in (None, [])}
    return settings.model_copy(update=unset)


def speeds_of(info: np.ndarray) -> np.ndarray:
    places = np.searchsorted(list(SPEEDS.values()), info["seconds"], "right") - 1
    return np.array(list(SPEEDS))[places]


@dataclass
class Sieve:
    """The tests that look at one game at a time, and so may run in any order."""

    settings: GamesSettings
    positions: KeySet  # of held-out puzzles
    val_games: KeySet  # which no other split may hold

    def sift(self, batch: GameBatch, share: float) -> GameBatch:
        settings = self.settings
        if share < 1:
            draws = fractions(batch.info["key"].copy(), _FIRST_MIX_SALT + settings.seed)
            batch = batch.drop(draws >= share, "weights")
        if settings.speeds:
            batch = batch.drop(batch.info["seconds"] == 0, "unknown_clock")
            batch = batch.drop(~np.isin(speeds_of(batch.info), settings.speeds), "speed")
        for key in _BOUNDS:
            batch = self._apply_bound(batch, key)
        batch.info["split"] = self._splits(batch.info)
        if self.val_games:
            held = self.val_games.contains(batch.info["key"]) & (batch.info["split"] != VAL)
            batch = batch.drop(held, "in_validation_set")
        return self.usable(batch)

    def usable(self, batch: GameBatch) -> GameBatch:
        if self.settings.prompt == "history":
            batch = batch.drop(batch.is_set_up, "set_up_position")
        if not self.positions:
            return batch
        return batch.drop(self.positions.reached_by(batch.tokens, batch.ends), "reaches_puzzle")

    def _apply_bound(self, batch: GameBatch, key: str) -> GameBatch:
        bound, (side, column) = getattr(self.settings, key), key.split("_")
        if bound is None:
            return batch
        batch = batch.drop(batch.info[column] == 0, f"unknown_{column}")
        low = high = batch.info[column].astype(np.int64)
        if column == "date":  # a date known only to the month or year must fit as a whole
            bound = int(bound.strftime("%Y%m%d"))
            no_month, no_day = low % 10000 < 100, low % 100 == 0
            low, high = low + 100 * no_month + no_day, low + 1200 * no_month + 31 * no_day
        return batch.drop(low < bound if side == "min" else high > bound, column)

    def _splits(self, info: np.ndarray) -> np.ndarray:
        # From opposite ends, so that changing one share leaves the other split as it was.
        draws = fractions(info["key"].copy(), _SPLIT_SALT)
        held = [draws < self.settings.val_share, draws >= 1 - self.settings.mine_share]
        splits = np.select(held, [VAL, MINE], TRAIN)
        splits = np.where(info["split"] == UNSPLIT, splits, info["split"])
        return np.where(splits == VAL, TRAIN, splits) if self.settings.val else splits


class Quotas:
    """The tests that depend on the games that came before."""

    def __init__(self, settings: GamesSettings, elo_counts: dict[str, int]) -> None:
        self._unique, self._cap = settings.unique, settings.games_per_elo_bin
        self._mate_share = settings.mate_share
        self._seen = KeySet()
        self.without_id = 0  # the games that unique=id had to tell apart by their moves
        self.elo_counts = dict(elo_counts)

    def sift(self, batch: GameBatch, train_games: int, train_mates: int) -> GameBatch:
        """The two counts are of the games that are stored so far."""
        if self._cap:
            batch = batch.drop(batch.info["elo"] == 0, "unknown_elo")
            bins, surplus = batch.info["elo"] // ELO_BIN, np.zeros(len(batch.info), bool)
            for elo_bin in np.unique(bins):
                members, before = (
                    np.flatnonzero(bins == elo_bin),
                    self.elo_counts.get(f"{elo_bin}", 0),
                )
                surplus[members[max(0, self._cap - before) :]] = True
                self.elo_counts[f"{elo_bin}"] = before + len(members)
            batch = batch.drop(surplus, "elo_bin_full")
        if self._unique:
            names = self._names(batch.info)
            self.without_id += int((batch.info["id"] == 0).sum()) if self._unique == "id" else 0
            batch = batch.drop(self._seen.contains(names) | KeySet().add(names), "duplicate")
        if self._mate_share is not None:
            surplus = _surplus_endings(batch, self._mate_share, train_games, train_mates)
            batch = batch.drop(surplus, "mate_share")
        self.remember(batch.info)  # only what is stored, which is all that a resumed run knows
        return batch

    def remember(self, info: np.ndarray) -> None:
        if self._unique:
            self._seen.add(self._names(info))

    def _names(self, info: np.ndarray) -> np.ndarray:
        """A game without an id is known by its moves."""
        by_id = (info["id"] != 0) & (self._unique == "id")
        return np.where(by_id, info["id"], info["key"])


def _surplus_endings(batch: GameBatch, share: float, games: int, mates: int) -> np.ndarray:
    """Which train games to drop, in one pass, so that the share of mates holds all along."""
    is_train, is_mate = batch.info["split"] == TRAIN, batch.ends_in_mate
    if share in (0, 1):
        return is_train & (is_mate != bool(share))
    surplus = np.zeros(len(is_train), bool)
    for i, has_mated in zip(np.flatnonzero(is_train), is_mate[is_train].tolist(), strict=True):
        excess = mates + has_mated - share * (games + 1)
        if (excess if has_mated else -excess) > _MATE_SLACK:
            surplus[i] = True
        else:
            games, mates = games + 1, mates + has_mated
    return surplus
