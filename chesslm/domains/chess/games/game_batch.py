"""Games in bulk: what readers yield, filters thin out and shards store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from chesslm.data.shards import count_shards, shard_file
from chesslm.domains.chess.rules.tokens import MATE, WHITE
from chesslm.domains.chess.skipped import Skipped
from chesslm.utils.errors import UserError

SPLITS = ("train", "val", "mine")
TRAIN, VAL, MINE = range(3)
UNSPLIT = 255
ELO_BIN = 200
# What is known of each game, stored in a shard's `.info` file. Unknown values are 0.
INFO = np.dtype(
    [
        ("number", "<i8"),  # its place among the folder's games, over all splits
        ("key", "<i8"),  # a hash of its tokens
        ("id", "<i8"),  # the eight characters of its Lichess id
        ("length", "<u4"),
        ("date", "<u4"),  # YYYYMMDD
        ("seconds", "<u4"),  # a player's clock, plus 40 increments
        ("plies", "<u2"),
        ("elo", "<u2"),  # the players' mean, rounded down
        ("split", "u1"),
    ]
)
_BATCH_GAMES = 4096


@dataclass
class GameBatch:
    tokens: np.ndarray  # the games end to end, each with <bos> and <eos>
    info: np.ndarray
    skipped: Skipped = field(default_factory=Skipped)
    resume_at: int | None = None  # gives its source's later batches, if it can be resumed here

    @property
    def ends(self) -> np.ndarray:
        return np.cumsum(self.info["length"], dtype=np.int64)

    @property
    def ends_in_mate(self) -> np.ndarray:
        """Marks are the rules', not the input's, so the token before <eos> tells."""
        return self.tokens[self.ends - 2] == MATE

    @property
    def is_set_up(self) -> np.ndarray:
        return self.tokens[self.ends - self.info["length"] + 1] >= WHITE

    def select(self, keep: np.ndarray) -> "GameBatch":
        if keep.all():
            return self
        tokens = self.tokens[np.repeat(keep, self.info["length"])]
        return GameBatch(tokens, self.info[keep], self.skipped, self.resume_at)

    def drop(self, unwanted: np.ndarray, reason: str) -> "GameBatch":
        self.skipped.add(reason, int(unwanted.sum()))
        return self.select(~unwanted)

    def moves(self) -> list[bytes]:
        """Each game without <bos> and <eos>."""
        data, ends = self.tokens.tobytes(), self.ends.tolist()
        return [data[start + 1 : end - 1] for start, end in zip([0, *ends], ends, strict=False)]


def stored_info(path: Path, splits: Sequence[str]) -> Iterator[np.ndarray]:
    for number in range(count_shards(path)):
        for split in splits:
            yield _shard_info(path, split, number)


def _shard_info(path: Path, split: str, number: int) -> np.ndarray:
    info = np.fromfile(shard_file(path, split, number, "info"), INFO)
    tokens = shard_file(path, split, number, "tokens")
    if tokens.stat().st_size != info["length"].sum():
        raise UserError(f"{tokens} is damaged: its size does not match its lengths.")
    return info


def stored_batches(
    path: Path, splits: Sequence[str] = SPLITS, start: int = 0, shards: int | None = None
) -> Iterator[GameBatch]:
    """The games of a finished folder, or of an unfinished one's first `shards`."""
    count = 0
    for number in range(count_shards(path) if shards is None else shards):
        for split in splits:
            shard = _shard_info(path, split, number)
            file, offset = shard_file(path, split, number, "tokens"), 0
            for first in range(0, len(shard), _BATCH_GAMES):
                info = shard[first : first + _BATCH_GAMES].copy()
                size = int(info["length"].sum())
                count += 1
                if count > start:
                    tokens = np.fromfile(file, np.uint8, size, offset=offset)
                    yield GameBatch(tokens, info, resume_at=count)
                offset += size


def lichess_id(packed: int) -> str:
    return int(packed).to_bytes(8, "little").decode()
