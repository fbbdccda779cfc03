"""`chesslm problems`: math problems with a checkable answer, split and kept apart by n-grams."""

import dataclasses
import hashlib
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from chesslm.data import tables
from chesslm.data.tables import split_file
from chesslm.domains.math.answers import marked_answer
from chesslm.domains.math.arithmetic import word_problems
from chesslm.domains.math.ngrams import Ngrams
from chesslm.domains.math.settings import ProblemsSettings
from chesslm.store.contract import Result, read_result
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.seeds import seed_of

# Most guarded first: a problem is dropped if it overlaps one of an earlier, held-out split.
SPLITS = ("test", "val", "train", "sft")
_QUESTION, _SUBJECT = "question|problem", "type|subject"


@dataclass(frozen=True, slots=True)
class MathProblem:
    id: str
    source: str
    question: str
    solution: str  # worked, and perhaps empty
    answer: str
    level: str
    skills: str  # separated by commas

    def record(self) -> dict[str, Any]:
        """As `chesslm show` prints it, and users' functions get it."""
        return dataclasses.asdict(self)


def load_problems(path: Path, split: str) -> list[MathProblem]:
    read_result(path, "problems")
    return [MathProblem(**row) for row in tables.read_parquet(split_file(path, split)).to_pylist()]


def held_out_ngrams(path: Path, splits: tuple[str, ...] = ("val", "test")) -> Ngrams:
    questions = [problem.question for split in splits for problem in load_problems(path, split)]
    return Ngrams(questions, read_result(path)["ngram"])


def prepare_problems(settings: ProblemsSettings, folder: Folder) -> Result:
    found: dict[str, list[MathProblem]] = {split: [] for split in SPLITS}
    for split, problem in _read(settings):
        found[split].append(problem)
    skipped, kept = Counter[str](), dict[str, list[MathProblem]]()
    for split, problems in found.items():
        questions = [p.question for held in ("test", "val") for p in kept.get(held, [])]
        kept[split] = _sift(split, problems, Ngrams(questions, settings.ngram), skipped)
    if not any(kept.values()):
        raise UserError("No problem has an answer: give an answer column, #### or \\boxed{}.")
    names = [field.name for field in dataclasses.fields(MathProblem)]
    for split, problems in kept.items():
        columns = {n: pa.array([getattr(p, n) for p in problems], pa.string()) for n in names}
        with files.atomic(split_file(folder.path, split)) as partial:
            pq.write_table(pa.table(columns), partial, compression="zstd")
    answers = Counter(problem.answer for problem in kept["train"])
    return {split: len(problems) for split, problems in kept.items()} | {
        "sources": Counter(p.source for split in SPLITS[:3] for p in kept[split]),
        "skipped": skipped,
        "ngram": settings.ngram,
        "commonest_answer": max(answers, key=answers.__getitem__, default=None),
        "synthetic": bool(settings.source),
    }


def _sift(
    split: str, problems: list[MathProblem], held_out: Ngrams, skipped: Counter[str]
) -> list[MathProblem]:
    kept: dict[str, MathProblem] = {}
    for problem in problems:
        twin = kept.get(problem.id)
        if not (problem.solution if split == "sft" else problem.answer):
            skipped["no_answer"] += 1
        elif twin and problem.source not in (twin.source, "table"):  # one test set would be short
            sources = f"{twin.source} and {problem.source}"
            raise UserError(f"{sources} share problems. Score each from a folder of its own.")
        elif twin:
            skipped["duplicate"] += 1
        elif held_out.found_in(f"{problem.question} {problem.solution}"):
            skipped["overlaps_held_out"] += 1
        else:
            kept[problem.id] = problem
    return list(kept.values())


def _read(settings: ProblemsSettings) -> Iterator[tuple[str, MathProblem]]:
    sources = settings.sources()
    for source, path in zip(
        sources[len(sources) - len(settings.test) :], settings.test, strict=True
    ):
        yield from (("test", problem) for problem in _table(path, source))
    for path in settings.worked:
        yield from (("sft", problem) for problem in _table(path, "table"))
    for problem in itertools.chain(*(_table(path, "table") for path in settings.input)):
        place = seed_of("problem split", problem.id)[0] / 2**32 - settings.test_share
        yield "test" if place < 0 else "val" if place < settings.val_share else "train", problem
    if settings.source:
        shares = {"val": settings.val_share, "test": settings.test_share}
        left = {split: round(share * settings.problems) for split, share in shares.items()}
        left["train"] = settings.problems - sum(left.values())
        for each in word_problems("problems", settings.seed, settings.step_shares):
            if left[each.split] > 0:
                left[each.split] -= 1
                solution = f"Well, {', then '.join(each.working)}.\n#### {each.answer}"
                facts = str(each.answer), f"{len(each.working)} steps", ",".join(each.skills)
                yield each.split, _problem("generated", each.question, solution, *facts)
            elif max(left.values()) <= 0:
                return


def _table(path: Path, source: str) -> Iterator[MathProblem]:
    """GSM8K's `answer` is a worked solution; MATH's, where there is one, is only its result."""
    for row in tables.read_table(path, [_QUESTION], ["answer", "solution", "level", _SUBJECT]):
        cells = row.cells
        if "answer" not in cells and "solution" not in cells:
            raise UserError(f"{row.where} has no column answer or solution.")
        if not cells[_QUESTION]:
            raise UserError(f"{row.where} has no question.")
        solution, answer = cells.get("solution", ""), cells.get("answer", "")
        answer = answer.replace("−", "-")
        if row.decimal_comma and re.fullmatch(r"-?\d[\d.,\s]*", answer):
            answer = f"{row.number('answer'):.15g}"
        if "####" in answer:
            solution, answer = solution or answer, marked_answer(answer) or ""
        facts = answer or marked_answer(solution) or "", cells.get("level", "")
        skills = cells.get(_SUBJECT, "").lower().replace(" ", "_").replace(",", "")
        yield _problem(source, cells[_QUESTION], solution, *facts, skills)


def _problem(source: str, question: str, solution: str, *facts: str) -> MathProblem:
    question, solution = (
        unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ")
        for text in (question, solution)
    )
    name = hashlib.sha256(" ".join(question.split()).encode()).hexdigest()[:16]
    return MathProblem(name, source, question, solution, *facts)
