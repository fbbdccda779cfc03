"""Rollouts that are decoded together, and who among them is running, paused or done."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.model.batch import Tokens, runs
from chesslm.sampling.texts import BROKEN_LOGPROB, Texts
from chesslm.utils.errors import UserError

# Given the response so far: tokens to append (perhaps none), or None to end the rollout.
Reply = Callable[[np.ndarray], Tokens | None]


class Request(NamedTuple):
    prompt: Tokens
    starts: Sequence[Tokens]  # one for each rollout: what it must begin with, usually nothing
    seed: Sequence[int]
    reply: Reply = lambda response: None


@dataclass(frozen=True)
class Rollout:
    token_T: np.ndarray
    is_sampled: np.ndarray  # False for a forced start and for the environment's replies
    logprobs: np.ndarray  # of sampled tokens, at the sampling temperature; elsewhere 0

    @functools.cached_property
    def tokens(self) -> list[int]:
        return self.token_T.tolist()

    @functools.cached_property
    def sampled_tokens(self) -> int:
        return int(np.count_nonzero(self.is_sampled))


def random_numbers(request: Request, max_tokens: int) -> np.ndarray:
    """Uniform draws, (max_tokens, rollouts). A higher limit only adds rows."""
    size = (max_tokens, len(request.starts))
    return np.random.default_rng(request.seed).random(size, dtype=np.float32)


class Wave:
    """The host's side of decoding: it starts rollouts, answers those that pause, and ends them."""

    def __init__(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        temperature: float,
        pause_tokens: Collection[int],
    ) -> None:
        self.requests, self.pause_tokens = requests, pause_tokens
        self.max_tokens, self.temperature = max_tokens, temperature
        self.request_R = np.repeat(np.arange(len(requests)), [len(r.starts) for r in requests])
        self.member_R = np.concatenate([np.arange(len(r.starts)) for r in requests])
        self.prefixes = [request.prompt[:-1] for request in requests]
        self.is_done_R = np.zeros(len(self.request_R), dtype=bool)

    def begin(self, texts: Texts) -> None:
        """Take over `texts`, which may be larger than this wave and hold an earlier one."""
        self.texts, limit = texts, self.max_tokens
        draws_TR = np.hstack([random_numbers(request, limit + 1) for request in self.requests])
        texts.draws_TR[: limit + 1, : len(self.request_R)] = torch.from_numpy(draws_TR)
        texts.logprobs_RT.fill_(torch.nan)
        texts.cursor_R.zero_()
        texts.max_tokens.fill_(limit)
        is_pause_V = np.isin(np.arange(len(texts.is_pause_V)), [*self.pause_tokens])
        texts.is_pause_V.copy_(torch.from_numpy(is_pause_V))
        openings = [[r.prompt[-1], *start[:limit]] for r in self.requests for start in r.starts]
        self._force(np.arange(len(openings)), np.zeros_like(self.request_R), openings)

    def serve_paused(self, rollouts: np.ndarray) -> bool:
        """Give each of these that is paused its reply, or end it. Returns whether any ended."""
        in_flight = rollouts[~self.is_done_R[rollouts]]
        paused = in_flight[~self.texts.is_running_R.cpu().numpy()[in_flight]]
        if not len(paused):
            return False
        lengths = self.texts.length_R.cpu().numpy()[paused]
        tokens = self.texts.tokens_RT[self.on_device(paused), 1 : lengths.max() + 1].cpu().numpy()
        replies = []
        for rollout, response, length in zip(
            paused.tolist(), tokens, lengths.tolist(), strict=True
        ):
            reply = self.requests[self.request_R[rollout]].reply(response[:length])
            if reply is None or length + len(reply) >= self.max_tokens:
                self.is_done_R[rollout] = True
            else:
                replies.append(reply)
        goes_on = ~self.is_done_R[paused]
        if replies:
            self._force(paused[goes_on], lengths[goes_on] + 1, replies)
        return not goes_on.all()

    def _force(self, rollouts: np.ndarray, columns: np.ndarray, parts: Sequence[Tokens]) -> None:
        """Write each part into its rollout from that column on, and let the rollout run."""
        sizes = np.array([len(part) for part in parts])
        tokens = np.fromiter(itertools.chain.from_iterable(parts), np.int64)
        written = self.on_device(np.stack([rollouts.repeat(sizes), runs(columns, sizes), tokens]))
        self.texts.tokens_RT[written[0], written[1]] = written[2].int()
        rollout_B, length_B = self.on_device(np.stack([rollouts, columns + sizes - 1]))
        self.texts.length_R[rollout_B] = length_B
        self.texts.is_running_R[rollout_B] = length_B < self.max_tokens

    def rollouts(self) -> list[Rollout]:
        lengths = self.texts.length_R[: len(self.request_R)].tolist()
        used = slice(len(lengths)), slice(1, max(lengths) + 1)
        tokens_RT = self.texts.tokens_RT[used].cpu().numpy()
        logprobs_RT = self.texts.logprobs_RT[used].cpu().numpy()
        token_N, logprob_N = (
            np.concatenate([row[:length] for row, length in zip(x_RT, lengths, strict=True)])
            for x_RT in (tokens_RT, logprobs_RT)
        )
        if (logprob_N == BROKEN_LOGPROB).any():
            raise UserError("The model's logits are not numbers. Has its training diverged?")
        is_sampled_N = ~np.isnan(logprob_N)
        logprob_N[~is_sampled_N] = 0
        parts = itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(lengths)]))
        return [Rollout(token_N[own], is_sampled_N[own], logprob_N[own]) for own in parts]

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.texts.tokens_RT.device)
