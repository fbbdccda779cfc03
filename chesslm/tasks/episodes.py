"""A model's attempts at a task's problems, for RL and evaluation alike."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chesslm.model.runtime import Runtime
from chesslm.model.sampler import Request, Rollout, sample
from chesslm.model.store import Card
from chesslm.model.transformer import Transformer
from chesslm.runs import ranks
from chesslm.runs.folder import digest_of
from chesslm.runs.seeds import seed_of
from chesslm.tasks.chess import ChessTask
from chesslm.tasks.protocol import Outcome, Problem, Task

log = logging.getLogger(__name__)


class Sampling(NamedTuple):
    samples: int
    temperature: float
    max_new_tokens: int


class Attempts(NamedTuple):
    """One problem's group of rollouts."""

    problem: Problem
    prompt: list[int]
    rollouts: list[Rollout]
    outcomes: list[Outcome]

    def readable(self, task: Task) -> list[dict[str, Any]]:
        shared = {"id": self.problem.id, "prompt": task.decode(self.prompt)}
        return [
            shared | {"response": task.decode(rollout.tokens), "stop": outcome.stop}
            for rollout, outcome in zip(self.rollouts, self.outcomes, strict=True)
        ]


def task_of(card: Card) -> Task:
    """The task, in the style that this model answers in."""
    return ChessTask(card["style"])


def attempt(
    model: Transformer,
    runtime: Runtime,
    task: Task,
    problems: Sequence[Problem],
    sampling: Sampling,
    seeds: Sequence[Sequence[int]],
) -> list[Attempts]:
    prompts = [task.prompt(problem) for problem in problems]
    requests = [
        Request(prompt, [()] * sampling.samples, seed, functools.partial(task.reply, problem))
        for problem, prompt, seed in zip(problems, prompts, seeds, strict=True)
    ]
    limit = int(min(sampling.max_new_tokens, max(map(task.token_limit, problems))))
    own = ranks.share(requests)
    sampled = sample(model, runtime, own, limit, sampling.temperature, task.pause_tokens)
    groups = ranks.gather_shares(sampled)
    return [
        Attempts(problem, prompt, group, [task.judge(problem, each.tokens) for each in group])
        for problem, prompt, group in zip(problems, prompts, groups, strict=True)
    ]


def subset(problems: Sequence[Problem], limit: int | None) -> list[Problem]:
    """At most `limit` problems, chosen by id alone: the same ones for every run and seed."""
    return sorted(problems, key=lambda problem: seed_of("subset", problem.id))[:limit]


def warn_if_contaminated(card: Card, puzzles: Path) -> bool:
    """Whether the model is not known to be a stranger to these validation and test puzzles."""
    digest = digest_of(puzzles)
    if digest not in card["excluded"]:
        cause = f"this model's games were not prepared with exclude={puzzles}"
    elif set(card.get("tuned_on", [])) - {digest}:
        cause = f"this model was tuned on other puzzles than those of {puzzles}"
    else:
        return False
    log.warning("Warning: %s, so it may have seen validation and test positions.", cause)
    return True
