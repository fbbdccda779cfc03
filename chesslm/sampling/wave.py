"""Rollouts that are decoded together: their tokens so far, and who is running, paused or done."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.model.batch import Tokens

# Given the response so far: tokens to append (perhaps none), or None to end the rollout.
Reply = Callable[[list[int]], Tokens | None]


class Request(NamedTuple):
    prompt: Tokens
    starts: Sequence[Tokens]  # one for each rollout: what it must begin with, usually nothing
    seed: Sequence[int]
    reply: Reply = lambda response: None


@dataclass(frozen=True)
class Rollout:
    tokens: list[int]
    is_sampled: np.ndarray  # False for a forced start and for the environment's replies
    logprobs: np.ndarray  # of sampled tokens, at the sampling temperature; elsewhere 0


def random_numbers(request: Request, max_tokens: int) -> np.ndarray:
    """Uniform draws, (rollouts, max_tokens). A higher limit only adds columns."""
    size = (max_tokens, len(request.starts))
    return np.random.default_rng(request.seed).random(size, dtype=np.float32).T


class Wave:
    """`step` works on the device alone. Between steps, `serve_paused` works on the host.

    Axis R is the wave's rollouts. Column 0 of a rollout is its prompt's last token.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        pause_tokens: Collection[int],
        vocab_size: int,
        device: torch.device,
    ) -> None:
        self.requests, self.device = requests, device
        self.max_tokens, self.temperature = max_tokens, temperature
        self.request_R = np.repeat(np.arange(len(requests)), [len(r.starts) for r in requests])
        self.member_R = np.concatenate([np.arange(len(r.starts)) for r in requests])
        starts = [start[:max_tokens] for request in requests for start in request.starts]
        self.prefixes = [request.prompt[:-1] for request in requests]

        tokens_RT = np.zeros((len(starts), max_tokens + 2), dtype=np.int64)
        for rollout, start in enumerate(starts):
            tokens_RT[rollout, : 1 + len(start)] = [
                requests[self.request_R[rollout]].prompt[-1],
                *start,
            ]
        self.tokens_RT = self.on_device(tokens_RT)
        self.logprobs_RT = torch.full_like(self.tokens_RT, torch.nan, dtype=torch.float32)
        self.draws_RT = self.on_device(
            np.vstack([random_numbers(r, max_tokens + 1) for r in requests])
        )
        self.length_R = self.on_device(np.array([len(start) for start in starts]))
        self.cursor_R = torch.zeros_like(self.length_R)  # the column that the model reads next
        self.is_running_R = self.length_R < max_tokens
        self.is_pause_V = self.on_device(np.isin(np.arange(vocab_size), [*pause_tokens]))
        self.is_done_R = np.zeros(len(starts), dtype=bool)

    def step(self, rollout_B: Tensor, logits: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Advance these rollouts by one token. A paused one repeats its work, harmlessly."""
        cursor_B, is_running_B = self.cursor_R[rollout_B], self.is_running_R[rollout_B]
        logits_BV = logits(self.tokens_RT[rollout_B, cursor_B], cursor_B)
        token_B, logprob_B = choose(logits_BV, self.draws_RT[rollout_B, cursor_B], self.temperature)

        # A row that is still reading forced tokens keeps them.
        writes_B = is_running_B & (cursor_B == self.length_R[rollout_B])
        following = (rollout_B, cursor_B + 1)
        self.tokens_RT[following] = torch.where(writes_B, token_B, self.tokens_RT[following])
        self.logprobs_RT[following] = torch.where(writes_B, logprob_B, self.logprobs_RT[following])
        self.length_R[rollout_B] += writes_B
        self.cursor_R[rollout_B] = cursor_B + is_running_B
        pauses_B = writes_B & (self.is_pause_V[token_B] | (cursor_B + 1 == self.max_tokens))
        self.is_running_R[rollout_B] = is_running_B & ~pauses_B

    def serve_paused(self, rollouts: np.ndarray) -> bool:
        """Give each of these that is paused its reply, or end it. Returns whether any ended."""
        in_flight = rollouts[~self.is_done_R[rollouts]]
        paused = in_flight[~self.is_running_R.cpu().numpy()[in_flight]]
        if not len(paused):
            return False
        paused_on_device = self.on_device(paused)
        tokens = self.tokens_RT[paused_on_device].cpu().numpy()
        lengths = self.length_R[paused_on_device].cpu().numpy()
        for i, rollout in enumerate(paused):
            end = lengths[i] + 1
            reply = self.requests[self.request_R[rollout]].reply(tokens[i, 1:end].tolist())
            if reply is None or lengths[i] + len(reply) >= self.max_tokens:
                self.is_done_R[rollout] = True
            else:
                tokens[i, end : end + len(reply)] = list(reply)
                lengths[i] += len(reply)
        self.tokens_RT[paused_on_device] = self.on_device(tokens)
        self.length_R[paused_on_device] = self.on_device(lengths)
        self.is_running_R[paused_on_device] = self.on_device(~self.is_done_R[paused])
        return bool(self.is_done_R[paused].any())

    def rollouts(self) -> list[Rollout]:
        tokens, logprobs = (
            self.tokens_RT[:, 1:].cpu().numpy(),
            self.logprobs_RT[:, 1:].cpu().numpy(),
        )
        is_sampled, logprobs = ~np.isnan(logprobs), np.nan_to_num(logprobs)
        return [
            Rollout(tokens[r, :length].tolist(), is_sampled[r, :length], logprobs[r, :length])
            for r, length in enumerate(self.length_R.tolist())
        ]

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def choose(logits_BV: Tensor, draw_B: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """A token for each row, by inverting the cumulative distribution, and its log-probability."""
    logprobs_BV = (logits_BV / (temperature or 1.0)).log_softmax(dim=1)
    if temperature == 0:
        token_B1 = logits_BV.argmax(dim=1, keepdim=True)
    else:
        cumulative_BV = logprobs_BV.exp().cumsum(dim=1)
        is_passed_BV = cumulative_BV[:, :-1] <= draw_B[:, None] * cumulative_BV[:, -1:]
        token_B1 = is_passed_BV.sum(dim=1, keepdim=True)
    return token_B1[:, 0], logprobs_BV.gather(1, token_B1)[:, 0]
