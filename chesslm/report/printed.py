"""A figure as PDF and SVG. It has its title, labels, legend and caption, and so stands alone."""

import io
import math
import pickle
import textwrap
from pathlib import Path
from typing import Any, Literal

from matplotlib import figure as mpl_figure
from matplotlib import rc_context, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from chesslm.report.figure import GRID, INK, MUTED, PAPER, Figure, Series, short

_MARKERS = {  # plotly's names, and matplotlib's
    "circle": "o",
    "diamond": "D",
    "square": "s",
    "triangle-up": "^",
    "triangle-down": "v",
    "star": "*",
    "cross": "P",
    "x-thin": "x",
}
_STYLE: Any = {
    "font.family": "STIXGeneral",  # ships with matplotlib, and embeds quickly
    "font.size": 11,
    "text.parse_math": False,  # a $ in a run's name is only a $
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "chesslm",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.scale_dashes": False,
}
_AXES_INCHES = (5.3, 3.1)
_CHARACTERS_ACROSS = 72  # of tick labels that fit side by side under the axes
_CHARACTERS_OF_CAPTION = 105
_LEGEND_ROWS = 16
# Each figure's last source and files. Drawing is slow, and most do not change while watching.
_latest: dict[str, tuple[bytes, dict[str, bytes]]] = {}


def export(figure: Figure, folder: Path, stamp: str) -> None:
    """`stamp` says what the data are, so that it travels with the file."""
    source = pickle.dumps((figure, stamp))
    if figure.name not in _latest or _latest[figure.name][0] != source:
        _latest[figure.name] = source, _as_files(figure, stamp)
    for suffix, content in _latest[figure.name][1].items():
        (folder / f"{figure.name}.{suffix}").write_bytes(content)


def _as_files(figure: Figure, stamp: str) -> dict[str, bytes]:
    files = {}
    with rc_context(_STYLE):
        canvas = draw(figure, stamp)
        # The file is cut to hold all that was drawn, so that nothing is cropped.
        bounds = canvas.get_tightbbox().padded(0.12)
        for suffix, date in (("pdf", "CreationDate"), ("svg", "Date")):
            file = io.BytesIO()
            canvas.savefig(file, format=suffix, bbox_inches=bounds, metadata={date: None})
            files[suffix] = file.getvalue()
    return files


def draw(figure: Figure, stamp: str) -> mpl_figure.Figure:
    canvas = mpl_figure.Figure(figsize=_AXES_INCHES)
    FigureCanvasAgg(canvas)
    axes = canvas.add_axes((0, 0, 1, 1))
    _draw_all(axes, figure)
    _set_axis(axes, figure, "x")
    _set_axis(axes, figure, "y")
    axes.grid(color=GRID, axis="y" if figure.x.names else "both")
    axes.set_axisbelow(True)
    if figure.y.kind == "points":
        axes.axhline(0, color=MUTED, linewidth=0.6)
    _add_legend(axes, figure)
    _add_words(axes, figure, stamp)
    return canvas


def _draw_all(axes: Any, figure: Figure) -> None:
    crowd = [series for series in figure.series if series.is_faint and series.has_line]
    if crowd:  # one artist for hundreds of lines
        lines = [list(zip(*_points(figure, series), strict=True)) for series in crowd]
        colours, styles = ([_look(each)[key] for each in crowd] for key in ("color", "linestyle"))
        axes.add_collection(
            LineCollection(lines, colors=colours, linestyles=styles, linewidths=0.6, alpha=0.45)
        )
        axes.autoscale_view()
    for series in figure.series:
        if not (series.is_faint and series.has_line and len(series.x) > 1):
            _draw_one(axes, figure, series)


def _points(figure: Figure, series: Series) -> tuple[list[float], list[float]]:
    return figure.x.scaled(series.x), figure.y.scaled(series.y)


