"""The contents of a report on pretraining, SFT or RL folders, finished or not."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chesslm.fit.inputs import prefixes_of
from chesslm.fit.notes import SYNTHETIC
from chesslm.report import analysis_sections
from chesslm.report.contents import Contents, Section
from chesslm.report.figure import Axis, Figure, reference_line, short
from chesslm.report.health import Trouble, metric_figure, trouble_table
from chesslm.report.plots import Palette
from chesslm.report.settings import ReportSettings
from chesslm.report.tabulate import Table
from chesslm.store.contract import kind_of, read_config
from chesslm.store.progress import STAGES, stored_card
from chesslm.tasks import domains
from chesslm.tasks.saved_rollouts import SavedGroup, SavedRollouts
from chesslm.train.history import METRICS_OF, VAL_ACCURACY, Metric, RunHistory, smoothed
from chesslm.utils.errors import UserError

_MOST_POINTS = 200
_MOST_RUNS_WITH_ROLLOUTS, _MOST_ROLLOUTS = 4, 8  # a board takes 40 kB
_FIT_KEYS = ("arm", "reference_flops", "margin", "predictions")


class RunSummary(NamedTuple):
    """All that the page needs of a run, so that only one log is held at a time."""

    folder: Path
    kind: str
    progress: str
    step: int
    status: str
    purpose: str
    facts: dict[str, str]
    trouble: dict[str, str]
    is_synthetic: bool
    curves: dict[Metric, np.ndarray]
    chance: float | None


class RolloutsAtStep(NamedTuple):
    run: str
    step: int
    groups: list[SavedGroup]


def contents(settings: ReportSettings) -> Contents:
    _refuse_what_needs_a_fit(settings)
    runs = {name: _summarise(RunHistory(path)) for name, path in _named(settings.input).items()}
    troubles = [Trouble(name, *each) for name, run in runs.items() for each in run.trouble.items()]
    palette = Palette(dict.fromkeys(runs, 0), {trouble.run for trouble in troubles})
    conditions = {
        SYNTHETIC: any(run.is_synthetic for run in runs.values()),
        "runs in trouble": bool(troubles),
        "unfinished": any(run.progress != "finished" for run in runs.values()),
    }
    labels = [label for label, applies in conditions.items() if applies]
    analyses = analysis_sections.sections([], settings.analyses)
    sections = [
        Section("Overview", "", [trouble_table(troubles)] if troubles else []),
        Section("Curves", "", _curves(runs, palette)),
        *(Section(title, "", items) for title, items in analyses.items()),
        Section("Settings", "", [_settings_table(runs)]),
    ]
    kept = ("kind", "progress", "step", "status", "trouble")
    stored = [{"run": name} | {k: getattr(run, k) for k in kept} for name, run in runs.items()]
    return Contents(
        template="run.html",
        name=", ".join(runs) if len(runs) < 4 else f"{len(runs)} runs",
        labels=labels,
        runs=list(runs) if len(runs) > 1 else [],
        sections=[section for section in sections if section.items],
        values={"summaries": runs, "saved": list(_rollouts(runs)), "most": _MOST_ROLLOUTS},
        result={"labels": labels, "runs": stored},
    )


def _refuse_what_needs_a_fit(settings: ReportSettings) -> None:
    if others := [path for path in settings.input if kind_of(path) not in STAGES]:
        raise UserError(
            f"{others[0]} is not a pretrain, sft or rl folder, so it needs a report of its own."
        )
    if given := [key for key in _FIT_KEYS if getattr(settings, key)]:
        raise UserError(f"{given[0]}= is for the fit of a study. Single runs are not fitted.")


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each by as much of its path as sets it apart from the others."""
    prefixes_of(folders)  # refuses a folder that is named twice
    root = os.path.commonpath([folder.resolve().parent for folder in folders])
    return {folder.resolve().relative_to(root).as_posix(): folder for folder in folders}


def _summarise(run: RunHistory) -> RunSummary:
    x = "tokens" if run.kind == "pretrain" else "step"
    return RunSummary(
        folder=run.folder,
        kind=run.kind,
        progress=run.progress,
        step=run.step,
        status=run.status(),
        purpose=_purpose(run),
        facts=dict(_facts(run)),
        trouble=run.trouble,
        is_synthetic=run.is_synthetic(),
        curves={
            each: smoothed(run.lines, x, each.key, _MOST_POINTS) for each in METRICS_OF[run.kind]
        },
        chance=next((line["val/chance"] for line in run.lines if "val/chance" in line), None),
    )


