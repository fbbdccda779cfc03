"""What the paged sampler keeps from wave to wave: its cache, its weights and its CUDA graphs."""

import dataclasses
import functools
import gc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Linear, Transformer

PAGE_SIZE = 64
SPARE_PAGE = 0  # where rows that only pad a batch write


class Capacity(NamedTuple):
    pages: int
    rows: int
    row_pages: int  # the width of the page table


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
        self.table_BS = torch.zeros(rows, capacity.row_pages, dtype=torch.int32, device=device)
        self.token_B, self.prefix_length_B, self.cursor_B = (
            torch.zeros(rows, dtype=torch.int32, device=device) for _ in range(3)
        )
        self.states_BW = torch.zeros(rows, shape.width, device=device)
        self.uses_graphs = "cuda_graphs" in model.fast_paths
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def load_weights(self, model: Transformer) -> None:
        for name, weight in self.twin.named_parameters():
            weight.copy_(model.get_parameter(name))

    def seat(self, table_BS: np.ndarray, prefix_length_B: np.ndarray) -> None:
        """Say which pages each row reads. All further rows are empty."""
        rows, width = table_BS.shape
        self.table_BS[:rows, :width] = torch.from_numpy(table_BS)
        self.prefix_length_B[:rows] = torch.from_numpy(prefix_length_B)
        self.table_BS[rows:, 0] = SPARE_PAGE
        for x_B in (self.token_B, self.prefix_length_B, self.cursor_B):
            x_B[rows:] = 0

    def states(self, token_B: Tensor, cursor_B: Tensor) -> Tensor:
        """The final states of the seated rows, after one more token each."""
        count, rows = len(token_B), _padded(len(token_B))
        self.token_B[:count], self.cursor_B[:count] = token_B, cursor_B
        if rows in self.graphs:
            self.graphs[rows].replay()
        else:
            self._step(rows)  # also compiles, which a capture must not
            if self.uses_graphs:
                self.graphs[rows] = self._capture(functools.partial(self._step, rows))
        return self.states_BW[:count]

    def _step(self, rows: int) -> None:
        layout = self.table_BS[:rows], self.prefix_length_B[:rows], self.cursor_B[:rows]

        def attend(layer: int, query_BHD: Tensor, key_BHD: Tensor, value_BHD: Tensor) -> Tensor:
            keys_SHTD, values_SHTD = self.cache[layer]
            return self.kernel(query_BHD, key_BHD, value_BHD, keys_SHTD, values_SHTD, *layout)

        positions_B = self.prefix_length_B[:rows] + self.cursor_B[:rows]
        self.states_BW[:rows] = self.twin.states(self.token_B[:rows], positions_B, attend, rows)

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Graphs can share their scratch memory, since a step leaves nothing in it.
        pool = next((graph.pool() for graph in self.graphs.values()), None)
        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        # Compiling leaves kernels as garbage, and to unload one would break a capture.
        gc.disable()
        try:
            # NCCL's watchdog thread goes on calling CUDA meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                step()
        finally:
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
        # Room to spare, since the next wave's prompts may be a little longer.
        pages = max(capacity.pages, min(needed.pages * 5 // 4, most_pages))
        row_pages = max(capacity.row_pages, 2 * needed.row_pages)
        _kept.append(Decoder(model, runtime, Capacity(pages, capacity.rows, row_pages)))
    _kept[0].load_weights(model)
    return _kept[0]


def release() -> None:
    """Give the kept decoder's memory back."""
    _kept.clear()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()  # small tensors would otherwise settle in the freed block


def _purpose(model: Transformer, runtime: Runtime) -> tuple:
    return model.shape, model.fast_paths, runtime.device, runtime.dtype


def _twin_of(model: Transformer, runtime: Runtime) -> Transformer:
    """An empty copy without the output layer, whose matrices need no cast at each token."""
    with torch.device("meta"):
        twin = Transformer(dataclasses.replace(model.shape, is_tied=True))
    for module in twin.modules():
        if isinstance(module, Linear):
            module.to(runtime.dtype)
    twin.to_empty(device=runtime.device).requires_grad_(False)
    twin.use(model.fast_paths)
    return twin


def _padded(rows: int) -> int:
    """Batches come in few sizes, since each size has a graph of its own."""
    return max(16, 1 << (rows - 1).bit_length()) if rows <= 512 else rows + -rows % 512
