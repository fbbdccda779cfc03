"""A decoding step's attention in one call. Each row reads only what it has written."""

import numpy as np
import torch
from torch import Tensor

from chesslm.model.cpu.kernels import kernel, prange
from chesslm.model.cpu.tiles import MASKED, TILE, multiply, new_tile, softmax, transpose
from chesslm.model.cpu.vectors import LANES, broadcast, full, load, store, total
from chesslm.model.transformer import Attention
from chesslm.utils.jit import called, compiled


def cached_attention(
    prefixes: Tensor, rows: Tensor, prompt_B: Tensor, length_P: Tensor, cursor_B: Tensor
) -> Attention:
    """Both caches are (layers, keys and values, prompts or rows, KV heads, positions, D)."""

    def attend(layer: int, *qkv: Tensor) -> Tensor:
        attended_BHD = torch.zeros_like(qkv[0])
        _attend(*qkv, prefixes[layer], rows[layer], prompt_B, length_P, cursor_B, attended_BHD)
        return attended_BHD

    return attend


@called
def _score(query_D: np.ndarray, key_TD: np.ndarray, scores_T: np.ndarray) -> None:
    """Positions beyond the keys are masked."""
    scale = np.float32(len(query_D) ** -0.5)
    for t in range(len(key_TD)):
        products = full(0)
        for d in range(0, len(query_D), LANES):
            products += load(query_D, (d,)) * load(key_TD, (t, d))
        scores_T[t] = total(products) * scale
    for t in range(len(key_TD), len(scores_T)):
        scores_T[t] = MASKED


@called
def _add_values(weights_T: np.ndarray, value_TD: np.ndarray, attended_D: np.ndarray) -> None:
    for t in range(len(value_TD)):
        weight = broadcast(weights_T, (t,))
        for d in range(0, len(attended_D), LANES):
            store(attended_D, (d,), load(attended_D, (d,)) + weight * load(value_TD, (t, d)))


@compiled
def _attend_tile(
    query_BHD: np.ndarray,
    places: list[tuple[int, int]],
    prefix_2TD: np.ndarray,
    own_2BTD: np.ndarray,
    cursor_B: np.ndarray,
    attended_BHD: np.ndarray,
) -> None:
    """The queries at these rows and heads, which share a prefix and a KV head."""
    _, shared, size = prefix_2TD.shape
    longest = 0
    for b, _ in places:
        longest = max(longest, cursor_B[b] + 1)
    tile_QD, tile_DQ = np.empty((len(places), size), np.float32), new_tile(size)
    scores_KQ = new_tile(shared + longest)
    for q, (b, h) in enumerate(places):
        for d in range(0, size, LANES):
            store(tile_QD, (q, d), load(query_BHD, (b, h, d)))
        _score(tile_QD[q], own_2BTD[0, b, : cursor_B[b] + 1], scores_KQ[shared:, q])
    for k in range(shared, len(scores_KQ)):
        for q in range(len(places), TILE):
            scores_KQ[k, q] = MASKED  # unused lanes
    transpose(tile_QD, size**-0.5, tile_DQ)
    multiply(prefix_2TD[0], tile_DQ, scores_KQ[:shared], False)
    softmax(scores_KQ, len(places))
    multiply(scores_KQ[:shared, : len(places)].T, prefix_2TD[1], tile_QD, False)
    for q, (b, h) in enumerate(places):
        _add_values(scores_KQ[shared:, q], own_2BTD[1, b, : cursor_B[b] + 1], tile_QD[q])
        for d in range(0, size, LANES):
            store(attended_BHD, (b, h, d), load(tile_QD, (q, d)))


@kernel
def _attend(
    query_BHD: np.ndarray,
    key_BHD: np.ndarray,
    value_BHD: np.ndarray,
    prefixes: np.ndarray,
    rows: np.ndarray,
    prompt_B: np.ndarray,
    length_P: np.ndarray,
    cursor_B: np.ndarray,
    attended_BHD: np.ndarray,
) -> None:
    sharing = query_BHD.shape[1] // key_BHD.shape[1]
    for task in prange(key_BHD.shape[1] * len(length_P)):
        kv, p = divmod(np.int64(task), len(length_P))
        places = []
        for b in range(len(prompt_B)):
            if prompt_B[b] == p:
                for d in range(0, key_BHD.shape[2], LANES):
                    store(rows, (0, b, kv, cursor_B[b], d), load(key_BHD, (b, kv, d)))
                    store(rows, (1, b, kv, cursor_B[b], d), load(value_BHD, (b, kv, d)))
                for h in range(kv * sharing, (kv + 1) * sharing):
                    places.append((b, h))
        prefix_2TD, own_2BTD = prefixes[:, p, kv, : length_P[p]], rows[:, :, kv]
        for at in range(0, len(places), TILE):
            some = places[at : at + TILE]
            _attend_tile(query_BHD, some, prefix_2TD, own_2BTD, cursor_B, attended_BHD)
