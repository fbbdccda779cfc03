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
from chesslm.store.progress import logged_steps
from chesslm.train.history import RL_HEALTH, Lines, Metric, trouble_of

_LATEST_STEPS = 20
# Each code's words, and what to say of it when a table of runs gives only the code.
_CODES = {
    "diverged": ("Pretraining diverged", "Its loss rose, or never fell."),
    "missed_target": ("Missed its target loss", "Pretraining ended too far from target_loss=."),
    "no_signal": ("No reward signal", "Almost no group of rollouts had an advantage."),
    "lost_format": ("Lost its format", "Most responses were malformed or truncated."),
    "losing_format": ("Losing its format", "Malformed or truncated responses rose during RL."),
    "format_not_learnt": ("Format not learnt", "After SFT, many responses could not be read."),
    "dropped_traces": ("Traces dropped", "Many traces were longer than SFT's context=."),
    "rate_at_edge": ("Learning rate at an edge", "It was the lowest or highest of those tried."),
    "limit_too_low": ("Token limit too low", "Some training puzzles need more than RL allowed."),
    "failed": ("Failed", ""),
}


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
        self.troubles += [
            Trouble(run.name, code, _CODES.get(code, ("", ""))[1])
            for run in scored
            if run.name not in with_folders
            for code in run.trouble
        ]
        self.troubled = {trouble.run for trouble in self.troubles}

    def _read(self, run: RunFolders, runs: int) -> None:
        lines = logged_steps(run.rl)
        found: dict[str, str] = {}
        for folder in filter(None, [*run.pretraining, run.sft, run.rl, run.scores]):
            own = trouble_of(folder, lines if folder == run.rl else [])
            if "failed" in own:
                found["failed"] = f"{_node_name(folder)}: {own['failed']}"
            elif folder in (
                run.pretraining[-1],
                run.sft,
                run.rl,
            ):  # a trunk may be too short to learn
                found |= own
        self.troubles += [Trouble(run.name, code, why) for code, why in found.items()]
        for metric, curves in self._curves.items():
            curves[run.name] = outline(lines, "step", metric.key, runs)
        if steps := [line for line in lines if "reward" in line][-_LATEST_STEPS:]:
            means = [_mean(steps, metric.key) for metric in RL_HEALTH]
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
        columns, headings = {"Run": "text", "Step": "whole"}, {}
        for metric in RL_HEALTH:
            name = f"{metric.title} ({'fraction' if metric.is_share else metric.unit})"
            columns[name] = "percent" if metric.is_share else "figures"
            headings[name] = metric.title
        caption = f"Means over each run's last {_LATEST_STEPS} steps of RL."
        return Table(
            "health", "Where each run stands", caption, columns, self._latest, True, headings
        )


def trouble_table(troubles: Sequence[Trouble]) -> Table:
    caption = (
        "A run is in trouble if a stage failed, or if a check at the end of its pretraining, of "
        "its SFT or of its latest steps of RL found a fault. Its scores may then mislead."
    )
    rows = [[run, _CODES.get(code, (code,))[0], why] for run, code, why in troubles]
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
    return Figure(name, metric.title, metric.note, Axis(x, "count"), y, palette.lines(curves))


def _mean(lines: Lines, key: str) -> float | None:
    values = [line[key] for line in lines if line.get(key) is not None]
    return fmean(values) if values else None


def _node_name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"
