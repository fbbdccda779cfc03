"""A figure as plotly's data and layout, for the page and for wandb."""

import dataclasses
import html
from collections.abc import Sequence
from typing import Any, Literal

from chesslm.report.figure import GRID, INK, MUTED, PAPER, Figure, Series

Trace = dict[str, Any]
_HOVER = "<b>%{text}</b><br>%{xaxis.title.text}: %{x}<br>%{yaxis.title.text}: %{y}<extra></extra>"


def to_plotly(figure: Figure) -> dict[str, Any]:
    traces = [_band(figure, series) for series in figure.series if series.has_band]  # beneath all
    listed = set()
    for alike in _by_look(figure.series):
        first = alike[0]
        is_new = first.legend is not None and first.legend not in listed
        listed.add(first.legend)
        traces.append(_trace(figure, alike) | {"showlegend": is_new})
    layout = {
        "xaxis": _axis(figure, "x"),
        "yaxis": _axis(figure, "y"),
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 56, "r": 14, "t": 8, "b": 44},
        "barmode": "overlay",  # each bar has been given its own place
        "hovermode": "closest",
        "plot_bgcolor": PAPER,
        "paper_bgcolor": PAPER,
    }
    return {"data": traces, "layout": layout}


def _by_look(series: Sequence[Series]) -> list[list[Series]]:
    """Lines that look alike become one trace, with gaps: plotly is slow with hundreds."""
    groups: dict[Any, list[Series]] = {}
    for i, each in enumerate(series):
        may_join = each.has_line and each.runs and each.low is None
        look = dataclasses.replace(each, x=(), y=(), runs=()), each.has_markers
        groups.setdefault(look if may_join else i, []).append(each)
    return list(groups.values())


def _with_gaps(parts: Sequence[Sequence[Any]]) -> list[Any]:
    return [value for part in parts for value in (*part, None)][:-1]


def _trace(figure: Figure, alike: Sequence[Series]) -> Trace:
    series = alike[0]
    legend, fill = _as_text(series.legend or ""), PAPER if series.is_hollow else series.colour
    trace: Trace = {
        "x": _with_gaps([figure.x.scaled(each.x) for each in alike]),
        "y": _with_gaps([figure.y.scaled(each.y) for each in alike]),
        "name": legend,
        "legendgroup": legend,
        "opacity": 0.45 if series.is_faint else 1,
        "marker": {"color": fill, "line": {"color": series.colour, "width": 1.5}},
        "meta": {"note": series.note, "kind": _as_text(series.kind or "")},
    }
    if series.style == "bar":
        trace |= {"type": "bar", "width": 0.85 * series.width, "textposition": "none"}
    else:
        modes = ["lines"] * series.has_line + ["markers"] * series.has_markers
        dash = ",".join(f"{length}px" for length in series.dashes) or "solid"
        line = {"color": series.colour, "width": 1 if series.is_faint else 1.7, "dash": dash}
        trace |= {"type": "scatter", "mode": "+".join(modes), "line": line}
        trace["marker"] |= {"size": _marker_size(series), "symbol": series.marker}
    if series.runs:
        names = _with_gaps([list(map(_as_text, each.runs)) for each in alike])
        trace |= {"text": names, "hovertemplate": _HOVER}
    else:
        trace["hoverinfo"] = "skip"
    if series.low is not None and not series.has_band:
        trace["error_y"] = _error_bars(figure, series)
    return trace


def _marker_size(series: Series) -> int:
    if series.marker == "x-thin":
        return 12
    return (7 if series.style == "points" else 5) - 2 * series.is_faint


def _error_bars(figure: Figure, series: Series) -> dict[str, Any]:
    y, low, high = map(figure.y.scaled, (series.y, series.low, series.high))
    return {
        "array": [max(0, end - middle) for middle, end in zip(y, high, strict=True)],
        "arrayminus": [max(0, middle - end) for middle, end in zip(y, low, strict=True)],
        "symmetric": False,
        "width": 0,
        "color": INK if series.style == "bar" else series.colour,
        "thickness": 0.4 if series.is_faint else 1,
    }


def _band(figure: Figure, series: Series) -> Trace:
    x = figure.x.scaled(series.x)
    return {
        "type": "scatter",
        "x": x + x[::-1],
        "y": figure.y.scaled(series.low) + figure.y.scaled(series.high)[::-1],
        "mode": "none",
        "fill": "toself",
        "fillcolor": series.colour,
        "opacity": 0.14,
        "legendgroup": _as_text(series.legend or ""),
        "showlegend": False,
        "hoverinfo": "skip",
    }


def _axis(figure: Figure, name: Literal["x", "y"]) -> dict[str, Any]:
    axis = getattr(figure, name)
    drawn = {
        "title": {"text": _as_text(axis.title), "standoff": 8, "font": {"size": 12}},
        "type": "log" if axis.kind == "log" else "linear",
        "ticksuffix": "%" if axis.kind == "percent" else "",
        "hoverformat": ".4~g",
        "exponentformat": "B" if axis.kind == "count" else "e",
        "showgrid": not axis.names,
        "gridcolor": GRID,
        "linecolor": MUTED,
        "zeroline": axis.kind == "points",
        "zerolinecolor": MUTED,
        "automargin": True,
        "ticklabeloverflow": "allow" if axis.names else "hide past div",
    }
    if ticks := figure.ticks(name):
        labels = [_as_text(label).replace("\n", "<br>") for label in ticks[1]]
        drawn |= {"tickvals": ticks[0], "ticktext": labels}
    if limits := figure.limits(name):
        drawn["range"] = list(limits)
    return drawn


def _as_text(name: str) -> str:
    """Plotly reads tags in any label."""
    return html.escape(name, quote=False)
