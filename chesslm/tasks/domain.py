"""What a domain, such as chess or math, gives the core. docs/extending.md adds one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from chesslm.config.command import Command
from chesslm.config.fields import Keys, Prompt
from chesslm.data.shards import Corpus
from chesslm.data.vocabulary import Vocabulary
from chesslm.model.card import ModelCard
from chesslm.store.migrate import RETIRED_FORMATS
from chesslm.tasks.protocol import Likelihood, Problem, Response, Stop, Task
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.errors import UserError

# What a trace format needs as `traces init=`. A study supplies it.
Init = Literal["proposer", "own_model", "tokenizer"]
Finding = tuple[bool, str]  # whether one of `verify`'s checks passed, and what it saw
Histograms = dict[str, Counter]  # by title
_REASONS: dict[Stop, str] = {
    "solved": "The answer is right.",
    "wrong": "The answer is not the right one.",
    "illegal": "The answer breaks the rules.",
    "malformed": "No answer can be read from it.",
    "truncated": "It ran out of tokens before it had finished.",
}


@dataclass(frozen=True, kw_only=True)
class DataCommand(Command):
    """A command that makes a domain's pretraining data, or its problems."""

    section: str  # a study takes its keys under this name
    items: str  # what `show` calls the folder's contents


@dataclass(frozen=True)
class TraceFormat:
    """One way to answer. A model that is tuned on it has its name as its `style`."""

    name: str
    task: Callable[..., Task]
    usage: str  # for an exported model's card: how to prompt it, and what it writes
    init: Init | None = None
    # For `traces input=`: from that path, the problems' folder and the prompt, to
    # problems and their traces.
    read: Callable[[Path, Path, Prompt], Iterable[tuple[Problem, Response]]] | None = None


class Analysis(NamedTuple):
    """A built-in choice of `analyze analysis=`."""

    run: Callable[..., dict[str, Any]]  # from a `Subject` to its figures
    section: str  # of the report
    show: Callable[..., Iterable[Any]]  # from its results to that section's figures and tables
    takes_before: bool = True
    takes_compare: bool = False


class Drawing(NamedTuple):
    """A problem and its solution, as the report shows it."""

    text: str
    svg: str | None = None
    alt: str = ""  # the picture, for a reader who cannot see it
    legend: str = ""  # what the picture's marks mean
    in_text: str = ""  # the picture, for a terminal


class Explanation(NamedTuple):
    """A response, taken apart for a reader."""

    thinking: str
    answer: str  # empty if it gave none
    reason: str  # why it was judged as it was
    drawing: Drawing | None = None  # of the answer


class Workload(NamedTuple):
    """Rough sizes, for a dry run's estimate of cost."""

    prompt_tokens: int
    response_tokens: int
    examples: int


class Recognised(NamedTuple):
    """What a domain makes of the tokens of a model that is being imported."""

    style: str
    vocabulary: Vocabulary | None = None


