"""What a figure is. `interactive.py` draws it for the page, and `printed.py` for a paper."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Values = Sequence[float] | np.ndarray
INK, MUTED, GRID, PAPER = "#1f2933", "#6b7580", "#e8ebee", "#ffffff"
# The lengths of a line's strokes and gaps, in pixels.
SOLID, DASHED, DOTTED = (), (7, 4), (2, 3)
Dashes = tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    title: str
    kind: Literal["linear", "percent", "points", "log", "count"] = "linear"
    names: Sequence[str] = ()  # of categories, which stand at 0, 1, 2 ...
    ticks: Sequence[float] = ()
    includes: Sequence[float] = ()  # values that it spans whatever the data, such as 0 and 100%

    def scaled(self, values: Values | None) -> list[float]:
        factor = 100 if self.kind in ("percent", "points") else 1
        return [float(f"{factor * value:.6g}") for value in (() if values is None else values)]


@dataclass(frozen=True)
class Series:
    x: Values
    y: Values
    style: Literal["points", "line", "joined", "bar"] = "points"
    colour: str = INK
    legend: str | None = None  # series that share one are listed, and hidden, together
    runs: Sequence[str] = ()  # each point's run, or whatever else names it
    low: Values | None = None  # error bars on points and bars, a band about a line
    high: Values | None = None
    marker: str = "circle"
    is_hollow: bool = False
    dashes: Dashes = SOLID
    is_faint: bool = False  # as one line of a crowd
    note: str = ""  # shown after the run's name, on pointing at it
    width: float = 0.8  # of a bar, where categories are 1 apart
    kind: str | None = None  # what its marker stands for, where its colour stands for `legend`

    @property
    def has_line(self) -> bool:
        return self.style in ("line", "joined")

    @property
    def has_markers(self) -> bool:
        return self.style in ("points", "joined") or (self.style == "line" and len(self.x) == 1)

    @property
    def has_band(self) -> bool:
        return self.style == "line" and self.low is not None


@dataclass(frozen=True)
class Figure:
    name: str  # of its files
    title: str
    caption: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    filled_means: str = ""  # these two go in the legend, if any series is hollow
    hollow_means: str = ""

    def legend(self) -> list[Series]:
        """For each name, the series whose look stands for it."""
        named: dict[str, list[Series]] = {}
        for series in self.series:
            if series.legend is not None:
                named.setdefault(series.legend, []).append(series)
        return [
            min(own, key=lambda series: (series.is_hollow, not series.has_markers))
            for own in named.values()
        ]

    def kinds(self) -> list[Series]:
        """Grey marks that say what each shape means, whatever its colour."""
        markers = {series.kind: series.marker for series in self.series if series.kind}
        return [Series([], [], "points", MUTED, kind, marker=x) for kind, x in markers.items()]

    def fills(self) -> list[Series]:
        """The same for filled and hollow marks."""
        hollow = [series for series in self.series if series.is_hollow]
        if not hollow:
            return []
        # Where each run has dashes of its own, only the markers set the two kinds apart.
        has_own_dashes = any(each.has_line and each.dashes != DOTTED for each in hollow)
        style = "points" if has_own_dashes else hollow[0].style
        keys = [
            Series([], [], style, MUTED, self.filled_means),
            Series([], [], style, MUTED, self.hollow_means, is_hollow=True, dashes=DOTTED),
        ]
        return [key for key in keys if key.legend]

    def ticks(self, name: Literal["x", "y"]) -> tuple[list[float], list[str]] | None:
        """Where neither library's own choice reads well: categories, and logarithmic axes."""
        axis = getattr(self, name)
        if axis.names:
            return list(range(len(axis.names))), list(axis.names)
        places = list(axis.ticks)
        if not places and axis.kind == "log":
            places = _log_ticks([value for each in self.series for value in getattr(each, name)])
        return (places, [short(place) for place in places]) if places else None

    def limits(self, name: Literal["x", "y"]) -> tuple[float, float] | None:
        """The axis's ends as drawn, unless they are left to the data."""
        axis = getattr(self, name)
        if axis.names:
            return -0.5, len(axis.names) - 0.5
        # A wide band would flatten the points, so it runs off the plot instead.
        is_set_by_points = name == "y" and any(each.has_band for each in self.series)
        if not (axis.includes or is_set_by_points):
            return None
        values = axis.scaled(axis.includes)
        for each in self.series:
            has_bars = name == "y" and not each.has_band
            for part in (name, "low", "high") if has_bars else (name,):
                values += filter(math.isfinite, axis.scaled(getattr(each, part)))
        low, high = min(values), max(values)
        high += low == high  # a flat line still needs an axis
        room = (0.12 if is_set_by_points else 0.04) * (high - low)
        stands_on_zero = low == 0 and any(each.style == "bar" for each in self.series)
        return 0 if stands_on_zero else low - room, high + room


def reference_line(x: Values, y: Values, legend: str) -> Series:
    return Series(x, y, "line", MUTED, legend, dashes=DASHED)


def side_by_side(bars: Sequence[Series]) -> list[Series]:
    """Series whose x are categories, as bars that share each category's room."""
    width = 0.8 / max(1, len(bars))
    return [
        dataclasses.replace(
            each, style="bar", x=np.add(each.x, width * (i - (len(bars) - 1) / 2)), width=width
        )
        for i, each in enumerate(bars)
    ]


def short(number: float) -> str:
    """As in 2.5M; FLOPs, which nobody counts in words, as in 3e14."""
    if number >= 0.9995e12:
        return f"{number:.1e}".replace(".0e", "e").replace("e+", "e")
    if 1000 < number < 10_000 and math.log2(number).is_integer():  # as k is, in pass@k
        return f"{number:.0f}"
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * unit:
            return f"{number / unit:.3g}{suffix}"
    return f"{number:.3g}"


def _log_ticks(values: Sequence[float]) -> list[float]:
    if not values:
        return []
    low, high = math.log10(min(values)), math.log10(max(values))
    span = high - low
    if span < 0.3:
        return sorted({min(values), max(values)})
    steps = (1,) if span > 3 else (1, 3) if span > 2 else (1, 2, 5) if span > 1 else (1, 2, 3, 5, 7)
    powers = range(math.floor(low), math.ceil(high) + 1, 1 + int(span // 8))
    return [step * 10.0**power for power in powers for step in steps]
