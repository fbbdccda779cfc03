"""Which puzzles an RL step draws: `rl sampler=`, and the keys that narrow the training set."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from chesslm.tasks.choosing import without
from chesslm.tasks.protocol import Problem, Task
from chesslm.train.settings import RlSettings
from chesslm.utils.errors import UserError
from chesslm.utils.seeds import seed_of

_MOST_REVISITED = 0.5  # share of a step


class Pool:
    """The training puzzles, by number, and how the policy has done on them.

    What changes is kept in `state`, which is saved with the run and is alike on every device.
    """

    KEYS = ("problems_drawn", "pass_rates", "draws")

    def __init__(self, problems: list[Problem], seed: int, state: dict[str, Any]) -> None:
        self._problems, self._seed, self._state = problems, seed, state
        state["problems_drawn"] = 0
        state["pass_rates"] = torch.full([len(problems)], torch.nan)
        state["draws"] = torch.zeros(len(problems), dtype=torch.int32)

    def __len__(self) -> int:
        return len(self._problems)

    @property
    def pass_rates(self) -> np.ndarray:
        """The share of each puzzle's latest group that solved it; NaN if it has had none."""
        return self._state["pass_rates"].numpy()

    @property
    def draws(self) -> np.ndarray:
        """How often each puzzle has been drawn."""
        return self._state["draws"].numpy()

    def record(self, number: int) -> dict[str, Any]:
        return self._problems[number].record()

    def in_order(self, count: int) -> list[int]:
        """The next puzzles of an order that is shuffled anew for each pass over them."""
        first = self._state["problems_drawn"]
        self._state["problems_drawn"] = first + count
        places = (divmod(i, len(self)) for i in range(first, first + count))
        return [int(shuffled(self._seed, epoch, len(self))[i]) for epoch, i in places]

    def see(self, numbers: Sequence[int], pass_rates: Sequence[float]) -> None:
        for number, pass_rate in zip(numbers, pass_rates, strict=True):
            self.pass_rates[number] = pass_rate
            self.draws[number] += 1


def uniform(pool: Pool, count: int, rng: np.random.Generator) -> list[int]:
    return pool.in_order(count)


def adaptive(pool: Pool, count: int, rng: np.random.Generator) -> list[int]:
    """Part of a step goes back to puzzles that were last solved sometimes, but not always.

    The rest go on through all the puzzles, so none is lost for good.
    """
    rates = pool.pass_rates
    mixed = np.flatnonzero((rates > 0) & (rates < 1))
    if not len(mixed):
        return pool.in_order(count)
    weights = (rates * (1 - rates) / pool.draws.clip(min=1))[mixed].astype(float)
    revisits = min(len(mixed), int(_MOST_REVISITED * count))
    again = rng.choice(mixed, revisits, replace=False, p=weights / weights.sum())
    return [*again, *pool.in_order(count - revisits)]


SAMPLERS: dict[str, Callable] = {"uniform": uniform, "adaptive": adaptive}


def training_problems(task: Task, settings: RlSettings) -> list[Problem]:
    """A puzzle that has no rating, or no length, meets no bound on it."""
    problems = without(task, task.load(settings.puzzles, "train"), settings.hold_out)
    if not problems:
        raise UserError(f"{settings.puzzles} has no training puzzles.")
    sources = ", ".join(sorted({problem.source for problem in problems}))
    tests: dict[str, Callable[[Problem, Any], bool]] = {
        "source": lambda problem, source: problem.source == source,
        "min_rating": lambda problem, bound: task.difficulty(problem).rating >= bound,
        "max_rating": lambda problem, bound: task.difficulty(problem).rating <= bound,
        "max_plies": lambda problem, bound: task.difficulty(problem).plies <= bound,
    }
    for key, test in tests.items():
        if (value := getattr(settings, key)) is None:
            continue
        if not (problems := [problem for problem in problems if test(problem, value)]):
            raise UserError(
                f"{key}={value} leaves no training puzzle. They come from {sources}; "
                "only a table's have ratings."
            )
    return problems


@functools.lru_cache(maxsize=2)
def shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng(seed_of(seed, "puzzles", epoch)).permutation(count)
