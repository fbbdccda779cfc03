"""`chesslm analyze`: the models and puzzles that an analysis works on, and the choice of one."""

import functools
import pkgutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.measure.evaluate import choose_problems
from chesslm.measure.settings import ANALYSES, AnalyzeSettings
from chesslm.model.batch import Tokens
from chesslm.model.runtime import Runtime
from chesslm.model.store import load_model, read_card
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Folder, Result, kind_of, read_result
from chesslm.runs.plugins import user_function
from chesslm.runs.seeds import seed_of
from chesslm.runs.tracking import Tracker
from chesslm.tasks.episodes import (
    Attempts,
    Sampling,
    attempt,
    in_chunks,
    task_of,
    warn_if_contaminated,
)


class Subject:
    """A model, with the puzzles that it is analysed on. All subjects have the same, in order."""

    def __init__(self, settings: AnalyzeSettings, folder: Path, step: int | None = None) -> None:
        self.settings, self.folder, self.name = settings, folder, folder.resolve().name
        self.runtime = Runtime(settings)
        self.model, self.card = load_model(folder, self.runtime, step)
        self.task: Any = task_of(self.card)
        problems = choose_problems(self.task, settings.puzzles, settings.split, settings.limit)
        self.problems = [p for p in problems if settings.source in (None, p.source)]
        if not self.problems:
            known = ", ".join(sorted({p.source for p in problems}))
            raise UserError(f"source={settings.source}, but these puzzles come from {known}.")
        self.clusters: list[str] = [self.task.cluster(problem) for problem in self.problems]

    @functools.cached_property
    def attempts(self) -> list[Attempts]:
        return self.attempt("attempts")

    def attempt(
        self, purpose: str, starts: Sequence[Sequence[Tokens]] | None = None
    ) -> list[Attempts]:
        """New rollouts of each puzzle. One `purpose` gives every model the same random numbers."""
        settings, groups = self.settings, []
        forced = max(len(start) for row in starts or [[()]] for start in row)  # takes no room
        sampling = Sampling(
            settings.samples, settings.temperature, settings.max_new_tokens + forced
        )
        for chunk in in_chunks(range(len(self.problems)), purpose):
            problems = [self.problems[i] for i in chunk]
            seeds = [seed_of(settings.seed, purpose, problem.id) for problem in problems]
            begin = [starts[i] for i in chunk] if starts else None
            groups += attempt(self.model, self.runtime, self.task, problems, sampling, seeds, begin)
        return groups

    def before_rl(self) -> "Subject | None":
        """The model that this one's RL began with, if it had any."""
        return Subject(self.settings, self.folder, 0) if kind_of(self.folder) == "rl" else None


def analyze(settings: AnalyzeSettings, folder: Folder) -> Result:
    name = settings.analysis
    if name in ANALYSES:
        analysis = pkgutil.resolve_name(f"chesslm.measure.{ANALYSES[name]}")
        if read_card(settings.init)["vocabulary"]:
            raise UserError(f"analysis={name} is for chess, and {settings.init} is a text model.")
    else:
        analysis = user_function("analysis", name)
    subject = Subject(settings, settings.init)
    figures = analysis(subject)
    folder.rewind_logs({})
    headline = {key: value for key, value in figures.items() if isinstance(value, float)}
    folder.log(headline)
    with Tracker("analyze", settings) as tracker:
        tracker.log(headline)
    return figures | {
        "analysis": name,
        "model": subject.name,
        "pretraining": subject.card["pretraining"],
        "split": settings.split,
        "samples": settings.samples,
        "sources": Counter(problem.source for problem in subject.problems),
        "synthetic": subject.card["synthetic"] or read_result(settings.puzzles)["synthetic"],
        "may_be_contaminated": warn_if_contaminated(subject.card, settings.puzzles),
    }


def earlier(subject: Subject) -> Subject | None:
    """What `init` is set against: `before=`, or else its own start of RL."""
    before = subject.settings.before
    return Subject(subject.settings, before) if before else subject.before_rl()


def others(subject: Subject) -> list[Subject]:
    """The models of `compare=`, under names that tell all apart."""
    found = [Subject(subject.settings, folder) for folder in subject.settings.compare]
    names = Counter(each.name for each in (subject, *found))
    for number, each in enumerate(found, 1):
        each.name += f" ({number})" if names[each.name] > 1 else ""
    return found


def solved(groups: Sequence[Attempts]) -> np.ndarray:
    """Whether each rollout solved its puzzle: (puzzles, rollouts)."""
    return np.array([[each.stop == "solved" for each in group.outcomes] for group in groups])


def difficulty(subject: Subject, problem: Any) -> str:
    """A puzzle's rating bin or, if it has no rating, its length."""
    bins = subject.task.labels(problem)["rating_bin"]
    return bins[0] if bins else f"{len(problem.solution) // 2 + 1}-move"
