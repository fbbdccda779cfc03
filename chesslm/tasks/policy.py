"""A model's rollouts on a task's problems, for RL, evaluation and analysis alike."""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

import numpy as np
from tqdm import tqdm

from chesslm.model.batch import Tokens
from chesslm.model.card import ModelCard
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Transformer
from chesslm.sampling.fast_paths import load_model
from chesslm.sampling.sampler import Request, Rollout, sample
from chesslm.store.contract import digest_of, read_result
from chesslm.tasks.choosing import subset
from chesslm.tasks.domains import task_of
from chesslm.tasks.protocol import Outcome, Problem, Task
from chesslm.tasks.rewards import Episode
from chesslm.utils import ranks
from chesslm.utils.errors import UserError
from chesslm.utils.progress import progress_options
from chesslm.utils.seeds import seed_of

log = logging.getLogger(__name__)
_PROBLEMS_AT_ONCE = 512
_PAPERS_LIMIT = 2560  # for a model whose traces are unknown, such as an imported one
T = TypeVar("T")


class Sampling(NamedTuple):
    samples: int
    temperature: float
    max_new_tokens: int


class RolloutGroup(NamedTuple):
    """One problem's group of rollouts."""

    problem: Problem
    prompt: list[int]
    rollouts: list[Rollout]
    outcomes: list[Outcome]

    def episodes(self, task: Task) -> list[Episode]:
        return [
            Episode(*outcome, rollout.sampled_tokens, task, self.problem, rollout.token_T)
            for rollout, outcome in zip(self.rollouts, self.outcomes, strict=True)
        ]


class Caveats(TypedDict):
    """What must travel with any score."""

    synthetic: bool
    may_be_contaminated: bool


def token_limit(
    cards: Sequence[ModelCard], problems: Sequence[Problem], given: int | None = None
) -> int:
    """How long a response may be when these models are scored on these problems.

    That is room for a model's kind of trace and the longest answer, or more if its RL allowed more.
    """
    tasks = [task_of(card) for card in cards]
    answers = [max(task.answer_tokens(problem) for task in tasks) for problem in problems]
    if given and given < max(answers):
        raise UserError(
            f"max_new_tokens={given} is too few for {sum(n > given for n in answers):,} of these "
            f"{len(answers):,} puzzles, whose answers take up to {max(answers)} tokens. "
            "With max_new_tokens=null, the limit follows from the puzzles."
        )
    needs = [
        _PAPERS_LIMIT if card.spare_tokens is None else card.spare_tokens + max(answers)
        for card in cards
    ]
    return given or max(*needs, *(card.max_new_tokens or 0 for card in cards))


class Policy:
    """A model, with the task that it answers."""

    def __init__(self, model: Transformer, card: ModelCard, runtime: Runtime) -> None:
        self.model, self.card, self.runtime = model, card, runtime
        self.task = task_of(card)

    @classmethod
    def load(cls, folder: Path, runtime: Runtime, step: int | None = None) -> "Policy":
        return Policy(*load_model(folder, runtime, step), runtime)

    def load_problems(
        self, folder: Path, split: str, limit: int | None, source: str | None = None
    ) -> list[Problem]:
        """A split's problems, at most `limit` from each source, or from `source` alone."""
        sources: dict[str, list[Problem]] = {}
        for problem in self.task.load(folder, split):
            sources.setdefault(problem.source, []).append(problem)
        if not sources:
            raise UserError(f"{folder} has no {split} puzzles.")
        if source and source not in sources:
            known = ", ".join(sorted(sources))
            raise UserError(f"source={source}, but these puzzles come from {known}.")
        chosen = [sources[source]] if source else sources.values()
        return [problem for problems in chosen for problem in subset(problems, limit)]

    def attempt(
        self,
        problems: Sequence[Problem],
        sampling: Sampling,
        seeds: Sequence[Sequence[int]],
        starts: Sequence[Sequence[Tokens]] | None = None,
    ) -> list[RolloutGroup]:
        """`starts` forces how each problem's rollouts begin, and so how many there are."""
        task = self.task
        starts = starts or [[()] * sampling.samples] * len(problems)
        requests = [
            Request(task.prompt(problem), begin, seed, functools.partial(self._reply, problem))
            for problem, begin, seed in zip(problems, starts, seeds, strict=True)
        ]
        limit = int(min(sampling.max_new_tokens, max(map(task.token_limit, problems))))
        own, pauses = ranks.share(requests), task.pause_tokens
        sampled = sample(self.model, self.runtime, own, limit, sampling.temperature, pauses)
        # Each is judged once: under a time limit, two ranks might disagree.
        judged = ranks.gather_shares(
            [
                (group, [task.judge(problem, task.read(each.token_T)) for each in group])
                for problem, group in zip(ranks.share(problems), sampled, strict=True)
            ]
        )
        return [
            RolloutGroup(problem, list(request.prompt), *found)
            for problem, request, found in zip(problems, requests, judged, strict=True)
        ]

    def _reply(self, problem: Problem, response_T: np.ndarray) -> Tokens | None:
        return self.task.reply(problem, self.task.read(response_T))

    def attempt_all(
        self,
        problems: Sequence[Problem],
        sampling: Sampling,
        seed: int,
        purpose: str,
        starts: Sequence[Sequence[Tokens]] | None = None,
    ) -> Iterator[RolloutGroup]:
        """One `purpose` gives every model the same random numbers, which steadies comparisons."""
        for chunk in in_chunks(range(len(problems)), purpose):
            some = [problems[i] for i in chunk]
            seeds = [seed_of(seed, purpose, problem.id) for problem in some]
            yield from self.attempt(some, sampling, seeds, starts and [starts[i] for i in chunk])

    def caveats(self, puzzles: Path) -> Caveats:
        digest, cause = digest_of(puzzles), ""
        if digest not in self.card.excluded:
            cause = f"this model's pretraining data were not prepared with exclude={puzzles}"
        elif set(self.card.tuned_on) - {digest}:
            cause = f"this model was tuned on other puzzles than those of {puzzles}"
        if cause:
            log.warning("Warning: %s, so it may have seen what it is scored on.", cause)
        is_synthetic = self.card.synthetic or read_result(puzzles)["synthetic"]
        return {"synthetic": is_synthetic, "may_be_contaminated": bool(cause)}


def in_chunks(items: Sequence[T], purpose: str) -> Iterator[Sequence[T]]:
    """As many problems at a time as are worth sampling together, with a progress bar."""
    with tqdm(
        total=len(items), desc=purpose, unit="puzzle", leave=False, **progress_options()
    ) as bar:
        for start in range(0, len(items), _PROBLEMS_AT_ONCE):
            yield (chunk := items[start : start + _PROBLEMS_AT_ONCE])
            bar.update(len(chunk))
