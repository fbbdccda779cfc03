"""`chesslm analyze`: the models and puzzles that an analysis works on, and the choice of one."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.eval.intervals import Figures, mean
from chesslm.eval.settings import AnalyzeSettings
from chesslm.model.batch import Tokens
from chesslm.model.card import read_card
from chesslm.model.runtime import Runtime
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import Result, checkpoint_path, kind_of, run_of_checkpoint
from chesslm.store.writer import Folder
from chesslm.tasks import domains
from chesslm.tasks.policy import Policy, RolloutGroup, Sampling, token_limit
from chesslm.utils import plugins
from chesslm.utils.errors import UserError


class Subject(Policy):
    """A model, with the puzzles that it is analysed on. All subjects have the same, in order."""

    task: Any  # a domain's analyses use what only its own tasks have

    def __init__(self, settings: AnalyzeSettings, folder: Path, step: int | None = None) -> None:
        runtime = Runtime(settings)
        super().__init__(*load_model(folder, runtime, step), runtime)
        self.domain = domains.get(self.card.domain)
        if ":" not in settings.analysis and settings.analysis not in self.domain.analyses:
            raise UserError(
                f"analysis={settings.analysis} is not for a {self.domain.name} model like {folder}."
            )
        self.settings, self.folder, self.name = settings, folder, folder.resolve().name
        compared = [settings.init, *settings.compare, *filter(None, [settings.before])]
        cards = list(map(read_card, compared))
        if len({card.prompt for card in cards}) > 1:  # they would not all read the same puzzles
            raise UserError("before= and compare= must have the same prompt as init=.")
        self.problems = self.load_problems(
            settings.puzzles, settings.split, settings.limit, settings.source
        )
        self.length = token_limit(cards, self.problems, settings.max_new_tokens)
        self.clusters: list[str] = [self.task.cluster(problem) for problem in self.problems]

    @property
    def has_rl(self) -> bool:
        return bool(self.card.rl and self.card.rl.step)

    @functools.cached_property
    def attempts(self) -> list[RolloutGroup]:
        return self.attempt_again("attempts")

    def attempt_again(
        self, purpose: str, starts: Sequence[Sequence[Tokens]] | None = None
    ) -> list[RolloutGroup]:
        settings = self.settings
        forced = max(len(start) for row in starts or [[()]] for start in row)  # takes no room
        sampling = Sampling(settings.samples, settings.temperature, self.length + forced)
        return list(self.attempt_all(self.problems, sampling, settings.seed, purpose, starts))

    def before_rl(self) -> "Subject | None":
        """The model that this one's RL began with, if it had any."""
        if run := run_of_checkpoint(self.folder):
            return Subject(self.settings, checkpoint_path(run, 0))
        return Subject(self.settings, self.folder, 0) if kind_of(self.folder) == "rl" else None

    def earlier(self) -> "Subject | None":
        """What `init` is set against: `before=`, or else its own start of RL."""
        before = self.settings.before
        return Subject(self.settings, before) if before else self.before_rl()

    def compared(self) -> list["Subject"]:
        """The models of `compare=`, under names that tell all apart."""
        found = [Subject(self.settings, folder) for folder in self.settings.compare]
        names = Counter(each.name for each in (self, *found))
        for number, each in enumerate(found, 1):
            each.name += f" ({number})" if names[each.name] > 1 else ""
        return found


def analyze(settings: AnalyzeSettings, folder: Folder) -> Result:
    domains.check_analysis(settings)
    name, subject = settings.analysis, Subject(settings, settings.init)
    if name in subject.domain.analyses:
        figures = subject.domain.analyses[name].run(subject)
    else:
        figures = _users_measure(plugins.choose("analysis", name), subject)
    with folder.metrics() as record:
        record({key: value for key, value in figures.items() if isinstance(value, float)})
    return figures | {
        "analysis": name,
        "model": subject.name,
        "has_rl": subject.has_rl,
        "pretraining": subject.card.pretraining.to_json(),
        "split": settings.split,
        "samples": settings.samples,
        "max_new_tokens": subject.length,
        "sources": Counter(problem.source for problem in subject.problems),
        **subject.caveats(settings.puzzles),
    }


def solved(groups: Sequence[RolloutGroup]) -> np.ndarray:
    """Whether each rollout solved its puzzle: (puzzles, rollouts)."""
    return np.array([[each.stop == "solved" for each in group.outcomes] for group in groups])


def puzzle_means(measured: Sequence[Sequence[dict[str, Any]]]) -> dict[str, np.ndarray]:
    """From each rollout's named numbers to each puzzle's means; NaN where it has only None."""

    def average(rollouts: Sequence[dict[str, Any]], name: str) -> float:
        values = [each[name] for each in rollouts if each.get(name) is not None]
        return float(np.mean(values)) if values else np.nan

    names = dict.fromkeys(name for rollouts in measured for each in rollouts for name in each)
    return {name: np.array([average(rollouts, name) for rollouts in measured]) for name in names}


def with_change(tables: dict[str, dict[str, np.ndarray]]) -> dict[str, dict[str, np.ndarray]]:
    """Puzzles' means `before` and `after`, with their paired difference."""
    if "before" not in tables:
        return tables
    before, after = tables["before"], tables["after"]
    return tables | {"change": {key: after[key] - before[key] for key in after if key in before}}


def _is_numbers(measured: Any) -> bool:
    return isinstance(measured, dict) and all(
        value is None or (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf")
        for value in measured.values()
    )


def _users_measure(measure: Callable, subject: Subject) -> Figures:
    def table(model: Subject) -> dict[str, np.ndarray]:
        episodes = (group.episodes(model.task) for group in model.attempts)
        measured = [list(map(measure, group)) for group in episodes]
        for each in (each for group in measured for each in group if not _is_numbers(each)):
            raise UserError(
                f"analysis={subject.settings.analysis} must return a dict of numbers, "
                f"but returned {plugins.described(each)}."
            )
        return puzzle_means(measured)

    models = {"before": subject.earlier(), "after": subject}
    tables = with_change({stage: table(model) for stage, model in models.items() if model})
    figures: Figures = {stage: {} for stage in tables}
    for stage, columns in tables.items():
        for name, values in columns.items():
            figures[stage] |= mean(name, subject.clusters, values)
    return figures
