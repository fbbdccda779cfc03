"""Math: pretraining on text, and RL on problems. This file is all that the core knows of it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chesslm.config.fields import Keys, Prompt
from chesslm.data.vocabulary import Vocabulary
from chesslm.domains.math.settings import TEST_TABLES, ProblemsSettings, TextSettings
from chesslm.domains.math.tokenizer import Tokenizer, stored_documents, tokenizer_of
from chesslm.store.contract import kind_of
from chesslm.tasks.domain import (
    DataCommand,
    Domain,
    Drawing,
    Explanation,
    Histograms,
    TraceFormat,
    Workload,
)
from chesslm.tasks.protocol import Stop
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.lazy import lazy

if TYPE_CHECKING:
    from chesslm.domains.math.problems import MathProblem
    from chesslm.model.card import ModelCard as ModelCard

_TEXT = TraceFormat(
    "text",
    lazy(f"{__name__}.task:MathTask"),
    "Give it a question through `tokenizer.apply_chat_template`.",
    init="tokenizer",
)


def _defaults(command: str) -> str:
    return (resources.files(__name__) / f"{command}.yaml").read_text(encoding="utf-8")


class Math(Domain):
    name = "math"
    corpus = DataCommand(
        name="text",
        section="text",
        items="documents",
        settings=TextSettings,
        run=lazy(f"{__name__}.text:prepare_text"),
        defaults=_defaults("text"),
    )
    problems = DataCommand(
        name="problems",
        section="problems",
        items="problems",
        settings=ProblemsSettings,
        run=lazy(f"{__name__}.problems:prepare_problems"),
        defaults=_defaults("problems"),
    )
    sources = ("generated", "table", *TEST_TABLES)
    formats = (_TEXT,)
    pretrained_format = users_format = _TEXT
    corpus_is_cut_to_context = True
    data_nodes = staticmethod(lazy(f"{__name__}.math_nodes:MathNodes"))
    load_problems = staticmethod(lazy(f"{__name__}.problems:load_problems"))
    find_leaks = staticmethod(lazy(f"{__name__}.contamination:find_overlaps"))
    export_tokenizer = staticmethod(lazy(f"{__name__}.hub_tokenizers:tokenizer_of_card"))
    recognise = staticmethod(lazy(f"{__name__}.hub_tokenizers:recognise"))
    pretraining_words = "text"
    task_words = "solve math problems, here called puzzles"

    def draw(self, problem: "MathProblem") -> Drawing:
        return Drawing(f"{problem.question} Answer: {problem.answer}")

    def explain(
        self, problem: "MathProblem | None", response: str, stop: Stop, style: str | None
    ) -> Explanation:
        from chesslm.domains.math.answers import final_answer

        # The judge saw no end token, and a response that was cut off has no final answer.
        text = re.sub(r"<[^<>\s]+>$", "", response)
        answer = None if stop == "truncated" else final_answer(text)
        reason = super().explain(problem, response, stop, style).reason
        if stop == "malformed":
            reason = "It has no boxed answer, no answer after ####, and no last number to take."
        elif stop == "wrong" and problem:
            reason = f"The right answer is {problem.answer}."
        return Explanation(response, answer or "", reason)

    def workload(self, traces: TracesSettings, problem_keys: Keys, prompt: Prompt) -> Workload:
        lengths = (20, 10) if not problem_keys["input"] else (200, 700)  # generated, or real
        return Workload(*lengths, traces.examples or problem_keys["problems"])

    def documents(self, corpus: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
        for split in splits:
            yield from ({"split": split, "text": text} for text in stored_documents(corpus, split))

    def histograms(self, folder: Path, splits: Sequence[str]) -> Histograms:
        if kind_of(folder) == "text":
            return {}
        problems = [each for split in splits for each in self.load_problems(folder, split)]
        return {
            "Source": Counter(each.source for each in problems),
            "Level": Counter(each.level for each in problems if each.level),
        }

    def count_units(self, corpus: Path, rows: Sequence[np.ndarray]) -> tuple[str, int]:
        texts = tokenizer_of(corpus).decode_all([row.tolist() for row in rows])
        return "byte", sum(len(text.encode()) for text in texts)

    def encode(self, text: str, vocabulary: Vocabulary | None) -> list[int]:
        assert vocabulary is not None
        return Tokenizer(vocabulary).documents([text])[0][:-1]


DOMAIN = Math()
