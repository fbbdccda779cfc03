"""A model's attempts at a task's problems, for RL and evaluation alike."""

import functools
import logging
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from chesslm.model.batch import Tokens
from chesslm.model.runtime import Runtime
from chesslm.model.sampler import Request, Rollout, sample
from chesslm.model.store import Card
from chesslm.model.transformer import Transformer
from chesslm.runs import ranks
from chesslm.runs.folder import digest_of
from chesslm.runs.seeds import seed_of
from chesslm.tasks.protocol import Outcome, Problem, Task

log = logging.getLogger(__name__)
# How a model answers, and the task that prompts and judges it. Each is built from a model's card.
STYLES = {
    "base": "chess:ChessTask",
    "answer": "chess:ChessTask",
    "tree": "chess_traces:TreeTask",
    "reflection": "chess_reflection:ReflectionTask",
    "skill": "chess_exemplars:ExemplarTask",
    "text": "math:MathTask",
}
_PROBLEMS_AT_ONCE = 512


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
    return pkgutil.resolve_name(f"chesslm.tasks.{STYLES[card['style']]}")(card)


def in_chunks(problems: Sequence[Problem], purpose: str) -> Iterator[Sequence[Problem]]:
    """As many problems at a time as are worth sampling together, with a progress bar."""
    with tqdm(total=len(problems), desc=purpose, unit="puzzle", leave=False, disable=None) as bar:
        for start in range(0, len(problems), _PROBLEMS_AT_ONCE):
            yield (chunk := problems[start : start + _PROBLEMS_AT_ONCE])
            bar.update(len(chunk))


def attempt(
    model: Transformer,
    runtime: Runtime,
    task: Task,
    problems: Sequence[Problem],
    sampling: Sampling,
    seeds: Sequence[Sequence[int]],
    starts: Sequence[Sequence[Tokens]] | None = None,
) -> list[Attempts]:
    """`starts` forces how each problem's rollouts begin, and so how many there are."""
    prompts = [task.prompt(problem) for problem in problems]
    starts = starts or [[()] * sampling.samples] * len(problems)
    requests = [
        Request(prompt, begin, seed, functools.partial(task.reply, problem))
        for problem, prompt, begin, seed in zip(problems, prompts, starts, seeds, strict=True)
    ]
    limit = int(min(sampling.max_new_tokens, max(map(task.token_limit, problems))))
    own = ranks.share(requests)
    sampled = sample(model, runtime, own, limit, sampling.temperature, task.pause_tokens)
    # Each is judged once: under a time limit, two ranks might disagree.
    judged = [
        (group, [task.judge(problem, each.tokens) for each in group])
        for problem, group in zip(ranks.share(problems), sampled, strict=True)
    ]
    return [
        Attempts(problem, prompt, *found)
        for problem, prompt, found in zip(
            problems, prompts, ranks.gather_shares(judged), strict=True
        )
    ]


def subset(problems: Sequence[Problem], limit: int | None) -> list[Problem]:
    """At most `limit` problems, chosen by id alone: the same ones for every run and seed."""
    return sorted(problems, key=lambda problem: seed_of("subset", problem.id))[:limit]


def warn_if_contaminated(card: Card, puzzles: Path) -> bool:
    """Whether the model is not known to be a stranger to these validation and test puzzles."""
    digest = digest_of(puzzles)
    if digest not in card["excluded"]:
        cause = f"this model's pretraining data were not prepared with exclude={puzzles}"
    elif set(card.get("tuned_on", [])) - {digest}:
        cause = f"this model was tuned on other puzzles than those of {puzzles}"
    else:
        return False
    log.warning("Warning: %s, so it may have seen what it is scored on.", cause)
    return True
