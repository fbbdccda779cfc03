"""What the paged sampler keeps from wave to wave: its cache, its weights and its CUDA graphs."""

import functools
import gc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Linear, Transformer
from chesslm.sampling.texts import SPARE_ROLLOUT, Texts

PAGE_SIZE = 64
SPARE_PAGE = 0  # where rows that only pad a batch write


class Capacity(NamedTuple):
    pages: int
    rows: int
    row_pages: int  # the width of the page table
    rollouts: int
    max_tokens: int


class Decoder:
    """A decoding step reads and writes only this object's tensors, so its graph stays valid."""

    def __init__(self, model: Transformer, runtime: Runtime, capacity: Capacity) -> None:
        from chesslm.sampling.decode_kernel import attend_to_pages  # needs Triton

        shape, device = model.shape, runtime.device
        self.purpose, self.capacity = _purpose(model, runtime), capacity
        self.kernel = attend_to_pages
        self.twin = _twin_of(model, runtime)
        size = (shape.layers, 2, capacity.pages, shape.kv_heads, PAGE_SIZE, shape.head_size)
        self.cache = torch.empty(size, dtype=runtime.dtype, device=device)
        rows = _padded(capacity.rows)
        # For each row: its rollout, its prefix's length, and then its pages. One copy fills it.
        self.seats = torch.zeros(rows, 2 + capacity.row_pages, dtype=torch.int32, device=device)
        self.texts = Texts(capacity.rollouts, capacity.max_tokens, shape.vocab_size, device)
        self.uses_graphs = "cuda_graphs" in model.fast_paths
        self.graphs: dict[tuple[int, float], torch.cuda.CUDAGraph] = {}

    def load_weights(self, model: Transformer) -> None:
        for name, weight in self.twin.named_parameters():
            weight.copy_(model.get_parameter(name))

    def seat(self, rollouts: np.ndarray, table_BS: np.ndarray, prefix_length_B: np.ndarray) -> None:
        """Say which rollout each row decodes, and which pages it reads. Further rows are empty."""
        rows, width = len(table_BS), 2 + table_BS.shape[1]
        seats = np.full((_padded(rows), width), SPARE_PAGE, np.int32)
        seats[:rows, 0], seats[:rows, 1], seats[:rows, 2:] = rollouts, prefix_length_B, table_BS
        seats[rows:, :2] = SPARE_ROLLOUT, 0
        self.seats[: len(seats), :width] = torch.from_numpy(seats)

    def step(self, seated: int, temperature: float) -> None:
        """One more token for each seated row. Once it is captured, this is a single launch."""
        key = _padded(seated), temperature
        if key in self.graphs:
            self.graphs[key].replay()
            return
        self._step(*key)  # also compiles, which a capture must not
        if self.uses_graphs:
            self.graphs[key] = self._capture(functools.partial(self._step, *key))

    def _step(self, rows: int, temperature: float) -> None:
        rollout_B = self.seats[:rows, 0].long()
        prefix_length_B, table_BS = (self.seats[:rows, x].contiguous() for x in (1, slice(2, None)))

        def logits(token_B: Tensor, cursor_B: Tensor) -> Tensor:
            layout = table_BS, prefix_length_B, cursor_B.int()

            def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
                keys_SHTD, values_SHTD = self.cache[layer]
                return self.kernel(query, key, value, keys_SHTD, values_SHTD, *layout)

            return self.twin.logits(token_B, prefix_length_B + cursor_B, attend, rows)

        self.texts.step(rollout_B, logits, temperature)

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Graphs can share their scratch memory, since a step leaves nothing in it.
        pool = next((graph.pool() for graph in self.graphs.values()), None)
        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        stream = torch.cuda.current_stream()
        # Compiling leaves kernels as garbage, and to unload one would break a capture.
        gc.disable()
        try:
            # NCCL's watchdog thread goes on calling CUDA meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                step()
        finally:
            torch.cuda.set_stream(stream)  # a capture that fails leaves its own stream current
            if was_collecting:
                gc.enable()
        return graph


# One for the whole process: its cache may fill most of the card, whichever model it serves.
_kept: list[Decoder] = []


def decoder_for(model: Transformer, runtime: Runtime, needed: Capacity, most_pages: int) -> Decoder:
    """The kept decoder with this model's weights, or a new one if that does not suit."""
    if _kept and _kept[0].purpose == _purpose(model, runtime):
        capacity = Capacity(*map(max, needed, _kept[0].capacity))
        if capacity != _kept[0].capacity:
            release()
    else:
        capacity = needed
        release()
    if not _kept:
        # Room to spare, since the next wave may be a little larger, and its graphs are dear.
        roomy = Capacity(
            pages=min(needed.pages * 5 // 4, most_pages),
            rows=_padded(needed.rows),
            row_pages=2 * needed.row_pages,
            rollouts=_padded(needed.rollouts),
            max_tokens=needed.max_tokens * 5 // 4,
        )
        _kept.append(Decoder(model, runtime, Capacity(*map(max, capacity, roomy))))
    _kept[0].load_weights(model)
    return _kept[0]


def release() -> None:
    """Give the kept decoder's memory back."""
    _kept.clear()
    if torch.cuda.is_initialized():
        gc.collect()  # a graph that died later could free the cuBLAS workspace of a newer one
        torch.cuda.empty_cache()  # small tensors would otherwise settle in the freed block


def _purpose(model: Transformer, runtime: Runtime) -> tuple:
    return model.shape, model.fast_paths, runtime.device, runtime.dtype


def _twin_of(model: Transformer, runtime: Runtime) -> Transformer:
    """An empty copy, whose blocks' matrices need no cast at each token."""
    with torch.device("meta"):
        twin = Transformer(model.shape)
    for module in twin.modules():
        if isinstance(module, Linear):
            module.to(runtime.dtype)
    twin.to_empty(device=runtime.device).requires_grad_(False)
    twin.use(model.fast_paths)
    return twin


def _padded(rows: int) -> int:
    """Batches come in few sizes, since each size has a graph of its own."""
    return max(16, 1 << (rows - 1).bit_length()) if rows <= 512 else rows + -rows % 512
