"""Rollouts' tokens on the device, and the step that adds one to each.

A step neither waits for the host nor takes a value from it, so a CUDA graph can hold all of it.
"""

from collections.abc import Callable

import torch
from torch import Tensor

SPARE_ROLLOUT = -1  # it never runs, so rows that only pad a batch can all take it
BROKEN_LOGPROB = torch.inf  # for logits that are not numbers, since NaN marks a forced token


class Texts:
    """Axis R is the rollouts. Column 0 of a rollout is its prompt's last token."""

    def __init__(
        self, rollouts: int, max_tokens: int, vocab_size: int, device: torch.device
    ) -> None:
        rows, columns = rollouts + 1, max_tokens + 2
        with device:
            self.tokens_RT = torch.zeros(rows, columns, dtype=torch.int32)
            self.logprobs_RT = torch.zeros(rows, columns)  # NaN where a token was not sampled
            self.draws_TR = torch.zeros(columns, rows)
            self.length_R = torch.zeros(rows, dtype=torch.int64)
            self.cursor_R = torch.zeros_like(self.length_R)  # the column that the model reads next
            self.is_running_R = torch.zeros(rows, dtype=torch.bool)
            self.is_pause_V = torch.zeros(vocab_size, dtype=torch.bool)
            self.max_tokens = torch.zeros((), dtype=torch.int64)

    def step(
        self, rollout_B: Tensor, logits: Callable[[Tensor, Tensor], Tensor], temperature: float
    ) -> None:
        """Advance these rollouts by one token. A paused one repeats its work, harmlessly."""
        cursor_B, is_running_B = self.cursor_R[rollout_B], self.is_running_R[rollout_B]
        logits_BV = logits(self.tokens_RT[rollout_B, cursor_B], cursor_B)
        token_B, logprob_B = choose(logits_BV, self.draws_TR[cursor_B, rollout_B], temperature)

        # A row that is still reading forced tokens keeps them.
        writes_B = is_running_B & (cursor_B == self.length_R[rollout_B])
        following = (rollout_B, cursor_B + 1)
        self.tokens_RT[following] = torch.where(writes_B, token_B.int(), self.tokens_RT[following])
        self.logprobs_RT[following] = torch.where(writes_B, logprob_B, self.logprobs_RT[following])
        self.length_R[rollout_B] += writes_B
        self.cursor_R[rollout_B] = cursor_B + is_running_B
        pauses_B = writes_B & (self.is_pause_V[token_B] | (cursor_B + 1 == self.max_tokens))
        self.is_running_R[rollout_B] = is_running_B & ~pauses_B


def choose(logits_BV: Tensor, draw_B: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """A token for each row, by inverting the cumulative distribution, and its log-probability."""
    logprobs_BV = (logits_BV / (temperature or 1.0)).log_softmax(dim=1)
    if temperature == 0:
        token_B1 = logits_BV.argmax(dim=1, keepdim=True)
    else:
        cumulative_BV = logprobs_BV.exp().cumsum(dim=1)
        is_passed_BV = cumulative_BV[:, :-1] <= draw_B[:, None] * cumulative_BV[:, -1:]
        token_B1 = is_passed_BV.sum(dim=1, keepdim=True)
    logprob_B = logprobs_BV.gather(1, token_B1)[:, 0]
    return token_B1[:, 0], torch.where(logprob_B.isnan(), BROKEN_LOGPROB, logprob_B)
