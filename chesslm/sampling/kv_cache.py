"""The plain sampler's KV cache: a prompt is stored and read once for all its rollouts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from chesslm.model.batch import Tokens
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Attention, Transformer
from chesslm.sampling.prefill import prefill

# Far below any score, yet finite: an empty prefix then gets no weight, rather than NaN.
_MASKED = -1e30


class KvCache:
    """Every row has room for the longest rollout.

    A row is one rollout in flight. Its seat, `prompt * group_size + i`, says whose prefix it
    reads; a row that holds no rollout takes the spare seat after the last prompt's.
    """

    def __init__(
        self,
        model: Transformer,
        runtime: Runtime,
        prefixes: Sequence[Tokens],
        group_size: int,
        rows: int,
        row_length: int,
    ) -> None:
        shape, device = model.shape, runtime.device
        self.group_size, self.has_cpu_kernel = group_size, "cpu_kernels" in model.fast_paths
        lengths_P = torch.tensor([len(prefix) for prefix in prefixes], device=device)
        # A multiple of 8 keeps matrix products on a GPU's tensor cores.
        longest = 8 * (max(map(len, prefixes)) // 8 + 1)

        def keys_and_values(count: int, length: int) -> Tensor:
            size = (shape.layers, 2, count, shape.kv_heads, length, shape.head_size)
            # The kernel reads only what was written. Plain attention reads it all, and masks.
            make = torch.empty if self.has_cpu_kernel else torch.zeros
            return make(size, dtype=runtime.dtype, device=device)

        self.prefixes = keys_and_values(len(prefixes), longest)
        self.rows = keys_and_values(rows, row_length)
        self.prefix_bias_PT = _MASKED * (torch.arange(longest, device=device) >= lengths_P[:, None])
        # To `prefill`, each prefix has one page that is long enough for it.
        prefill(model, runtime, prefixes, self.prefixes, np.arange(len(prefixes)))

    def attention(self, seat_B: Tensor, cursor_B: Tensor, prompts: int, span: int) -> Attention:
        """Attention for one new token a row, over the first `prompts` and `span` positions."""
        if self.has_cpu_kernel:
            from chesslm.model.cpu.decoding import cached_attention  # Numba is slow to import

            prompt_B = seat_B // self.group_size
            length_P = (self.prefix_bias_PT[:prompts] == 0).sum(dim=1)
            return cached_attention(self.prefixes, self.rows, prompt_B, length_P, cursor_B)
        row_B = torch.arange(len(seat_B), device=seat_B.device)
        row_bias_BT = _MASKED * (torch.arange(span, device=seat_B.device) > cursor_B[:, None])
        seats = prompts * self.group_size
        # The spare seat has no answer of its own, and nothing reads what such a row computes.
        answer_B = seat_B.clamp(max=seats - 1)

        def attend(layer: int, query_BHD: Tensor, key_BHD: Tensor, value_BHD: Tensor) -> Tensor:
            keys, values = self.rows[layer, :, : len(row_B), :, :span]
            keys[row_B, :, cursor_B], values[row_B, :, cursor_B] = key_BHD, value_BHD
            # GQA: query heads that share a KV head line up as that head's queries.
            query = query_BHD.unflatten(1, (key_BHD.shape[1], -1))
            own, own_mass = _attend_part(query, keys, values, row_bias_BT)

            seated = query.new_zeros(seats + 1, *query.shape[1:]).index_copy_(0, seat_B, query)
            by_prompt = seated[:seats].unflatten(0, (prompts, -1)).transpose(1, 2).flatten(2, 3)
            keys, values = self.prefixes[layer, :, :prompts]
            shared, shared_mass = (
                x.unflatten(2, (self.group_size, -1)).transpose(1, 2).flatten(0, 1)[answer_B]
                for x in _attend_part(by_prompt, keys, values, self.prefix_bias_PT[:prompts])
            )
            shared_weight = torch.sigmoid(shared_mass - own_mass).to(own.dtype)
            return torch.lerp(own, shared, shared_weight).flatten(1, 2)

        return attend

    def move_rows(self, source: Tensor, target: Tensor, span: int) -> None:
        for layer in self.rows:  # the rows in transit are a copy, which this keeps small
            layer[:, target, :, :span] = layer[:, source, :, :span]

    def move_prefixes(self, source: Tensor, target: Tensor) -> None:
        for layer in self.prefixes:
            layer[:, target] = layer[:, source]
        self.prefix_bias_PT[target] = self.prefix_bias_PT[source]


def _attend_part(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Attention over some of the keys, and its log-sum-exp, by which parts are merged exactly."""
    scores = torch.add(bias[:, None, None], _products(query, key), alpha=query.shape[-1] ** -0.5)
    weights = scores.softmax(dim=-1)
    mass = scores.amax(dim=-1, keepdim=True) - weights.amax(dim=-1, keepdim=True).log()
    return weights.to(value.dtype) @ value, mass


def _products(query: Tensor, key: Tensor) -> Tensor:
    """In fp32, as in training's kernels: bf16 would round a score of 20 by up to 0.06."""
    if query.dtype == torch.float32:
        return query @ key.mT
    with torch.autocast(query.device.type, enabled=False):
        return query.float() @ key.float().mT
