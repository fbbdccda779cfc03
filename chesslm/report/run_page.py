"""The contents of a report on pretraining, SFT or RL folders, finished or not."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chesslm.fit.notes import IN_TROUBLE, SYNTHETIC, origin_of
from chesslm.report import analysis_sections, comparing
from chesslm.report.contents import Contents, Section
from chesslm.report.figure import Axis, Figure, short
from chesslm.report.health import Trouble, metric_figure, trouble_table
from chesslm.report.plots import Palette, baseline_line
from chesslm.report.settings import ReportSettings
from chesslm.report.tabulate import Table
from chesslm.store.contract import kind_of, read_config
from chesslm.store.progress import STAGES, stored_card
from chesslm.tasks import baselines, domains
from chesslm.tasks.saved_rollouts import SavedGroup, SavedRollouts
from chesslm.train.history import VAL_ACCURACY, Metric, RunHistory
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
    is_synthetic: bool | None
    curves: dict[Metric, np.ndarray]
    first_validation: dict[str, Any]


class RolloutsAtStep(NamedTuple):
    run: str
    step: int
    groups: list[SavedGroup]


def contents(settings: ReportSettings) -> Contents:
    _refuse_what_needs_a_fit(settings)
    folders = comparing.by_path(settings.input)
    differences = comparing.differences(folders)
    names = comparing.names(differences)
    runs = {names[name]: _summarise(RunHistory(path)) for name, path in folders.items()}
    origin = origin_of([run.is_synthetic for run in runs.values()])
    troubles = [Trouble(name, *each) for name, run in runs.items() for each in run.trouble.items()]
    palette = Palette(dict.fromkeys(runs, 0), {trouble.run for trouble in troubles})
    conditions = {
        SYNTHETIC: origin == "synthetic",
        IN_TROUBLE: bool(troubles),
        "unfinished": any(run.progress != "finished" for run in runs.values()),
    }
    labels = [label for label, applies in conditions.items() if applies]
    analyses = analysis_sections.sections([], settings.analyses)
    overview = [trouble_table(troubles)] if troubles else []
    overview += [comparing.table(differences, names)] if len(runs) > 1 else []
    sections = [
        Section("Overview", "", overview),
        Section("Curves", "", _curves(runs, palette)),
        *(Section(title, "", items) for title, items in analyses.items()),
        Section("Settings", "", [_settings_table(settings.input[0])] if len(runs) == 1 else []),
    ]
    kept = ("kind", "progress", "step", "status", "trouble")
    stored = [{"run": own} | {k: getattr(runs[names[own]], k) for k in kept} for own in folders]
    return Contents(
        template="run.html",
        name=", ".join(folders) if len(runs) < 4 else f"{len(runs)} runs",
        labels=labels,
        origin=origin,
        is_under_way=any(run.progress == "running" for run in runs.values()),
        runs=list(runs) if len(runs) > 1 else [],
        sections=[section for section in sections if section.items],
        values={"summaries": runs, "saved": list(_rollouts(runs)), "most": _MOST_ROLLOUTS},
        result={"labels": labels, "data_origin": origin, "runs": stored},
    )


def _refuse_what_needs_a_fit(settings: ReportSettings) -> None:
    if others := [path for path in settings.input if kind_of(path) not in STAGES]:
        raise UserError(
            f"{others[0]} is not a pretrain, sft or rl folder, so it needs a report of its own."
        )
    if given := [key for key in _FIT_KEYS if getattr(settings, key)]:
        raise UserError(f"{given[0]}= is for the fit of a study. Single runs are not fitted.")


def _summarise(run: RunHistory) -> RunSummary:
    first_validation = next((line for line in run.lines if VAL_ACCURACY.key in line), {})
    return RunSummary(
        folder=run.folder,
        kind=run.kind,
        progress=run.progress,
        step=run.step,
        status=run.status(),
        purpose=_purpose(run),
        facts=dict(_facts(run, first_validation)),
        trouble=run.trouble,
        is_synthetic=run.is_synthetic(),
        curves={metric: run.curve(metric, _MOST_POINTS) for metric in run.metrics()},
        first_validation=first_validation,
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


def _facts(run: RunHistory, first_validation: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if card := stored_card(run.folder):
        yield "Model", f"{short(card['pretraining']['params'])} params"
        if run.kind != "pretrain" and (loss := card["pretraining"].get("val_loss")):
            yield "Pretraining loss", f"{loss:.3f}"
    for metric in run.metrics():
        values = run.curve(metric)[:, 1].tolist()
        if values and metric.key in (VAL_ACCURACY.key, "loss", "val_loss"):
            ends = values[:1] + values[1:][-1:]
            title = metric.title + ", first to latest" * (len(ends) > 1)
            yield (
                title,
                " → ".join(format(end, ".1%" if metric.is_share else ".3f") for end in ends),
            )
    if baseline := baselines.strongest(first_validation, "val/"):
        yield f"Strongest trivial baseline: {baseline.name}", f"{baseline.score:.1%}"


def _curves(runs: Mapping[str, RunSummary], palette: Palette) -> Iterator[Figure]:
    for kind, stage in STAGES.items():
        own = {name: run for name, run in runs.items() if run.kind == kind}
        x = "Pretraining tokens" if kind == "pretrain" else f"{stage} step"
        for metric in dict.fromkeys(metric for run in own.values() for metric in run.curves):
            curves = {name: run.curves[metric] for name, run in own.items() if metric in run.curves}
            if not (most := max(map(len, curves.values()))):
                continue
            # A user names a reward's parts, and this becomes the name of a file.
            key = metric.key.replace("/pass@1", "/accuracy").replace("/", "-")
            name = f"{kind}-" + re.sub(r"[^\w-]", lambda found: f"{ord(found[0]):x}", key)
            figure = metric_figure(name, metric, x, curves, palette)
            if most == _MOST_POINTS:
                caption = f"{figure.caption} Averaged over windows of steps."
                figure = dataclasses.replace(figure, caption=caption)
            yield _beside_baseline(figure, [*own.values()]) if metric == VAL_ACCURACY else figure


def _beside_baseline(figure: Figure, runs: Sequence[RunSummary]) -> Figure:
    series = [dataclasses.replace(s, style="joined") if s.has_line else s for s in figure.series]
    validated = [run.first_validation for run in runs if run.first_validation]
    if len({baselines.strongest(line, "val/") for line in validated}) == 1:
        series += baseline_line(validated[0], [x for each in series for x in each.x], "val/")
    y = Axis("Accuracy (pass@1)", "percent", includes=[0])
    return dataclasses.replace(figure, series=series, y=y)


def _settings_table(folder: Path) -> Table:
    rows = [[key, value] for key, value in sorted(read_config(folder).items())]
    columns = {"Key": "text", "Value": "prose"}
    return Table("settings", "Every key", "As in its config.yaml.", columns, rows, True)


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
