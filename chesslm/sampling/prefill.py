"""Reading prompts into a KV cache, plain or paged."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from chesslm.model.batch import Batch, Group, Tokens, within_budget
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Attention, Transformer


def prefill(
    model: Transformer,
    runtime: Runtime,
    prefixes: Sequence[Tokens],
    cache: Tensor,
    first_page_P: np.ndarray,
) -> None:
    """Store each prefix in consecutive pages of a cache: (layers, 2, pages, KV heads, T, D)."""

    def store(attend: Attention, place: tuple[Tensor, Tensor], layer: int, *qkv: Tensor) -> Tensor:
        for stored_SHTD, new_NHD in zip(cache[layer], qkv[1:], strict=True):
            stored_SHTD[place[0], :, place[1]] = new_NHD
        return attend(layer, *qkv)

    page_size = cache.shape[4]
    filled = [p for p, prefix in enumerate(prefixes) if len(prefix)]
    lengths = (len(prefixes[p]) for p in filled)
    for run in within_budget(filled, lengths, runtime.micro_tokens(model.shape)):
        batch = Batch([Group(prefixes[p], []) for p in run]).to(runtime.device)
        first_N = torch.from_numpy(first_page_P[run].repeat(batch.prefix_lengths))
        page_N = first_N.to(runtime.device) + batch.positions_N // page_size
        place = page_N, batch.positions_N % page_size
        attend = functools.partial(store, model.attention(batch), place)
        model.states(batch.tokens_N, batch.positions_N, attend, outputs=0)
