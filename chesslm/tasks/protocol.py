"""What training and measurement know of a task."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from chesslm.settings import TracesSettings

# Why an episode ended. Only "solved" and "wrong" are legal answers.
Stop = Literal["solved", "wrong", "illegal", "malformed", "truncated"]
# Anything with a unique, stable `id`, a `source` and a `record()`; only its task looks further.
Problem = Any
# A worked solution, in stretches, each with whether the model is trained on it.
Response = list[tuple[Sequence[int], bool]]


class Outcome(NamedTuple):
    stop: Stop
    progress: float  # the share of the solution's steps that the model got right


class Task(Protocol):
    vocab_size: int
    pause_tokens: Collection[int]  # after sampling one of these, the environment has a turn

    def load(self, folder: Path, split: str) -> list[Problem]:
        """`split` is train, val, test, or sft: the problems to write worked solutions of."""

    def prompt(self, problem: Problem) -> list[int]:
        """The one prompt for a problem: SFT, RL and evaluation all use it."""

    def token_limit(self, problem: Problem) -> float:
        """A length by which any response has been judged; infinite if the model may think."""

    def reply(self, problem: Problem, response: Sequence[int]) -> Sequence[int] | None:
        """The environment's turn: tokens to append, or None if the episode is over."""

    def judge(self, problem: Problem, response: Sequence[int]) -> Outcome: ...

    def demonstrate(self, problems: list[Problem], settings: TracesSettings) -> Iterable[Response]:
        """A worked solution of each problem, for SFT."""

    def read_trace(self, problem: Problem, text: str) -> Response:
        """The worked solution that a user's format has written as text."""

    def labels(self, problem: Problem) -> dict[str, Sequence[str]]:
        """The problem's source, difficulty and themes, by which scores are broken down."""

    def skills(self, problem: Problem) -> frozenset[str]:
        """What the problem needs, all at once."""

    def cluster(self, problem: Problem) -> str:
        """A name shared by problems that are not independent, such as those of one game."""

    def baselines(self, problem: Problem) -> dict[str, float]:
        """The chance that simple strategies solve the problem. The first is a report's floor."""

    def decode(self, ids: Sequence[int]) -> str: ...