class Domain(ABC):
    """Every command imports every domain: import what is slow inside the method that needs it."""

    name: str  # `study task=` chooses it
    corpus: DataCommand  # writes token shards, and a `CorpusResult`
    problems: DataCommand  # writes train, val and test problems, and a `ProblemSetResult`
    sources: Sequence[str]  # every `source` that a problem can have; each is scored apart
    formats: Sequence[TraceFormat]  # the choices of `traces format=`
    pretrained_format: TraceFormat  # how a model answers before any tuning
    users_format: TraceFormat | None = None  # what a `format=module:function` writes, if it may
    users_token_format: TraceFormat | None = None  # the same, for one that returns pieces
    # The prompts that it has, each with a line for an exported model's card.
    prompt_usage: Mapping[str, str] = {"history": ""}
    # The name of each token, from <bos>, <eos> and <unk> on, if they are a fixed list.
    token_names: Sequence[str] = ()
    # Whether the corpus command cuts documents to a context, which pretraining must then match.
    corpus_is_cut_to_context = False
    other_commands: Sequence[Command] = ()
    # Subclasses of the core's own, for a domain that needs more than those do.
    data_nodes: Callable[..., Any] | None = None  # `DataNodes`: a study's data commands
    loaded_model: Callable[..., Any] | None = None  # `LoadedModel`: what `load_model` gives
    # In place of `reference_likelihoods`, if all of a problem's right responses can be listed.
    likelihoods: Callable[..., list[Likelihood]] | None = None
    analyses: Mapping[str, Analysis] = {}
    label_names: Mapping[str, str] = {}  # the report's words for a task's labels and their values
    # For a report's first lines: what models read in pretraining, and what they must then do.
    pretraining_words = "data"
    task_words = "solve puzzles"

    @abstractmethod
    def load_problems(self, folder: Path, split: str) -> Iterable[Problem]: ...

    @abstractmethod
    def draw(self, problem: Problem) -> Drawing: ...

    @abstractmethod
    def find_leaks(
        self, held_out: Path, problems: list[Path], traces: list[Path], corpora: list[Path]
    ) -> Iterable[Finding]:
        """For `verify`: do these folders' training data hold a val or test problem of the first?"""

    def explain(
        self, problem: Problem | None, response: str, stop: Stop, style: str | None
    ) -> Explanation:
        """A stored response, for the report and `show`. The problem or style may be unknown."""
        return Explanation("", response, _REASONS[stop])

    def problem_in(self, prompt: str, stored: Problem | None = None) -> Problem | None:
        """The problem as a prompt shows it: an image of the stored one, or enough to draw it."""
        return stored

    def workload(self, traces: TracesSettings, problem_keys: Keys, prompt: Prompt) -> Workload:
        """A guess, for a dry run."""
        return Workload(200, 100, traces.examples or 10_000)

    def documents(self, corpus: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
        """The pretraining data, as `show` prints it."""
        for split in splits:
            for row in Corpus(corpus, split):
                yield {"split": split, "text": " ".join(self.token_names[t] for t in row)}

    def histograms(self, folder: Path, splits: Sequence[str]) -> Histograms:
        """For `show summary=true`, of either kind of data."""
        return {}

    def count_units(self, corpus: Path, rows: Sequence[np.ndarray]) -> tuple[str, int]:
        """A unit of loss that no tokenizer changes, and how many of them the rows hold."""
        return "sequence", len(rows)

    def export_tokenizer(self, card: ModelCard) -> Any:
        """The model's tokenizer, for transformers. Only a domain without `token_names` has one."""
        raise NotImplementedError

    def recognise(self, folder: Path, model: Any) -> Recognised | None:
        """Whether a transformers model that chesslm did not export is one of this domain's."""
        return None

    def encode(self, text: str, vocabulary: Vocabulary | None) -> list[int]:
        """A text as the start of a document, for a loaded model. By default: tokens' names."""
        if unknown := [word for word in text.split() if word not in self.token_names]:
            raise ValueError(f"{unknown[0]!r} is not a token. Put a space between tokens.")
        return [0, *map(self.token_names.index, text.split())]

    @property
    def styles(self) -> dict[str, TraceFormat]:
        formats = (self.pretrained_format, *self.formats, self.users_token_format)
        return {each.name: each for each in formats if each}

    def with_format(self, keys: Keys, prompt: Prompt) -> Keys:
        """The keys of `traces`, with the usual format if they name none."""
        return keys | {"format": keys["format"] or self.formats[0].name}

    def trace_format(self, name: str) -> TraceFormat:
        """What `traces format=` names."""
        if ":" in name and self.users_format:
            return self.users_format
        known = {each.name: each for each in self.formats}
        if name not in known:
            choices = [each for each in known if each not in RETIRED_FORMATS]
            choices += ["or module:function"] if self.users_format else []
            raise UserError(f"format={name}: for {self.name}, choose from {', '.join(choices)}.")
        return known[name]
