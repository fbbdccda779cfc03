"""Attention for one new token a row, over a paged KV cache, in one Triton kernel.

A row's line of the page table lists its prefix's pages, which its whole group shares, and then its
own. Importing this needs Triton. Axis S is a layer's pages, and T the positions in a page.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 2}


def attend_to_pages(
    query_BHD: Tensor,
    key_BHD: Tensor,
    value_BHD: Tensor,
    keys_SHTD: Tensor,
    values_SHTD: Tensor,
    table_BS: Tensor,
    prefix_length_B: Tensor,
    cursor_B: Tensor,
) -> Tensor:
    """Store each row's new key and value at its cursor, and attend to all up to there."""
    rows, heads, head_size = query_BHD.shape
    _, kv_heads, page_size, _ = keys_SHTD.shape
    query_BHD = query_BHD.contiguous()
    attended_BHD = torch.empty_like(query_BHD)
    # A group's rows are neighbours, so they read their prefix together, through the L2 cache.
    kernel[rows, kv_heads](
        query_BHD,
        key_BHD.contiguous(),
        value_BHD.contiguous(),
        keys_SHTD,
        values_SHTD,
        attended_BHD,
        table_BS,
        prefix_length_B,
        cursor_B,
        table_BS.stride(0),
        **constants(heads, kv_heads, head_size, page_size),
        **LAUNCH_OPTIONS,
    )
    return attended_BHD


def constants(heads: int, kv_heads: int, head_size: int, page_size: int) -> dict[str, float]:
    sharing = heads // kv_heads
    return {
        "KV_HEADS": kv_heads,
        "SHARING": sharing,
        "QUERIES": max(16, triton.next_power_of_2(sharing)),  # the least that tl.dot takes
        "HEAD_SIZE": head_size,
        "PAGE_SIZE": page_size,
        "SCALE": head_size**-0.5,
    }


@triton.jit
def kernel(  # type: ignore[no-untyped-def]
    queries,
    new_keys,
    new_values,
    keys,
    values,
    attended,
    table,
    prefix_lengths,
    cursors,
    table_stride,
    KV_HEADS: tl.constexpr,
    SHARING: tl.constexpr,
    QUERIES: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    SCALE: tl.constexpr,
):
    """One row and one KV head, with the query heads that share it. Scores stay in fp32."""
    row, head = tl.program_id(0), tl.program_id(1)
    query_H, place_T, unit_D = (
        tl.arange(0, QUERIES),
        tl.arange(0, PAGE_SIZE),
        tl.arange(0, HEAD_SIZE),
    )
    own = row * KV_HEADS + head
    at_HD = (own * SHARING + query_H[:, None]) * HEAD_SIZE + unit_D[None, :]
    is_query_H1 = query_H[:, None] < SHARING
    query_HD = tl.load(queries + at_HD, mask=is_query_H1, other=0.0)
    new_key_D = tl.load(new_keys + own * HEAD_SIZE + unit_D)
    new_value_D = tl.load(new_values + own * HEAD_SIZE + unit_D)
    prefix_length, cursor = tl.load(prefix_lengths + row), tl.load(cursors + row)
    prefix_pages = (prefix_length + PAGE_SIZE - 1) // PAGE_SIZE
    pages = table + row * table_stride

    # An online softmax. It starts from the new token, so the loop never reads what is stored below.
    peak_H = tl.sum(query_HD.to(tl.float32) * new_key_D.to(tl.float32)[None, :], axis=1) * SCALE
    mass_H = tl.full([QUERIES], 1.0, tl.float32)
    total_HD = tl.zeros([QUERIES, HEAD_SIZE], tl.float32) + new_value_D.to(tl.float32)[None, :]
    for i in range(prefix_pages + (cursor + PAGE_SIZE - 1) // PAGE_SIZE):
        end = tl.where(i < prefix_pages, prefix_length, prefix_pages * PAGE_SIZE + cursor)
        is_filled_T = i * PAGE_SIZE + place_T < end
        page = tl.load(pages + i).to(tl.int64)  # a layer's cache can pass 2^31 elements
        first = (page * KV_HEADS + head) * PAGE_SIZE * HEAD_SIZE
        at_TD = place_T[:, None] * HEAD_SIZE + unit_D[None, :]
        key_TD = tl.load(keys + first + at_TD, mask=is_filled_T[:, None], other=0.0)
        value_TD = tl.load(values + first + at_TD, mask=is_filled_T[:, None], other=0.0)
        score_HT = tl.dot(query_HD, tl.trans(key_TD), input_precision="ieee") * SCALE
        score_HT = tl.where(is_filled_T[None, :], score_HT, float("-inf"))
        new_peak_H = tl.maximum(peak_H, tl.max(score_HT, axis=1))
        fade_H = tl.exp(peak_H - new_peak_H)
        weight_HT = tl.exp(score_HT - new_peak_H[:, None])
        part_HD = tl.dot(weight_HT.to(value_TD.dtype), value_TD, input_precision="ieee")
        mass_H = mass_H * fade_H + tl.sum(weight_HT, axis=1)
        total_HD = total_HD * fade_H[:, None] + part_HD
        peak_H = new_peak_H
    tl.store(attended + at_HD, (total_HD / mass_H[:, None]).to(query_HD.dtype), mask=is_query_H1)

    last_page = tl.load(pages + prefix_pages + cursor // PAGE_SIZE).to(tl.int64)
    at_D = ((last_page * KV_HEADS + head) * PAGE_SIZE + cursor % PAGE_SIZE) * HEAD_SIZE + unit_D
    tl.store(keys + at_D, new_key_D)
    tl.store(values + at_D, new_value_D)