def _purpose(run: RunHistory) -> str:
    card = stored_card(run.folder)
    domain = domains.get(card["domain"]) if card else None
    data = domain.pretraining_words if domain else "its data"
    task = domain.task_words if domain else "solve puzzles"
    return {
        "pretrain": f"The model learns to predict {data}, one token at a time.",
        "sft": f"The model copies worked solutions, to learn to {task}.",
        "rl": f"The model is rewarded for its attempts to {task}.",
    }[run.kind]


def _facts(run: RunHistory) -> Iterator[tuple[str, str]]:
    if card := stored_card(run.folder):
        yield "Model", f"{short(card['pretraining']['params'])} params"
        if run.kind != "pretrain" and (loss := card["pretraining"].get("val_loss")):
            yield "Pretraining loss", f"{loss:.3f}"
    for metric in METRICS_OF[run.kind]:
        values = [line[metric.key] for line in run.lines if metric.key in line]
        if values and metric.key in (VAL_ACCURACY.key, "loss", "val_loss"):
            ends = values[:1] + values[1:][-1:]
            title = metric.title + ", first to latest" * (len(ends) > 1)
            yield (
                title,
                " → ".join(format(end, ".1%" if metric.is_share else ".3f") for end in ends),
            )


def _curves(runs: Mapping[str, RunSummary], palette: Palette) -> Iterator[Figure]:
    for kind, stage in STAGES.items():
        own = {name: run for name, run in runs.items() if run.kind == kind}
        x = "Pretraining tokens" if kind == "pretrain" else f"{stage} step"
        for metric in METRICS_OF[kind]:
            curves = {name: run.curves[metric] for name, run in own.items()}
            if not (most := max(map(len, curves.values()), default=0)):
                continue
            name = f"{kind}-{metric.key}".replace("/pass@1", "-accuracy")
            figure = metric_figure(name, metric, x, curves, palette)
            if most == _MOST_POINTS:
                caption = f"{figure.caption} Averaged over windows of steps."
                figure = dataclasses.replace(figure, caption=caption)
            yield _beside_chance(figure, [*own.values()]) if metric == VAL_ACCURACY else figure


def _beside_chance(figure: Figure, runs: Sequence[RunSummary]) -> Figure:
    series = [dataclasses.replace(s, style="joined") if s.has_line else s for s in figure.series]
    chances = {run.chance for run in runs} - {None}
    if len(chances) == 1 and (chance := chances.pop()):
        steps = [step for each in series for step in each.x]
        series.append(reference_line([min(steps), max(steps)], [chance, chance], "chance"))
    y = Axis("Accuracy (pass@1)", "percent", includes=[0])
    return dataclasses.replace(figure, series=series, y=y)


def _settings_table(runs: Mapping[str, RunSummary]) -> Table:
    configs = [read_config(run.folder) for run in runs.values()]
    keys = dict.fromkeys(key for config in configs for key in config)
    rows = [[key, *(config.get(key) for config in configs)] for key in sorted(keys)]
    if len(runs) == 1:
        columns = {"Key": "text", "Value": "prose"}
        return Table("settings", "Every key", "As in its config.yaml.", columns, rows, True)
    rows = [row for row in rows if len(set(map(str, row[1:]))) > 1 and row[0] != "out"]
    columns = {"Run": "text"} | {str(row[0]): "text" for row in rows}
    by_run = [[name, *(row[i] for row in rows)] for i, name in enumerate(runs, 1)]
    caption = "The keys that are not the same in every run."
    return Table("settings", "Where the runs differ", caption, columns, by_run, True)


def _rollouts(runs: Mapping[str, RunSummary]) -> Iterator[RolloutsAtStep]:
    """One run's latest, middle and first saved steps; of several runs, the latest of each."""
    own = [(name, run) for name, run in runs.items() if run.kind == "rl"]
    for name, run in own[:_MOST_RUNS_WITH_ROLLOUTS]:
        saved = SavedRollouts(run.folder)
        places = (-1, len(saved.steps) // 2, 0) if len(own) == 1 else (-1,)
        steps = list(dict.fromkeys(saved.steps[place] for place in places if saved.steps))
        groups = saved.groups(steps)
        for step in steps:
            yield RolloutsAtStep(name, step, [group for group in groups if group.step == step])
