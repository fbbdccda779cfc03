"""A whole domain in one module: sort four digits, as in `3 1 4 1 = 1 1 3 4`."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chesslm.config.fields import Count, Input, Natural, WriterSettings
from chesslm.data.shards import Corpus, ShardWriter
from chesslm.data.trace_store import prompts_and_responses
from chesslm.store.contract import digest_of, read_result
from chesslm.store.result_fields import CorpusResult, ProblemSetResult
from chesslm.store.writer import Folder
from chesslm.tasks.domain import DataCommand, Domain, Drawing, Finding, TraceFormat
from chesslm.tasks.protocol import Outcome, Response, Task
from chesslm.tasks.settings import TracesSettings
from chesslm.utils import files
from chesslm.utils.seeds import seed_of

TOKENS = ["<bos>", "<eos>", "<unk>", "=", *"0123456789"]
BOS, EOS, EQUALS = 0, 1, 3
LENGTH = 4
EVERY_LIST = ["".join(digits) for digits in itertools.product("0123456789", repeat=LENGTH)]


def encode(text: str) -> list[int]:
    return [TOKENS.index(character) for character in text]


class DigitList(NamedTuple):
    id: str  # the digits themselves
    source: str = "generated"

    @property
    def answer(self) -> str:
        return "".join(sorted(self.id))

    def record(self) -> dict[str, Any]:
        return {"id": self.id, "source": self.source, "answer": self.answer}


def load_lists(folder: Path, split: str) -> list[DigitList]:
    read_result(folder, "lists")
    return [DigitList(digits) for digits in files.read_json(folder / f"{split}.json")]


def held_out_lists(folder: Path) -> set[str]:
    return {each.id for split in ("val", "test") for each in load_lists(folder, split)}


class ListsSettings(WriterSettings):
    count: Count
    seed: Natural


def write_lists(settings: ListsSettings, folder: Folder) -> ProblemSetResult:
    rng = np.random.default_rng(seed_of(settings.seed, "lists"))
    lists, tenth = rng.permutation(EVERY_LIST)[: settings.count].tolist(), settings.count // 10
    splits = {"val": lists[:tenth], "test": lists[tenth : 2 * tenth], "train": lists[2 * tenth :]}
    for split, own in splits.items():
        files.write_json(folder.path / f"{split}.json", own)
    train = len(splits["train"])
    return {
        "train": train,
        "val": tenth,
        "test": tenth,
        "sources": ["generated"],
        "synthetic": True,
    }


class SortsSettings(WriterSettings):
    exclude: Input
    count: Count
    seed: Natural


def write_sorts(settings: SortsSettings, folder: Folder) -> CorpusResult:
    allowed = sorted(set(EVERY_LIST) - held_out_lists(settings.exclude))
    val, others = allowed[::50], [each for i, each in enumerate(allowed) if i % 50]
    train = np.random.default_rng(seed_of(settings.seed, "sorts")).choice(others, settings.count)
    writer = ShardWriter(folder.path, ("train", "val"), len(TOKENS))
    for split, lists in (("train", train), ("val", val)):
        rows = [[BOS, *encode(f"{each}={DigitList(each).answer}"), EOS] for each in lists]
        writer.append(split, np.concatenate(rows), np.array([len(row) for row in rows]))
    writer.finish()
    return {
        "train": settings.count,
        "train_tokens": settings.count * (2 * LENGTH + 3),
        "synthetic": True,
        "excluded": [digest_of(settings.exclude)],
    }


class SortTask(Task):
    vocab_size = len(TOKENS)
    pause_tokens = (EOS,)

    def load(self, folder: Path, split: str) -> list[DigitList]:
        return load_lists(folder, "train" if split == "sft" else split)

    def prompt(self, problem: DigitList) -> list[int]:
        return [BOS, *encode(problem.id), EQUALS]

    def judge(self, problem: DigitList, response: Sequence[int]) -> Outcome:
        if response[-1] != EOS:
            return Outcome("truncated", 0.0)
        is_right = list(response[:-1]) == encode(problem.answer)
        return Outcome("solved", 1.0) if is_right else Outcome("wrong", 0.0)

    def demonstrate(self, problems: list[DigitList], settings: TracesSettings) -> list[Response]:
        return [[(self.reference(each), True)] for each in problems]

    def reference(self, problem: DigitList) -> list[int]:
        return [*encode(problem.answer), EOS]

    def baselines(self, problem: DigitList) -> dict[str, float]:
        return {"copying": float(problem.id == problem.answer)}

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(TOKENS[token] for token in ids)


SORTED = TraceFormat("sorted", SortTask, "Give it four digits and `=`, as in `3141=`.")


class Sorting(Domain):
    name = "sorting"
    problems = DataCommand(
        name="lists",
        section="lists",
        items="lists",
        settings=ListsSettings,
        run=write_lists,
        defaults="# Draw lists of digits to sort.\nout: ???\ncount: 1000\nseed: 0\n",
    )
    corpus = DataCommand(
        name="sorts",
        section="sorts",
        items="sorted lists",
        settings=SortsSettings,
        run=write_sorts,
        defaults="# Write sorted lists.\nout: ???\nexclude: ???\ncount: 20000\nseed: 0\n",
    )
    sources = ("generated",)
    formats = (SORTED,)
    pretrained_format = SORTED
    token_names = TOKENS

    def load_problems(self, folder: Path, split: str) -> list[DigitList]:
        return load_lists(folder, split)

    def draw(self, problem: DigitList) -> Drawing:
        return Drawing(f"Sort {problem.id}: {problem.answer}")

    def find_leaks(
        self, held_out: Path, problems: list[Path], traces: list[Path], corpora: list[Path]
    ) -> Iterator[Finding]:
        guarded = {tuple(encode(digits)) for digits in held_out_lists(held_out)}
        seen = {path: [encode(x.id) for x in load_lists(path, "train")] for path in problems}
        seen |= {path: [row[1:] for row, _ in prompts_and_responses(path)] for path in traces}
        seen |= {path: [row[1:].tolist() for row in Corpus(path, "train")] for path in corpora}
        for path, rows in seen.items():
            leaks = sum(tuple(row[:LENGTH]) in guarded for row in rows)
            yield not leaks, f"{path}: {leaks} of {len(rows):,} training lists are held out"


DOMAIN = Sorting()
