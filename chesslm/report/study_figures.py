"""The figures that need a study's own folders: its pretraining logs, and its full scores."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.report.figure import Axis, Figure, Series, side_by_side
from chesslm.report.plots import Look, Palette
from chesslm.report.study_folders import RunFolders
from chesslm.store.contract import read_metrics, read_result
from chesslm.train.history import Lines, smoothed

_POINTS_IN_ALL, _LEAST_POINTS, _MOST_POINTS = 2000, 20, 80  # of a figure, and of each line
_LEAST_WINDOW = 4
_MOST_CATEGORIES, _MOST_SIZES_AS_BARS = 6, 3
_STAGES = {"after SFT": 0, "after RL": -1}  # and their places in a run's curve
_KEYS: dict[str, Any] = {"filled_means": "after RL", "hollow_means": "after SFT"}


def outline(lines: Lines, x: str, y: str, runs: int) -> np.ndarray:
    """One of `runs` curves. The more they are, the fewer points each has."""
    points = min(_MOST_POINTS, max(_LEAST_POINTS, _POINTS_IN_ALL // runs))
    return smoothed(lines, x, y, min(points, max(2, len(lines) // _LEAST_WINDOW)))


def loss_curves(runs: Sequence[RunFolders], palette: Palette) -> Iterator[Figure]:
    @functools.cache  # runs share a trunk's folders
    def stretch(folder: Path) -> np.ndarray:
        return outline(read_metrics(folder), "tokens", "loss", len(runs))

    series = []
    for run in runs:
        x, y = np.vstack([stretch(folder) for folder in run.pretraining]).T
        if len(x):
            look: Look = palette.of_size(run.params) | {"is_faint": palette.is_crowded}
            series.append(Series(x, y, "line", runs=[run.name] * len(x), **look))
    if series:
        caption = (
            "Training loss, averaged over windows of steps. Runs of one size and seed share a "
            "trunk. Each leaves it near its end, and drops as its learning rate cools down."
        )
        axes = Axis("Pretraining tokens", "log"), Axis("Training loss (nats per token)")
        yield Figure("loss-curves", "Pretraining", caption, *axes, series)


def before_and_after(runs: Sequence[RunFolders], palette: Palette) -> Iterator[Figure]:
    """pass@k and difficulty, for finished runs that stand for their sizes."""
    if not runs:
        return
    runs = sorted(runs, key=lambda run: run.params)
    scores = {}
    for run in runs:
        curve = read_result(run.scores)["curve"]
        scores[run.name] = {stage: curve[place]["by_source"] for stage, place in _STAGES.items()}
    yield _pass_at_k(runs, scores, palette)
    spread = np.linspace(0, len(runs) - 1, min(len(runs), _MOST_SIZES_AS_BARS))
    some = [runs[round(place)] for place in spread]
    which = "each size" if len(some) == len(runs) else "the smallest, a middle and the largest size"
    for source in scores[runs[0].name]["after RL"]:
        yield from _by_category(source, some, which, scores, palette)


def _look(run: RunFolders, stage: str, palette: Palette, points: int) -> Look:
    look = palette.of_size(run.params, is_hollow=stage == "after SFT")
    return look | {"runs": [run.name] * points, "note": stage}


def _pass_at_k(runs: Sequence[RunFolders], scores: dict[str, Any], palette: Palette) -> Figure:
    series, primary = [], runs[0].primary
    for run in runs:
        for stage, sources in scores[run.name].items():
            part = sources[primary]
            ks = [int(key[5:]) for key in part if key[:5] == "pass@" and key[5:].isdigit()]
            y = [part[f"pass@{k}"] for k in ks]
            series.append(Series(ks, y, "joined", **_look(run, stage, palette, len(ks))))
    return Figure(
        "pass-at-k",
        f"pass@k before and after RL: {primary} puzzles",
        "The lowest-loss run of each size. If a size's two curves meet as k grows, RL has made "
        "solutions likelier rather than found new ones.",
        Axis("Attempts, k", "log", ticks=sorted({k for each in series for k in each.x})),
        Axis("pass@k", "percent", includes=[0]),
        series + palette.crosses_at_ends([each for each in series if not each.is_hollow]),
        **_KEYS,
    )


def _by_category(
    source: str, runs: Sequence[RunFolders], which: str, scores: dict[str, Any], palette: Palette
) -> Iterator[Figure]:
    part = scores[runs[0].name]["after RL"][source]
    label = next((key for key in part if key.startswith("by_") and part[key]), "")
    groups = part.get(label, {})
    chosen = sorted(sorted(groups, key=lambda name: -groups[name]["puzzles"])[:_MOST_CATEGORIES])
    if len(chosen) < 2:
        return
    bars = []
    for run in runs:
        for stage, sources in scores[run.name].items():
            own = [sources[source][label][name] for name in chosen]
            low, high = zip(*(each["pass@1_ci"] for each in own), strict=True)
            look: Look = _look(run, stage, palette, len(own)) | {"low": low, "high": high}
            bars.append(Series(range(len(own)), [each["pass@1"] for each in own], **look))
    kind, words = label.removeprefix("by_"), runs[0].domain.label_names
    what = words.get(kind, kind.capitalize())
    names = [f"{words.get(name, name)}\n({groups[name]['puzzles']:,})" for name in chosen]
    caption = f"The lowest-loss run of {which}, with 95% intervals over puzzles."
    if len(chosen) < len(groups):
        caption += f" These are the {len(chosen)} commonest of {len(groups)}."
    if troubled := [run.name for run in runs if run.name in palette.troubled]:
        caption += f" In trouble: {', '.join(troubled)}."
    yield Figure(
        f"bins-{source}",
        f"By {what.lower()}: {source} puzzles",
        caption,
        Axis(f"{what} (number of puzzles)", names=names),
        Axis("Accuracy (pass@1)", "percent", includes=[0]),
        side_by_side(bars),
        **_KEYS,
    )
