"""The report's sections for the chess analyses. Each draws the model of lowest loss."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chesslm.domains.chess.analyses import result_tables
from chesslm.eval.scores import powers_up_to
from chesslm.report.analysis_tables import about, estimate, words
from chesslm.report.figure import INK, Axis, Figure, Series, reference_line, side_by_side
from chesslm.report.plots import COLOURS, LOSS
from chesslm.report.tabulate import Table
from chesslm.store.contract import Result

Items = Iterator[Figure | Table]
_ACCURACY = Axis("Accuracy (pass@1)", "percent", includes=[0])
_ENDS = ("value", "low", "high")


def estimates_series(
    x: Iterable[float], cells: Iterable[Any], runs: Sequence[str] = (), **look: Any
) -> list:
    """A point for each of the estimates that there is, with its interval if it has one."""
    names = runs or itertools.repeat(look["legend"])
    points = [
        (at, name, *(cell["value"] if cell[end] is None else cell[end] for end in _ENDS))
        for at, name, cell in zip(x, names, cells, strict=False)
        if cell
    ]
    if not points:
        return []
    xs, named, y, low, high = zip(*points, strict=True)
    return [Series(xs, y, low=low, high=high, runs=named, **look)]


def _by_category(title: str, sizes: dict[str, int], lines: dict[str, list]) -> tuple[Axis, list]:
    axis, series = Axis(title, names=[f"{name}\n({size})" for name, size in sizes.items()]), []
    for i, (legend, cells) in enumerate(lines.items()):
        series += estimates_series(
            range(len(sizes)), cells, legend=words(legend), colour=COLOURS[i]
        )
    return axis, side_by_side(series)


def policy_section(results: list[Result]) -> Items:
    best = results[0]
    lines = {
        name: [estimate(own, name) for own in best["by_bin"].values()]
        for name in best["categories"]
    }
    sizes = {name: own["puzzles"] for name, own in best["by_bin"].items()}
    x, series = _by_category("Difficulty (number of puzzles)", sizes, lines)
    caption, y = (
        f"What became of the right first move. {about(best)}",
        Axis("Share of puzzles", "percent", includes=[0]),
    )
    yield Figure("policy-categories", "Kinds of change", caption, x, y, series)
    ks, series = powers_up_to(best["samples"]), []
    for stage, colour in zip(("before", "after"), COLOURS, strict=False):
        cells = [estimate(best[stage], f"pass@{k}") for k in ks]
        series += estimates_series(ks, cells, style="joined", legend=f"{stage} RL", colour=colour)
    caption = f"Curves that meet mean sharpening; a lasting gap, new solutions. {about(best)}"
    x, y = Axis("Attempts, k", "log", ticks=ks), Axis("pass@k", "percent", includes=[0])
    yield Figure("policy-pass-at-k", "pass@k to large k", caption, x, y, series)
    yield result_tables.sharpening(results)
    yield from result_tables.against_the_null(results)


def reflection_section(results: list[Result]) -> Items:
    best, x = results[0], Axis("Sampled tokens for an answer", "log")
    caption = " ".join([about(best), *best["caveats"]])

    def points(methods: dict[str, Result], **look: Any) -> list[Series]:
        cells = [estimate(own, "accuracy") for own in methods.values()]
        names = list(map(words, methods))
        return estimates_series([own["tokens"] for own in methods.values()], cells, names, **look)

    for stage in (stage for stage in ("before", "after") if stage in best):
        votes = {name: own for name, own in best[stage].items() if name.startswith("vote_of")}
        series = points(votes, legend="votes", colour=INK)
        others = (name for name in best[stage] if name not in votes)
        for name, colour in zip(others, itertools.cycle(COLOURS)):
            look = {"legend": words(name), "colour": colour, "marker": "diamond"}
            series += points({name: best[stage][name]}, **look)
        title = f"Accuracy against tokens, {stage} RL"
        yield Figure(f"reflection-{stage}", title, caption, x, _ACCURACY, series)
    yield from result_tables.reflection(results)


def skills_section(results: list[Result]) -> Items:
    best = max(results, key=lambda result: len(result["models"]))
    counts = best["by_count"]
    keys = ("accuracy", "controlled", "observed", "independent")
    lines = {key: [estimate(own, key) for own in counts.values()] for key in keys}
    sizes = {k: own["puzzles"] for k, own in counts.items()}
    x, series = _by_category("Skills needed (number of puzzles)", sizes, lines)
    caption = (
        "Controlled is at equal source, rating and length. Independent multiplies the effects that "
        "skills have alone; observed is the accuracy on the puzzles that it can predict. "
        + about(best)
    )
    yield Figure("skill-mix", "Skills at once", caption, x, _ACCURACY, series)
    with_loss = [result for result in results if "val_loss" in result["pretraining"]]
    if len(with_loss) > 1:
        yield from _skills_across_runs(with_loss)
    bins = next(iter(best["models"].values()))["reliability"]
    votes, cells = [own["confidence"] for own in bins], [estimate(own, "accuracy") for own in bins]
    series = [reference_line([0, 1], [0, 1], "calibrated")]
    series += estimates_series(votes, cells, legend="model", colour=COLOURS[0])
    x, y = Axis("The first move's share of votes", "percent"), Axis("That move is right", "percent")
    yield Figure("calibration", "Does it know what it knows?", about(best), x, y, series)
    yield result_tables.skill_mix(results)
    yield from result_tables.skills(best)


def _skills_across_runs(results: list[Result]) -> Items:
    runs = [result["model"] for result in results]
    axes = {"loss": (LOSS, "val_loss"), "size": (Axis("Parameters", "log"), "params")}
    for name, key in (("loss", "accuracy"), ("loss", "controlled"), ("size", "controlled")):
        axis, fact = axes[name]
        x, series = [result["pretraining"][fact] for result in results], []
        for k, colour in zip(results[0]["by_count"], COLOURS, strict=False):
            parts = [result["by_count"].get(k, {}) for result in results]
            cells = [estimate(part, key) for part in parts]
            series += estimates_series(x, cells, runs, legend=f"k = {k}", colour=colour)
            if key == "accuracy":
                look = {"legend": f"k = {k}, independent", "colour": colour, "is_hollow": True}
                series += estimates_series(
                    x, [estimate(p, "independent") for p in parts], runs, **look
                )
        title = f"Skills at once against {name}: {key}"
        caption = "A point for each run and each number of skills, k, that a puzzle needs."
        if series:
            yield Figure(f"skill-mix-{name}-{key}", title, caption, axis, _ACCURACY, series)
