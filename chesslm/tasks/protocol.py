"""What training and measurement know of a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from chesslm.config.fields import Prompt
from chesslm.data.vocabulary import Vocabulary
from chesslm.tasks.settings import TracesSettings

# Why an episode ended. Only "solved" and "wrong" are legal answers.
Stop = Literal["solved", "wrong", "illegal", "malformed", "truncated"]
# Anything with a unique, stable `id`, a `source` and a `record()`; only its task looks further.
Problem = Any
# A worked solution, in pieces, each with whether the model is trained on it.
Response = list[tuple[Sequence[int], bool]]
# What a `solution_logprob` is the logarithm of: the chance of earning the reward ("exact"), an
# estimate of that, a stand-in for an estimate of 0 ("floor"), or the chance of one right text.
LogprobCase = Literal["exact", "estimate", "floor", "reference"]


class Outcome(NamedTuple):
    stop: Stop
    progress: float  # the share of the solution's steps that the model got right


class Answers(NamedTuple):
    """A problem's right answers, as someone who does not look at the problem could give them."""

    chances: dict[str, float]  # for each, the chance that giving it solves the whole problem
    given: str = ""  # the little that such a player is told, such as which side it plays


class Difficulty(NamedTuple):
    """NaN where a problem has none."""

    rating: float = math.nan
    plies: float = math.nan  # of its solution


class Likelihood(TypedDict, total=False):
    """What the model's probabilities say about one problem."""

    solution_logprob: float  # nats
    logprob_case: LogprobCase
    legal_move_solves: bool  # whether always playing the likeliest legal move does


class Task(ABC):
    """One way to prompt a model and judge its response. The defaults are for a single turn."""

    vocab_size: int
    pause_tokens: Collection[int]  # after sampling one of these, the environment has a turn
    # A model's card may say otherwise of these.
    has_bos = True  # whether a prompt begins with <bos>
    reads: Prompt = "history"
    new_tokens: Sequence[str] = ()  # that a user's trace format has added

    def __init__(self, vocabulary: Vocabulary | None = None, held_out: Sequence[str] = ()) -> None:
        self.vocabulary = vocabulary  # the model's stored tokenizer, if it has one
        self.held_out = held_out  # combinations of skills that the model must not be shown

    @abstractmethod
    def load(self, folder: Path, split: str) -> list[Problem]:
        """`split` is train, val, test, or sft: the problems to write worked solutions of."""

    @abstractmethod
    def prompt(self, problem: Problem) -> list[int]:
        """The one prompt for a problem: SFT, RL and evaluation all use it."""

    @abstractmethod
    def judge(self, problem: Problem, response: Sequence[int]) -> Outcome: ...

    @abstractmethod
    def demonstrate(self, problems: list[Problem], settings: TracesSettings) -> Iterable[Response]:
        """A worked solution of each problem, for SFT."""

    @abstractmethod
    def baselines(self, problem: Problem) -> dict[str, float]:
        """The chance that simple strategies solve the problem. The first is a report's `chance`."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    def can_read(self, problem: Problem) -> bool:
        """Whether there is a prompt for it. `load` leaves out the others."""
        return True

    def images(self, problem: Problem) -> list[Problem]:
        """The forms in which a problem is trained on, all as hard as each other."""
        return [problem]

    def statements(self, problem: Problem, response: Sequence[int]) -> list[bool]:
        """For each statement of a response's trace that can be checked, whether it is true."""
        return []

    def difficulty(self, problem: Problem) -> Difficulty:
        return Difficulty()

    def answer_tokens(self, problem: Problem) -> int:
        """The length of a right response that does no thinking. Token limits leave room for it."""
        return 1

    def token_limit(self, problem: Problem) -> float:
        """A length by which any response has been judged; infinite if the model may think."""
        return math.inf

    def read(self, response_T: np.ndarray) -> Sequence[int]:
        """A sampled response, in the form that `reply` and `judge` are given."""
        return response_T.tolist()

    def reply(self, problem: Problem, response: Sequence[int]) -> Sequence[int] | None:
        """The environment's turn: tokens to append, or None if the episode is over."""
        return None

    def read_trace(self, problem: Problem, text: str) -> Response:
        """The worked solution that a user's format has written, if the domain takes any."""
        raise NotImplementedError

    def read_pieces(self, problem: Problem, pieces: list[tuple[str, bool]]) -> Response:
        """The same for pieces of text, each with whether it is trained on. It may add tokens."""
        raise NotImplementedError

    def answers(self, problem: Problem) -> Answers | None:
        """For the fixed-answer baseline and `rare_accuracy`. By default, the record's `answer`."""
        answer = problem.record().get("answer")
        return None if answer is None else Answers({str(answer): 1.0})

    def reference(self, problem: Problem) -> Sequence[int] | None:
        """A right response, if there is one to hand. `solution_logprob` is of these tokens."""
        return None

    def labels(self, problem: Problem) -> dict[str, Sequence[str]]:
        """What scores are broken down by: the source, and then any difficulty and themes."""
        return {"source": [problem.source]}

    def skills(self, problem: Problem) -> frozenset[str]:
        """What the problem needs, all at once."""
        return frozenset()

    def cluster(self, problem: Problem) -> str:
        """A name shared by problems that are not independent, such as those of one game."""
        return problem.id
