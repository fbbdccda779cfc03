"""Which runs are in trouble and why, and how every run's RL has gone."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from chesslm.fit.inputs import ScoredRun
from chesslm.report.figure import Axis, Figure
from chesslm.report.plots import Palette
from chesslm.report.study_figures import outline
from chesslm.report.study_folders import RunFolders
from chesslm.report.tabulate import Table
from chesslm.store.contract import is_done
from chesslm.store.progress import logged_steps
from chesslm.train.history import RL_HEALTH, Lines, Metric, trouble_of, words_of

_LATEST_STEPS = 20


class Trouble(NamedTuple):
    run: str
    code: str
    why: str


class Health:
    """Reads one run's log at a time: each takes 10 MB for 5,000 steps."""

    def __init__(self, folders: Sequence[RunFolders], scored: Sequence[ScoredRun] = ()) -> None:
        self.troubles: list[Trouble] = []
        self._curves: dict[Metric, dict[str, np.ndarray]] = {metric: {} for metric in RL_HEALTH}
        self._latest: list[list[Any]] = []
        for run in folders:
            self._read(run, len(folders))
        with_folders = {run.name for run in folders}
        of_tables = [run for run in scored if run.name not in with_folders]
        self.troubles += [
            Trouble(run.name, code, words_of(code)[1]) for run in of_tables for code in run.trouble
        ]
        self.troubled = {trouble.run for trouble in self.troubles}
        self.failed = {trouble.run for trouble in self.troubles if trouble.code == "failed"}
        self.unknown = {r.name for r in of_tables if all(row.trouble is None for row in r.rows)}

    def _read(self, run: RunFolders, runs: int) -> None:
        lines = logged_steps(run.rl)
        found: dict[str, str] = {}
        # A trunk may be too short to learn, so its cooldown has the last word.
        overruled = run.pretraining[:-1] if is_done(run.pretraining[-1]) else []
        for folder in filter(None, [*run.pretraining, run.sft, run.rl, run.scores]):
            if folder in overruled:
                continue
            is_live = folder != run.scores and not is_done(folder)
            own = lines if folder == run.rl else logged_steps(folder) if is_live else []
            for code, why in trouble_of(folder, own).items():
                found[code] = f"{_node_name(folder)}: {why}" if code == "failed" else why
        self.troubles += [Trouble(run.name, code, why) for code, why in found.items()]
        for metric, curves in self._curves.items():
            curves[run.name] = outline(lines, "step", metric.key, runs)
        if steps := [line for line in lines if "reward" in line]:
            means = [_latest_mean(steps, metric.key) for metric in RL_HEALTH]
            self._latest.append([run.name, steps[-1]["step"], *means])

    def section(self, palette: Palette) -> Iterator[Figure | Table]:
        if self.troubles or self._latest:
            yield trouble_table(self.troubles)
        for metric, curves in self._curves.items():
            if any(map(len, curves.values())):
                figure = metric_figure(f"health-{metric.key}", metric, "RL step", curves, palette)
                caption = f"{figure.caption} Averaged over windows of steps."
                yield dataclasses.replace(figure, caption=caption)
        yield self._latest_table()

    def _latest_table(self) -> Table:
        columns = {"Run": "text", "Step": "whole"}
        columns |= {each.title: "percent" if each.is_share else "figures" for each in RL_HEALTH}
        units = {each.title: each.unit for each in RL_HEALTH if not each.is_share}
        caption = (
            f"Means over each run's last {_LATEST_STEPS} steps of RL. A figure that none of those "
            "steps measured, as may be so of KL, is the latest before them."
        )
        title = "Where each run stands"
        return Table("health", title, caption, columns, self._latest, True, units=units)


def trouble_table(troubles: Sequence[Trouble]) -> Table:
    caption = (
        "A run is in trouble if a stage failed, or if its pretraining, SFT or RL shows a fault. "
        "Each is checked as it goes, and at its end. The run's scores may then mislead."
    )
    rows = [[run, words_of(code)[0], why] for run, code, why in troubles]
    columns = {"Run": "text", "Trouble": "text", "Why": "prose"}
    return Table("trouble", "Runs in trouble", caption, columns, rows, True, if_empty="None.")


def metric_figure(
    name: str, metric: Metric, x: str, curves: Mapping[str, np.ndarray], palette: Palette
) -> Figure:
    """A share's axis runs from 0 to 100%, so that a small one looks small."""
    title = f"{metric.title} ({metric.unit})" if metric.unit else metric.title
    if metric.is_share:
        y = Axis(metric.unit.capitalize(), "percent", includes=[0, 1])
    else:
        y = Axis(title, includes=[] if metric.key.endswith("loss") else [0])
    across = Axis(x, "count", includes=[0])
    return Figure(name, metric.title, metric.note, across, y, palette.lines(curves))


def _latest_mean(steps: Lines, key: str) -> float | None:
    if values := [line[key] for line in steps[-_LATEST_STEPS:] if line.get(key) is not None]:
        return fmean(values)
    return next((line[key] for line in reversed(steps) if line.get(key) is not None), None)


def _node_name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"
