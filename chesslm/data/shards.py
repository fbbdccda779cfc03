"""Token sequences on disk, for any vocabulary.

A shard of a split is two flat little-endian files: `train-00000.tokens`, the sequences end to end,
and `train-00000.lengths`. `shards.json` gives the vocabulary's size and the number of shards.
If pretraining is to read something other than the stored documents, `rows/` holds that as shards.
"""

import functools
import mmap
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.utils import files
from chesslm.utils.errors import UserError

INDEX, ROWS = "shards.json", "rows"
_LENGTH = np.dtype("<u4")
_BLOCK = 16  # sequences between those whose start is kept
_READ_AHEAD = 1024  # sequences
_OPEN_SHARDS = 256  # each map holds a file descriptor


def shard_file(path: Path, split: str, number: int, part: str) -> Path:
    return path / f"{split}-{number:05}.{part}"


def count_shards(path: Path) -> int:
    return files.read_json(path / INDEX)["shards"]


def vocab_size_of(path: Path) -> int:
    if not (path / INDEX).is_file():
        raise UserError(f"{path} holds no shards of pretraining tokens.")
    return files.read_json(path / INDEX)["vocab_size"]


def _rows_in(path: Path) -> Path:
    return path / ROWS if (path / ROWS).is_dir() else path


def prompt_end_of(path: Path) -> int | None:
    """If each row begins with a prompt, which carries no loss: the token that ends it."""
    return files.read_json(_rows_in(path) / INDEX).get("prompt_end")


def windows(text: Any, context: int) -> list:
    """Neighbours share a token, so that each but the text's first is a target exactly once."""
    return [text[start : start + context + 1] for start in range(0, len(text) - 1, context)]


def _token_type(vocab_size: int) -> np.dtype:
    return np.min_scalar_type(vocab_size - 1).newbyteorder("<")


class Corpus:
    """One split's sequences, memory-mapped. There may be up to 2^32 of them."""

    def __init__(self, path: Path, split: str) -> None:
        path = _rows_in(path)
        self.path, self.split, self.vocab_size = path, split, vocab_size_of(path)
        self._type = _token_type(self.vocab_size)
        numbers = range(count_shards(path))
        sizes = [shard_file(path, split, number, "lengths").stat().st_size for number in numbers]
        self._first = np.cumsum([0, *(size // _LENGTH.itemsize for size in sizes)])
        # Four bytes a sequence, filled in place: every rank holds this for the whole corpus.
        self.lengths = np.empty(self._first[-1], np.uint32)
        for number in numbers:
            self.lengths[self._first[number] : self._first[number + 1]] = self._read_lengths(number)
        blocks = self.lengths[: len(self) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
        self._block_starts = np.append(0, blocks.sum(axis=1, dtype=np.int64).cumsum())
        self._shard_starts = self._starts(self._first)
        self._shard = functools.lru_cache(_OPEN_SHARDS)(self._map)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(0, len(self), _READ_AHEAD):
            yield from self.read(np.arange(first, min(first + _READ_AHEAD, len(self))))

    def read(self, indices: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        wanted = np.asarray(indices, np.int64)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"The {self.split} split has {len(self)} sequences.")
        numbers = np.searchsorted(self._first, wanted, "right") - 1
        starts = (self._starts(wanted) - self._shard_starts[numbers]) * self._type.itemsize
        ends = starts + self.lengths[wanted] * self._type.itemsize
        order = np.argsort(wanted)  # each shard is then opened once in a pass
        spans = np.stack([numbers, starts, ends], axis=1)[order].tolist()
        # Asked for every page first, the disk fetches them side by side. Left to find out, the
        # kernel would fetch one at a time, each with up to megabytes that nothing needs.
        for number, start, end in spans:
            page = start - start % mmap.PAGESIZE
            self._shard(number).madvise(mmap.MADV_WILLNEED, page, end - page)
        read = [np.frombuffer(self._shard(n)[start:end], self._type) for n, start, end in spans]
        return [read[place] for place in np.argsort(order).tolist()]

    def _starts(self, indices: np.ndarray) -> np.ndarray:
        """How many tokens come before each of these sequences, over all shards."""
        blocks, places = np.divmod(indices, _BLOCK)
        is_before = np.arange(_BLOCK) < places[:, None]
        earlier = np.zeros(is_before.shape, np.int64)
        earlier[is_before] = self.lengths[(blocks[:, None] * _BLOCK + np.arange(_BLOCK))[is_before]]
        return self._block_starts[blocks] + earlier.sum(axis=1)

    def _read_lengths(self, number: int) -> np.ndarray:
        lengths = np.fromfile(shard_file(self.path, self.split, number, "lengths"), _LENGTH)
        tokens = shard_file(self.path, self.split, number, "tokens")
        if tokens.stat().st_size != int(lengths.sum()) * self._type.itemsize:
            raise UserError(f"{tokens} is damaged: its size does not match its lengths.")
        return lengths

    def _map(self, number: int) -> mmap.mmap:
        with shard_file(self.path, self.split, number, "tokens").open("rb") as file:
            shard = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        shard.madvise(mmap.MADV_RANDOM)
        return shard


class ShardWriter:
    """Appends to one shard of every split at a time. Shards from `first` on are written anew."""

    def __init__(
        self, path: Path, splits: Sequence[str], vocab_size: int, first: int = 0, extra: str = ""
    ) -> None:
        """`extra` names a third file in each shard, for an array with an item a sequence."""
        self._path, self._splits, self._vocab_size = path, splits, vocab_size
        self._parts = ["tokens", "lengths", *filter(None, [extra])]
        self.number, self.tokens_in_shard = first, 0
        for split in splits:
            for file in path.glob(f"{split}-[0-9]*.*"):
                if int(file.stem.rpartition("-")[2]) >= first:
                    file.unlink()

    def append(
        self, split: str, tokens: np.ndarray, lengths: np.ndarray, extra: np.ndarray | None = None
    ) -> None:
        typed = tokens.astype(_token_type(self._vocab_size), copy=False)
        for part, array in zip(self._parts, [typed, lengths.astype(_LENGTH), extra], strict=False):
            if array is not None and len(array):
                with shard_file(self._path, split, self.number, part).open("ab") as file:
                    file.write(np.ascontiguousarray(array).data)
        self.tokens_in_shard += len(tokens)

    def next_shard(self) -> None:
        for split in self._splits:
            for part in self._parts:
                with shard_file(self._path, split, self.number, part).open("ab") as file:
                    os.fsync(file.fileno())
        self.number, self.tokens_in_shard = self.number + 1, 0

    def finish(self, **facts: int) -> None:
        self.next_shard()
        index = {"vocab_size": self._vocab_size, "shards": self.number}
        files.write_json(self._path / INDEX, index | facts)
