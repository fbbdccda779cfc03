"""The colours and axes that figures share, and each run's curve through RL."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps, colors

from chesslm.fit.inputs import ScoredRun, column, variants_among
from chesslm.report.figure import (
    DASHED,
    DOTTED,
    SOLID,
    Axis,
    Figure,
    Series,
    Values,
    reference_line,
    short,
)
from chesslm.tasks import baselines

# Told apart under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b5ea7", "#8c6d31")
_MARKERS = ("circle", "square", "triangle-up", "star", "triangle-down", "cross")
_DASHES = (SOLID, DASHED, (9, 3, 2, 3), (16, 4), (9, 3, 2, 3, 2, 3))
_MOST_RUNS_NAMED, _CROWD = 15, 40
LOSS = Axis("Pretraining loss (nats per token)")
ACCURACY = Axis("Accuracy after RL (pass@1)", "percent")
Look = dict[str, Any]


class Palette:
    """How each size and each run looks, the same in every figure."""

    def __init__(self, params: Mapping[str, float], troubled: Collection[str] = ()) -> None:
        """`params` has each run's size, or 0 where that is not known."""
        self.params, self.troubled = params, troubled
        self.is_crowded = len(params) > _CROWD
        sizes = sorted(set(params.values()))
        self._colours = dict(zip(sizes, _colours(len(sizes)), strict=True))
        self._own_looks = self._look_for_each_run()

    def of_size(self, params: float, is_hollow: bool = False) -> Look:
        legend = f"{short(params)} params" if params else None
        look = {"colour": self._colours[params], "legend": legend}
        return look | {"is_hollow": is_hollow, "dashes": DOTTED if is_hollow else SOLID}

    def of_run(self, name: str, is_hollow: bool = False) -> Look:
        """A line of its own if the runs are few enough to list, or else its size's."""
        look = self.of_size(self.params[name], is_hollow) | self._own_looks.get(name, {})
        return look | {"is_faint": self.is_crowded and name not in self.troubled}

    def lines(self, curves: Mapping[str, np.ndarray]) -> list[Series]:
        """A line through each run's (x, y) points."""
        series = [
            Series(xy[:, 0], xy[:, 1], "line", runs=[name] * len(xy), **self.of_run(name))
            for name, xy in curves.items()
            if len(xy)
        ]
        return series + self.crosses_at_ends(series)

    def points(
        self,
        runs: Sequence[ScoredRun],
        x: np.ndarray,
        y: np.ndarray,
        kinds: Mapping[str, Sequence[bool]] | None = None,
        hollow: np.ndarray | None = None,
        **bars: np.ndarray,
    ) -> list[Series]:
        """Colour shows a run's size, and shape its kind: its variant, unless others are given."""
        kinds = kinds or {v: [run.variant == v for run in runs] for v in variants_among(runs)}
        names, params = np.array([run.name for run in runs]), column(runs, "params")
        hollow = np.zeros(len(x), bool) if hollow is None else hollow
        series, sizes, is_known = [], np.unique(params), ~np.isnan(y)
        for (place, kind), size, is_hollow in product(enumerate(kinds), sizes, (False, True)):
            shown = np.array(kinds[kind]) & (params == size) & (hollow == is_hollow) & is_known
            if not shown.any():
                continue
            look: Look = self.of_size(size, is_hollow) | {"is_faint": self.is_crowded}
            if len(kinds) > 1:  # with one size, the colours are free to show the kinds too
                look |= nth_look(place, kind) if len(sizes) == 1 else _nth_shape(place, kind)
            look |= {end: values[shown] for end, values in bars.items()}
            series.append(Series(x[shown], y[shown], runs=names[shown].tolist(), **look))
        return series + self.crosses(x[is_known], y[is_known], names[is_known].tolist())

    def crosses_at_ends(self, lines: Sequence[Series]) -> list[Series]:
        names = [line.runs[-1] for line in lines]
        return self.crosses([line.x[-1] for line in lines], [line.y[-1] for line in lines], names)

    def crosses(self, x: Values, y: Values, names: Sequence[str]) -> list[Series]:
        """A mark on each of the points whose run is in trouble."""
        marked = [point for point in zip(x, y, names, strict=True) if point[2] in self.troubled]
        if not marked:
            return []
        x, y, names = zip(*marked, strict=True)
        return [Series(x, y, legend="in trouble", marker="x-thin", runs=names)]

    def _look_for_each_run(self) -> dict[str, Look]:
        if len(self.params) > _MOST_RUNS_NAMED:
            return {}
        looks, seen = {}, Counter[float]()
        for name, size in self.params.items():
            place, colour = seen[size], self._colours[size]
            seen[size] += 1
            if len(self._colours) == 1:  # the colours are not needed for sizes
                place, colour = place // len(COLOURS), COLOURS[place % len(COLOURS)]
            if place >= len(_DASHES):
                return {}
            looks[name] = {"legend": name, "colour": colour, "dashes": _DASHES[place]}
        return looks