def _draw_one(axes: Any, figure: Figure, series: Series) -> None:
    x, y = _points(figure, series)
    low, high = figure.y.scaled(series.low), figure.y.scaled(series.high)
    if series.style == "bar":
        axes.bar(x, y, 0.85 * series.width, **_fill(series))
    else:
        axes.plot(x, y, **_look(series))
    if series.has_band:
        axes.fill_between(x, low, high, color=series.colour, alpha=0.12, linewidth=0)
    elif low:
        colour = INK if series.style == "bar" else series.colour
        axes.vlines(x, low, high, colour, alpha=0.6, linewidth=0.3 if series.is_faint else 0.9)


def _fill(series: Series) -> dict[str, Any]:
    return {"facecolor": PAPER if series.is_hollow else series.colour, "edgecolor": series.colour}


def _look(series: Series) -> dict[str, Any]:
    strokes = (0, [0.75 * length for length in series.dashes]) if series.dashes else "solid"
    size = 8 if series.marker == "x-thin" else 5 if series.style == "points" else 3.5
    return {
        "color": series.colour,
        "linewidth": 1.2,
        "linestyle": strokes if series.has_line else "none",
        "marker": _MARKERS[series.marker] if series.has_markers else "none",
        "markersize": 3 if series.is_faint else size,
        "markerfacecolor": PAPER if series.is_hollow else series.colour,
    }


def _set_axis(axes: Any, figure: Figure, name: Literal["x", "y"]) -> None:
    axis, drawn = getattr(figure, name), getattr(axes, f"{name}axis")
    drawn.set_label_text(axis.title)
    if axis.kind == "log":
        axes.set(**{f"{name}scale": "log"})
        drawn.set_minor_locator(ticker.NullLocator())
    if axis.kind == "count":
        drawn.set_major_formatter(ticker.FuncFormatter(lambda value, _: short(value)))
    elif axis.kind != "log":  # and never an offset, which would stand in the title's place
        drawn.set_major_formatter(
            ticker.StrMethodFormatter("{x:g}" + "%" * (axis.kind == "percent"))
        )
    if ticks := figure.ticks(name):
        drawn.set_major_locator(ticker.FixedLocator(ticks[0]))
        drawn.set_major_formatter(ticker.FixedFormatter(ticks[1]))
    if limits := figure.limits(name):
        axes.set(**{f"{name}lim": limits})
    widest = max((len(line) for label in axis.names for line in label.splitlines()), default=0)
    if widest * len(axis.names) > _CHARACTERS_ACROSS:
        drawn.set_tick_params(labelrotation=90 if len(axis.names) > 8 else 35)


def _add_legend(axes: Any, figure: Figure) -> None:
    """Beside the axes, where it can hide no data."""
    entries = [*figure.legend(), *figure.kinds(), *figure.fills()]
    if entries:
        axes.legend(
            [
                Patch(**_fill(e)) if e.style == "bar" else Line2D([], [], **_look(e))
                for e in entries
            ],
            [textwrap.fill(str(each.legend), 40) for each in entries],
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            borderaxespad=0,
            ncols=math.ceil(len(entries) / _LEGEND_ROWS),
            handlelength=3.4,
            labelspacing=0.35,
            fontsize=9.5,
            frameon=False,
        )


def _add_words(axes: Any, figure: Figure, stamp: str) -> None:
    """Each is placed by what it follows, however much room that takes."""
    apart: Any = {"textcoords": "offset points", "annotation_clip": False}
    below = axes
    for text, size, colour in ((stamp, 10, MUTED), (figure.title, 13, INK)):
        if text:
            style: Any = {"size": size, "color": colour, "va": "bottom"}
            wrapped = textwrap.fill(text, 90)
            below = axes.annotate(wrapped, (0, 1), (0, 5), xycoords=below, **apart, **style)
    bounds = axes.get_tightbbox().transformed(axes.transAxes.inverted())
    caption = textwrap.fill(figure.caption, _CHARACTERS_OF_CAPTION)
    corner, style = (bounds.x0, bounds.y0), {"size": 9.5, "color": MUTED, "va": "top"}
    axes.annotate(caption, corner, (0, -8), xycoords="axes fraction", **apart, **style)
