"""The section on whether variants and sizes end alike at equal loss."""

import re
from collections.abc import Iterator

from chesslm.fit.estimates import Estimate, ends
from chesslm.fit.fit_data import FitData
from chesslm.fit.result import FitResult
from chesslm.fit.wording import the_margin
from chesslm.report.figure import INK, Axis, Figure, Series, reference_line
from chesslm.report.tabulate import Table


def section(fit: FitResult, data: FitData) -> Iterator[Figure | Table]:
    question = fit["questions"]["loss_is_enough"]
    effects = [
        (name, str(question["baseline"]), effect) for name, effect in question["variants"].items()
    ]
    if question["size"]:
        effects.append(("largest size", "smallest size", question["size"]))
    if measured := [(name, base, effect) for name, base, effect in effects if effect]:
        yield _effects(measured, fit["margin"])
    yield Table(
        "equal-loss",
        "Differences at equal loss",
        f"Accuracy at equal RL {data.judged.unit}, in percentage points with a 95% interval. A "
        "dash means that too few runs of the two reach the same loss.",
        {"Variant": "text", "Against": "text", "Difference": "signed"},
        [list(row) for row in effects],
    )


def _effects(effects: list[tuple[str, str, Estimate]], margin: float) -> Figure:
    across = [-0.5, len(effects) - 0.5]
    series = [reference_line(across, [y, y], "margin") for y in (-margin, margin)]
    for i, (name, _, effect) in enumerate(effects):
        interval = ends(effect)
        low, high = ([interval[0]], [interval[1]]) if interval else (None, None)
        series.append(
            Series(
                [i], [effect["value"]], "points", INK, None, [name], low, high, is_hollow=not low
            )
        )
    caption = (
        "Each is a difference in accuracy between two kinds of run that have the same loss. They "
        f"end alike if its 95% interval is within {the_margin(margin)}."
    )
    # A name such as pretrain.optimizer=muon goes on several lines, to leave room for the next.
    names = [re.sub(r"(?<=[=,])", "\n", name) for name, _, _ in effects]
    bases = dict.fromkeys(base for _, base, _ in effects)
    x = Axis(f"Against {' or '.join(bases)}", names=names)
    y = Axis("Difference (percentage points)", "points")
    title, hollow = "Effects at equal loss", "too few runs for an interval"
    return Figure("equal-loss", title, caption, x, y, series, hollow_means=hollow)