def _colours(count: int) -> Sequence[str]:
    """Too many sizes for `COLOURS` go through a spectrum instead, from blue to red."""
    if count <= len(COLOURS):
        return COLOURS[:count]
    shades = colormaps["turbo"](np.linspace(0.12, 0.88, count))[:, :3]  # its ends are near black
    return [colors.to_hex(0.9 * shade) for shade in shades]  # its yellows are too pale for white


def nth_look(place: int, legend: str) -> Look:
    colour, marker = COLOURS[place % len(COLOURS)], _MARKERS[place % len(_MARKERS)]
    return {"colour": colour, "marker": marker, "legend": legend}


def _nth_shape(place: int, kind: str) -> Look:
    return {"marker": _MARKERS[place % len(_MARKERS)], "kind": kind}


def baseline_line(figures: Mapping[str, Any], x: Values, prefix: str = "") -> list[Series]:
    """The strongest of the trivial baselines among these figures, across the range of x."""
    if not (baseline := baselines.strongest(figures, prefix)):
        return []
    return [reference_line([min(x), max(x)], [baseline.score] * 2, baseline.name)]


def rl_curves(runs: Sequence[ScoredRun], arm: str, palette: Palette) -> Iterator[Figure]:
    panels = (
        ("rl_flops", "RL against compute", Axis("RL FLOPs", "log"), "its first RL checkpoint"),
        ("rollouts", "RL against rollouts", Axis("Rollouts", "count"), "SFT"),
    )
    arms, variants = list(dict.fromkeys([arm, *(run.arm for run in runs)])), variants_among(runs)

    def shape_of(run: ScoredRun) -> Look:
        if palette.of_run(run.name)["legend"] == run.name:  # it can be hidden by itself
            return {}
        kinds, kind = (arms, run.arm) if len(arms) > 1 else (variants, run.variant)
        return _nth_shape(kinds.index(kind), kind) if len(kinds) > 1 else {}

    for key, title, axis, start in panels:
        series = []
        for run in sorted(runs, key=lambda run: (run.last.params, run.arm != arm)):
            rows = run.curve if axis.kind == "log" else run.rows
            x, y = [getattr(row, key) for row in rows], [row.accuracy for row in rows]
            if run.is_scored and None not in x:
                look = palette.of_run(run.name, is_hollow=run.arm != arm) | shape_of(run)
                style: Any = "line" if palette.is_crowded else "joined"
                series.append(Series(x, y, style, runs=[run.name] * len(x), **look))
        if series:
            yield Figure(
                f"rl-{key.removeprefix('rl_')}",
                title,
                f"A line for each run, from {start} on.",
                axis,
                Axis("Accuracy (pass@1)", "percent"),
                series + palette.crosses_at_ends(series),
                filled_means=f"arm {arm}",
                hollow_means="other arms",
            )
