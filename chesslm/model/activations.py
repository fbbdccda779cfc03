"""A model's hidden states, for probes and notebooks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from chesslm.model.batch import Batch, Group, Tokens, within_budget
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Transformer

Reading = tuple[Tokens, Sequence[int]]  # a text, and the places in it whose states are wanted


@torch.no_grad()
def activations(model: Transformer, runtime: Runtime, readings: Sequence[Reading]) -> Tensor:
    """The residual stream after the embedding and after each block: (layers + 1, places, width)."""
    states: list[Tensor] = []
    layers = [model.embedding, *model.blocks]
    hooks = [x.register_forward_hook(lambda _, __, out: states.append(out)) for x in layers]
    lengths, found = (len(text) for text, _ in readings), []
    try:
        for some in within_budget(readings, lengths, runtime.micro_tokens(model.shape)):
            wanted, start = [], 0
            for text, places in some:
                wanted += [start + place for place in places]
                start += len(text)
            # A row's last token is only a target, so each gets one more.
            model(Batch([Group((), [[*text, 0]]) for text, _ in some]).to(runtime.device))
            found.append(torch.stack([state_NW[wanted] for state_NW in states]).cpu())
            states.clear()
    finally:
        for hook in hooks:
            hook.remove()
    return torch.cat(found, dim=1)
