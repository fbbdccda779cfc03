"""What RL optimises. `rl advantage=` and `policy_loss=` pick a function here by name.

`module:function` picks your own instead. Rewards are in `chesslm/tasks/rewards.py`.
"""

import inspect
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from chesslm.runs.errors import UserError
from chesslm.runs.plugins import user_function
from chesslm.tasks import rewards


def standardised(reward_PG: Tensor) -> Tensor:
    """GRPO's advantage. Dividing by the spread favours very easy and very hard puzzles."""
    return centred(reward_PG) / (reward_PG.std(dim=1, keepdim=True) + 1e-6)


def centred(reward_PG: Tensor) -> Tensor:
    """Each rollout's lead over its group."""
    # Shifting first makes equal rewards give exactly zero, so that their group is skipped.
    lead_PG = reward_PG - reward_PG[:, :1]
    return lead_PG - lead_PG.mean(dim=1, keepdim=True)


def clipped(logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, clip: float) -> Tensor:
    """PPO's loss for each token. On a batch's first update the ratio is 1."""
    ratio_N = (logprob_N - old_logprob_N).exp()
    return -torch.minimum(ratio_N * advantage_N, ratio_N.clamp(1 - clip, 1 + clip) * advantage_N)


def reinforce(logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, clip: float) -> Tensor:
    """The plain policy gradient, with no correction on later updates."""
    return -logprob_N * advantage_N


def kl_estimate(logprob_N: Tensor, reference_logprob_N: Tensor) -> Tensor:
    """The k3 estimator of KL(policy || reference): unbiased, and never negative."""
    log_ratio_N = reference_logprob_N - logprob_N
    return log_ratio_N.exp() - log_ratio_N - 1


def choose(key: str, name: str) -> Callable:
    """The function that `reward=`, `advantage=` or `policy_loss=` names."""
    module = rewards if key == "reward" else sys.modules[__name__]
    takes = {"reward": "outcome", "advantage": "reward_PG", "policy_loss": "clip"}[key]
    if ":" in name:
        return user_function(key, name)
    built_in = {
        known: function
        for known, function in inspect.getmembers(module, inspect.isfunction)
        if takes in inspect.signature(function).parameters
    }
    if name not in built_in:
        raise UserError(f"{key}={name}: choose from {', '.join(built_in)}, or module:function.")
    return built_in[name]
