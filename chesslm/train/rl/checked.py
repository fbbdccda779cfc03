"""Calls RL's replaceable functions, and checks what they return.

Tensors broadcast, so a result of the wrong shape would otherwise train on another objective.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from chesslm.tasks.rewards import Episode
from chesslm.train.rl import objectives
from chesslm.train.rl.puzzle_choice import Pool
from chesslm.train.settings import RlSettings
from chesslm.utils.errors import UserError
from chesslm.utils.plugins import described

# What each function is always given, in order, and what it may also ask for by name.
_ARGUMENTS = {
    "reward": (["episode"], ["rng", "step"]),
    "sampler": (["pool", "count", "rng"], ["step"]),
    "advantage": (["rewards"], ["pass_k"]),
    "policy_loss": (
        ["logprob", "old_logprob", "advantage", "clip"],
        ["clip_high", "entropy", "rollout", "is_sampled"],
    ),
}


class Function:
    def __init__(self, key: str, name: str) -> None:
        self.label, self._function = f"{key}={name}", objectives.choose(key, name)
        usual, on_offer = _ARGUMENTS[key]
        try:
            self.asks_for = _asked_for(self._function, len(usual), on_offer)
        except TypeError as error:
            raise UserError(
                f"{self.label} must take ({', '.join(usual)}), and may also name "
                f"{', '.join(on_offer)}: {error}."
            ) from None

    def __call__(self, *usual: Any, **on_offer: Any) -> Any:
        return self._function(*usual, **{name: on_offer[name] for name in self.asks_for})

    def wrong(self, expected: str, found: Any) -> UserError:
        return UserError(f"{self.label} must return {expected}, but returned {described(found)}.")


def _asked_for(function: Callable, usual: int, on_offer: list[str]) -> list[str]:
    """A parameter with a default asks for nothing: the default may have a meaning of its own."""
    try:
        further = list(inspect.signature(function).parameters.values())[usual:]
    except ValueError:  # as for torch's own functions
        return []
    asked = [each.name for each in further if each.name in on_offer and each.default is each.empty]
    inspect.signature(function, follow_wrapped=False).bind(*[None] * usual, **dict.fromkeys(asked))
    return asked


class CheckedFunctions:
    def __init__(self, settings: RlSettings) -> None:
        self._settings = settings
        self._sampler = Function("sampler", settings.sampler)
        self._reward = Function("reward", settings.reward)
        self._advantage = Function("advantage", settings.advantage)
        self._policy_loss = Function("policy_loss", settings.policy_loss)
        self.loss_needs_entropy = "entropy" in self._policy_loss.asks_for

    def draw(self, pool: Pool, count: int, rng: np.random.Generator, step: int) -> list[int]:
        found = self._sampler(pool, count, rng, step=step)
        numbers = np.asarray(found)
        is_list = numbers.shape == (count,) and numbers.dtype.kind in "iu"
        if not (is_list and 0 <= numbers.min() <= numbers.max() < len(pool)):
            raise self._sampler.wrong(f"{count} puzzles' numbers, from 0 to {len(pool) - 1}", found)
        return numbers.tolist()

    def reward(self, episode: Episode, rng: np.random.Generator, step: int) -> dict[str, float]:
        """The parts that the reward is the sum of. A plain number is one part, with no name."""
        found = self._reward(episode, rng=rng, step=step)
        try:
            named = found if isinstance(found, Mapping) else {"": found}
            parts = {str(name): float(part) for name, part in named.items()}
            if math.isfinite(sum(parts.values())):
                return parts
        except (TypeError, ValueError, RuntimeError):
            pass
        raise self._reward.wrong("a finite number, or a dict of them", found)

    def advantage(self, reward_PG: Tensor) -> Tensor:
        found = self._advantage(reward_PG, pass_k=self._settings.pass_k)
        if not isinstance(found, Tensor) or found.shape != reward_PG.shape:
            expected = f"a tensor of shape {tuple(reward_PG.shape)}, like the rewards"
            raise self._advantage.wrong(expected, found)
        if not found.isfinite().all():
            raise self._advantage.wrong("finite numbers", found[~found.isfinite()][0].item())
        return found.detach()

    def policy_loss(
        self, logprob_N: Tensor, old_logprob_N: Tensor, advantage_N: Tensor, **on_offer: Any
    ) -> Tensor:
        clip, on_offer["clip_high"] = self._settings.clip, self._settings.upper_clip
        found = self._policy_loss(logprob_N, old_logprob_N, advantage_N, clip, **on_offer)
        if not isinstance(found, Tensor) or found.shape != logprob_N.shape:
            expected = f"a loss for each token, as a tensor of shape {tuple(logprob_N.shape)}"
            raise self._policy_loss.wrong(expected, found)
        has_other_terms = self._settings.kl_coef or self._settings.entropy_coef
        if not found.requires_grad and not has_other_terms:
            raise UserError(
                f"{self._policy_loss.label} returned a loss with no gradient. "
                "Compute it from logprob, without detaching that."
            )
        return found
