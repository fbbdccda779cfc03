"""The fast way to decode a wave: each rollout takes pages of the KV cache as it grows.

If the pages run out, the latest rollouts give theirs back. They wait, and then read their own
tokens again as if these were forced, so no result depends on the size of the cache.
"""

import numpy as np

from chesslm.model.batch import runs
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Transformer
from chesslm.sampling.decoder import PAGE_SIZE, SPARE_PAGE, Capacity, decoder_for
from chesslm.sampling.prefill import prefill
from chesslm.sampling.wave import Wave

# A rollout starts only if there is room for this share of its token limit.
_EXPECTED_SHARE = 0.25
_MAX_LOGITS = 1 << 26  # in one step; choosing a token makes several copies of them


def decode_in_pages(model: Transformer, runtime: Runtime, wave: Wave) -> None:
    prefix_length_P = np.array([len(prefix) for prefix in wave.prefixes])
    budget = runtime.cache_tokens(model.shape) // PAGE_SIZE
    most_rows = min(len(wave.request_R), max(1, _MAX_LOGITS // model.shape.vocab_size))
    pages = PageTable(prefix_length_P, wave.request_R, wave.max_tokens + 1, most_rows, budget)
    needed = Capacity(
        pages.count, most_rows, pages.table_RS.shape[1], len(wave.request_R), wave.max_tokens
    )
    decoder = decoder_for(model, runtime, needed, budget)
    prefill(model, runtime, wave.prefixes, decoder.cache, pages.first_page_P)
    wave.begin(decoder.texts)

    steps, cursor_R = runtime.pacing.steps_per_sync, np.zeros(len(wave.request_R), int)
    while not wave.is_done_R.all():
        rollouts, evicted = pages.schedule(wave.is_done_R, cursor_R, steps)
        if len(evicted):
            decoder.texts.cursor_R[wave.on_device(evicted)] = 0
        decoder.seat(rollouts, pages.table_RS[rollouts], prefix_length_P[wave.request_R[rollouts]])
        for _ in range(steps):
            decoder.step(len(rollouts), wave.temperature)
        before_B, cursor_R = cursor_R[rollouts], decoder.texts.cursor_R.cpu().numpy().copy()
        has_ended = wave.serve_paused(rollouts)
        if not has_ended and (cursor_R[rollouts] == before_B).all():  # or the self-check would hang
            raise RuntimeError("decoding steps add no tokens")


class PageTable:
    """Which pages each rollout holds. It lives on the host."""

    def __init__(
        self,
        prefix_length_P: np.ndarray,
        request_R: np.ndarray,
        row_length: int,
        most_rows: int,
        budget: int,
    ) -> None:
        self.row_length, self.most_rows = row_length, most_rows
        self.row_pages = int(_pages_for(np.array(row_length)))
        pages_P = _pages_for(prefix_length_P)
        self.first_page_P = SPARE_PAGE + 1 + pages_P.cumsum() - pages_P
        first_free = SPARE_PAGE + 1 + int(pages_P.sum())
        # One rollout always fits, whatever the budget.
        self.room = int(np.clip(budget - first_free, self.row_pages, most_rows * self.row_pages))
        self.count = first_free + self.room
        self.free_S = np.arange(first_free, self.count)

        column_S = np.arange(pages_P.max() + self.row_pages)
        self.shared_R = pages_P[request_R]
        prefix_RS = self.first_page_P[request_R, None] + column_S
        is_shared_RS = column_S < self.shared_R[:, None]
        self.table_RS = np.where(is_shared_RS, prefix_RS, SPARE_PAGE).astype(np.int32)
        self.held_R = np.zeros_like(self.shared_R)
        self.expected_R = np.full_like(self.held_R, np.ceil(_EXPECTED_SHARE * self.row_pages))

    def schedule(
        self, is_done_R: np.ndarray, cursor_R: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rollouts that now have pages for `steps` more tokens, and those that lost theirs."""
        left = np.flatnonzero(~is_done_R)[: self.most_rows]
        wanted = _pages_for(np.minimum(cursor_R[left] + steps, self.row_length))
        wanted = np.maximum(wanted, self.held_R[left])
        has_begun = self.held_R[left] > 0
        may_start = np.maximum(wanted, self.expected_R[left]).cumsum() <= self.room
        fits = (wanted.cumsum() <= self.room) & (has_begun | may_start)

        evicted = left[has_begun & ~fits]
        self.expected_R[evicted] = self.row_pages
        held_R = np.zeros_like(self.held_R)
        held_R[left[fits]] = wanted[fits]
        self._resize(held_R)
        return left[fits], evicted

    def _resize(self, held_R: np.ndarray) -> None:
        freed, taken = self._entries(held_R, self.held_R), self._entries(self.held_R, held_R)
        free_S, count = np.concatenate([self.table_RS[freed], self.free_S]), len(taken[0])
        self.table_RS[taken], self.free_S, self.held_R = free_S[:count], free_S[count:], held_R

    def _entries(self, first_R: np.ndarray, end_R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the table has each rollout's own pages from the first up to the end."""
        some = np.flatnonzero(first_R < end_R)
        counts = end_R[some] - first_R[some]
        return some.repeat(counts), runs(self.shared_R[some] + first_R[some], counts)


def _pages_for(tokens: np.ndarray) -> np.ndarray:
    return -(-tokens // PAGE_SIZE)
