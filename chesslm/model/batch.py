"""Sequences packed without padding, in which a shared prompt is computed once."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from chesslm.model.attention import causal_attention, masked_attention

Tokens = Sequence[int] | np.ndarray
T = TypeVar("T")
# Unrelated rows share an attention call if that pads none of them by more than this factor.
_MAX_PADDING = 1.125


class Group(NamedTuple):
    """Rows that each continue `prefix`. All of a row's tokens but its first are targets."""

    prefix: Tokens
    rows: Sequence[Tokens]

    @classmethod
    def answering(cls, prompt: Tokens, responses: Sequence[Tokens]) -> Self:
        """The group whose targets are exactly the responses' tokens."""
        return cls(prompt[:-1], [_joined([prompt[-1:], response]) for response in responses])

    @property
    def size(self) -> int:
        """How many tokens go through the model."""
        return len(self.prefix) + sum(len(row) - 1 for row in self.rows)

    @property
    def footprint(self) -> int:
        """Its memory, in tokens. Attention, under half of it, pads rows and copies the prefix."""
        if self.size <= 2 * len(self.prefix):
            return self.size
        return max(self.size, len(self.rows) * (len(self.prefix) + max(map(len, self.rows))) // 2)


class Batch:
    """All rows' tokens, in order, and then all prefixes'. `targets_N` follows the rows."""

    def __init__(self, groups: Sequence[Group], pin_memory: bool = False) -> None:
        self.row_lengths = [[len(row) - 1 for row in group.rows] for group in groups]
        self.prefix_lengths = [len(group.prefix) for group in groups]
        self.outputs = sum(map(sum, self.row_lengths))
        rows = [row for group in groups for row in group.rows]
        tokens = [row[:-1] for row in rows] + [group.prefix for group in groups]
        starts = [len(group.prefix) for group in groups for _ in group.rows] + [0] * len(groups)
        positions = runs(np.array(starts, int), np.array([len(each) for each in tokens], int))
        arrays = _joined(tokens), positions, _joined([row[1:] for row in rows])
        tensors = [torch.from_numpy(array) for array in arrays]
        if pin_memory:
            tensors = [tensor.pin_memory() for tensor in tensors]
        self.tokens_N, self.positions_N, self.targets_N = tensors

    def to(self, device: torch.device) -> Self:
        for name in ("tokens_N", "positions_N", "targets_N"):
            setattr(self, name, getattr(self, name).to(device, non_blocking=True))
        return self

    @functools.cached_property
    def places_N(self) -> Tensor:
        """Where each row's tokens land once a group's rows are padded to the longest."""
        starts = [
            start
            for lengths in filter(None, self.row_lengths)
            for start in np.arange(len(lengths)) * max(lengths)
        ]
        sizes = [length for lengths in self.row_lengths for length in lengths]
        places = runs(np.array(starts, int), np.array(sizes, int))
        return torch.from_numpy(places).to(self.tokens_N.device)

    def attend(self, layer: int, query_NHD: Tensor, key_NHD: Tensor, value_NHD: Tensor) -> Tensor:
        """Causal attention of each row to itself and its prefix, and of each prefix to itself."""
        count = len(self.row_lengths)
        sizes = [*map(sum, self.row_lengths), *self.prefix_lengths]
        wants_prefixes = len(query_NHD) > self.outputs
        queries = query_NHD.split(sizes if wants_prefixes else sizes[:count])
        keys, values = key_NHD.split(sizes), value_NHD.split(sizes)
        places = self.places_N.split(sizes[:count])
        attended = [
            _attend_rows(
                queries[i], keys[i], values[i], keys[count + i], values[count + i], lengths, place
            )
            for i, (lengths, place) in enumerate(zip(self.row_lengths, places, strict=True))
            if lengths
        ]
        attended += [
            causal_attention(queries[i][None], keys[i][None], values[i][None])[0]
            for i in range(count, len(queries))
            if sizes[i]
        ]
        return attended[0] if len(attended) == 1 else torch.cat(attended or [query_NHD])


def group_by_length(rows: Iterable[Tokens], max_tokens: int) -> list[Group]:
    """Unrelated rows, longest first, in as few attention calls as padding allows."""
    buckets: list[list[Tokens]] = []
    for row in sorted(rows, key=len, reverse=True):
        longest = len(buckets[-1][0]) - 1 if buckets else np.inf
        if longest > _MAX_PADDING * (len(row) - 1) or longest * (len(buckets[-1]) + 1) > max_tokens:
            buckets.append([])
        buckets[-1].append(row)
    return [Group((), bucket) for bucket in buckets]


def within_budget(items: Iterable[T], sizes: Iterable[int], max_tokens: int) -> Iterator[list[T]]:
    """Consecutive runs of items under a token budget. An item that is larger goes alone."""
    run: list[T] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if run and total + size > max_tokens:
            yield run
            run, total = [], 0
        run.append(item)
        total += size
    if run:
        yield run


def after_prompts(rows: Iterable[Tokens], prompt_end: int) -> list[Group]:
    """Each row's targets are what follows its first `prompt_end`. One without any is left out."""
    ends = ((row, np.flatnonzero(np.equal(row[:-1], prompt_end))) for row in rows)
    return [Group(row[: end[0]], [row[end[0] :]]) for row, end in ends if len(end)]


def pack_rows(
    rows: Iterable[Tokens], max_tokens: int, pin_memory: bool = False, prompt_end: int | None = None
) -> list[Batch]:
    """Micro-batches of unrelated rows, in no particular order."""
    groups = (
        group_by_length(rows, max_tokens) if prompt_end is None else after_prompts(rows, prompt_end)
    )
    parts = within_budget(groups, (group.size for group in groups), max_tokens)
    return [Batch(part, pin_memory) for part in parts]


def _attend_rows(
    query_NHD: Tensor,
    key_NHD: Tensor,
    value_NHD: Tensor,
    prefix_key_THD: Tensor,
    prefix_value_THD: Tensor,
    lengths: list[int],
    places_N: Tensor,
) -> Tensor:
    rows, longest = len(lengths), max(lengths)
    if rows > 1 and len(query_NHD) <= len(prefix_key_THD):
        # Short rows: masking them from each other costs less than copying the prefix for each.
        row_N = places_N // longest
        sees_NN = (row_N[:, None] == row_N).tril()
        key_THD = torch.cat([prefix_key_THD, key_NHD])
        value_THD = torch.cat([prefix_value_THD, value_NHD])
        sees_NT = F.pad(sees_NN, (len(prefix_key_THD), 0), value=True)
        return masked_attention(query_NHD, key_THD, value_THD, sees_NT)
    is_ragged = min(lengths) < longest

    # Padding follows a row's tokens, so causal attention hides it without a further mask.
    def as_rows(x_NHD: Tensor) -> Tensor:
        if is_ragged:
            x_NHD = x_NHD.new_zeros(rows * longest, *x_NHD.shape[1:]).index_copy_(
                0, places_N, x_NHD
            )
        return x_NHD.unflatten(0, (rows, longest))

    query, key, value = as_rows(query_NHD), as_rows(key_NHD), as_rows(value_NHD)
    if len(prefix_key_THD):
        key = torch.cat([prefix_key_THD.expand(rows, -1, -1, -1), key], dim=1)
        value = torch.cat([prefix_value_THD.expand(rows, -1, -1, -1), value], dim=1)
    attended_NHD = causal_attention(query, key, value).flatten(0, 1)
    return attended_NHD.index_select(0, places_N) if is_ragged else attended_NHD


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges with these starts and lengths, end to end."""
    found = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    found += np.arange(len(found))
    return found


def _joined(parts: Sequence[Tokens]) -> np.ndarray:
    return np.concatenate([[], *parts], dtype=np.int64, casting="unsafe")
