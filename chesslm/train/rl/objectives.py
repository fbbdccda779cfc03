"""What RL optimises: an advantage for each rollout, a loss for each token, and their average.

`rl advantage=` and `policy_loss=` pick from `FUNCTIONS`, or take your own. A function is given
the arguments after its `*` because it names them; `checked.py` lists those on offer.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from chesslm.tasks.rewards import REWARDS
from chesslm.train.rl.puzzle_choice import SAMPLERS
from chesslm.utils import plugins
from chesslm.utils.errors import UserError

_EPSILON = 1e-6


def centred(reward_PG: Tensor) -> Tensor:
    """Dr. GRPO's advantage: each rollout's lead over its group, with no division by the spread."""
    # Shifting first makes equal rewards give exactly zero, so that their group is skipped.
    lead_PG = reward_PG - reward_PG[:, :1]
    return lead_PG - lead_PG.mean(dim=1, keepdim=True)


def standardised(reward_PG: Tensor) -> Tensor:
    """GRPO's advantage. Dividing by the spread favours very easy and very hard puzzles."""
    return centred(reward_PG) / (reward_PG.std(dim=1, keepdim=True) + _EPSILON)


def batch_standardised(reward_PG: Tensor) -> Tensor:
    """Divided by the spread of the whole batch's rewards, which treats all puzzles alike."""
    return centred(reward_PG) / (reward_PG.std() + _EPSILON)


def leave_one_out(reward_PG: Tensor) -> Tensor:
    """RLOO's advantage: each rollout's lead over the mean of the others in its group."""
    size = reward_PG.shape[1]
    return centred(reward_PG) * size / (size - 1)


def pass_at_k(reward_PG: Tensor, *, pass_k: int) -> Tensor:
    """The standardised pass@k of the sets of k rollouts that hold this one (arXiv 2508.10751)."""
    if not ((reward_PG == 0) | (reward_PG == 1)).all():
        raise UserError("advantage=pass_at_k needs rewards that are 0 or 1.")
    size = reward_PG.shape[1]
    all_fail = [math.comb(n, pass_k) / math.comb(size, pass_k) for n in range(size + 1)]
    failures_P1 = (reward_PG == 0).sum(dim=1, keepdim=True)
    miss_P1 = torch.tensor(all_fail)[failures_P1]
    # A set that holds a success passes. The failures share out the opposite, for a mean of zero.
    lead_PG = miss_P1 * torch.where(reward_PG == 1, 1, 1 - size / failures_P1.clamp(min=1))
    return lead_PG / ((miss_P1 * (1 - miss_P1)).sqrt() + _EPSILON)


def best(reward_PG: Tensor) -> Tensor:
    """Rejection sampling: 1 for the rollouts with their group's highest reward, if above 0."""
    is_highest_PG = reward_PG == reward_PG.amax(dim=1, keepdim=True)
    return (is_highest_PG & (reward_PG > 0)).float()


def clipped(
    logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, clip: float, *, clip_high: float
) -> Tensor:
    """PPO's loss for each token. On a batch's first update the ratio is 1."""
    ratio_N = (logprob_N - old_logprob_N).exp()
    bounded_N = ratio_N.clamp(1 - clip, 1 + clip_high)
    return -torch.minimum(ratio_N * advantage_N, bounded_N * advantage_N)


def cispo(
    logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, clip: float, *, clip_high: float
) -> Tensor:
    """CISPO clips the importance weight, so a token outside the range keeps a gradient."""
    ratio_N = (logprob_N - old_logprob_N).exp().detach()
    return -ratio_N.clamp(1 - clip, 1 + clip_high) * advantage_N * logprob_N


def reinforce(logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, clip: float) -> Tensor:
    """The plain policy gradient, with no correction on later updates."""
    return -logprob_N * advantage_N


def rollout_means(logprob_N: Tensor, rollout_N: Tensor, is_sampled_N: Tensor) -> Tensor:
    """Each token's value replaced by its rollout's mean. The ratio of these is GSPO's."""
    zeros_N = torch.zeros_like(logprob_N)  # there are no more rollouts than tokens
    sums = zeros_N.index_add(0, rollout_N, logprob_N * is_sampled_N)
    counts = zeros_N.index_add(0, rollout_N, is_sampled_N.float())
    return sums[rollout_N] / counts[rollout_N]


def kl_estimate(logprob_N: Tensor, reference_logprob_N: Tensor) -> Tensor:
    """The k3 estimator of KL(policy || reference): unbiased, and never negative."""
    log_ratio_N = reference_logprob_N - logprob_N
    return log_ratio_N.exp() - log_ratio_N - 1


def loss_divisors(
    loss_average: str, length_PG: np.ndarray, advantage_PG: np.ndarray, max_new_tokens: int
) -> np.ndarray:
    """What the losses of each rollout's tokens are divided by, before all are summed: (P, G)."""
    divisors = {
        "token": length_PG.sum(),
        "prompt": length_PG.sum(axis=1, keepdims=True) * len(length_PG),
        # Each rollout counts alike, so a long wrong answer's tokens are punished less.
        "sequence": length_PG * length_PG.size,
        "constant": max_new_tokens * length_PG.size,
        "sum": length_PG.size,
        "accepted": length_PG[advantage_PG != 0].sum() or length_PG.sum(),
    }
    return np.broadcast_to(divisors[loss_average], length_PG.shape)


_ADVANTAGES = (standardised, centred, batch_standardised, leave_one_out, pass_at_k, best)
FUNCTIONS: dict[str, Mapping[str, Callable]] = {
    "sampler": SAMPLERS,
    "reward": REWARDS,
    "advantage": {function.__name__: function for function in _ADVANTAGES},
    "policy_loss": {"clipped": clipped, "cispo": cispo, "reinforce": reinforce},
}


def choose(key: str, name: str) -> Callable:
    return plugins.choose(key, name, FUNCTIONS[key])
