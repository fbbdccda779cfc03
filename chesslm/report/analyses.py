"""The sections that show `analyze` folders. One model of each is drawn: the one of lowest loss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.laws.inputs import prefixes_of
from chesslm.report import analysis_tables as tables
from chesslm.report.analysis_tables import words
from chesslm.report.figure import INK, Axis, Figure, Series
from chesslm.report.plots import COLOURS, LOSS
from chesslm.report.tables import Table
from chesslm.runs import index
from chesslm.runs.folder import Result, is_done, kind_of, read_result

Items = Iterator[Figure | Table]
_ACCURACY = Axis("Accuracy (pass@1)", "percent")
_APART = 0.08  # between series at one category, so that their bars do not hide each other


def sections(inputs: Sequence[Path], folders: Sequence[Path]) -> dict[str, list[Figure | Table]]:
    results = [read_result(folder, "analyze") for folder in folders]
    for study, prefix in zip(inputs, prefixes_of(inputs), strict=True):
        nodes = index.read_graph(study)["nodes"] if kind_of(study) == "study" else []
        made = [study / node["name"] for node in nodes if node["command"] == "analyze"]
        for result in map(read_result, filter(is_done, made)):
            results.append(result | {"model": prefix + result["model"]})
    results.sort(key=lambda result: result["pretraining"].get("val_loss", np.inf))
    found: dict[str, list[Figure | Table]] = {}
    for name in dict.fromkeys([*_SECTIONS, *(result["analysis"] for result in results)]):
        title, items = _SECTIONS.get(name, ("Other analyses", tables.users_measure))
        own = [result for result in results if result["analysis"] == name]
        found[title] = [*found.get(title, []), *(items(own) if own else [])]
    return found


def _series(x: Iterable[float], parts: Sequence[Result], key: str, **look: Any) -> list[Series]:
    """Each part's figure `key` with its interval, where it has one."""
    known = [(at, part) for at, part in zip(x, parts, strict=True) if part.get(key) is not None]
    ends = [part[f"{key}_ci"] or [part[key]] * 2 for _, part in known]
    if not known:
        return []
    low, high = zip(*ends, strict=True)
    look["runs"] = [part.get("name", look.get("legend", "")) for _, part in known]
    return [Series([at for at, _ in known], [p[key] for _, p in known], low=low, high=high, **look)]


def _side_by_side(count: int, lines: dict[str, tuple[list[Result], str]]) -> list[Series]:
    offsets = _APART * (np.arange(len(lines)) - (len(lines) - 1) / 2)
    return [
        series
        for i, (legend, (parts, key)) in enumerate(lines.items())
        for series in _series(
            np.arange(count) + offsets[i],
            parts,
            key,
            legend=legend,
            colour=COLOURS[i % len(COLOURS)],
        )
    ]


def _policy(results: list[Result]) -> Items:
    best = results[0]
    bins, about = best["puzzles_by_bin"], tables.about(best)
    lines = {
        words(name): (
            [
                {
                    "share": best["categories_by_bin"][b][name],
                    "share_ci": best["categories_by_bin_ci"][b][name],
                }
                for b in bins
            ],
            "share",
        )
        for name in best["categories"]
    }
    x = Axis("Difficulty (puzzles)", names=[f"{name}\n({count})" for name, count in bins.items()])
    caption = f"What became of the right first move. {about}"
    series = _side_by_side(len(bins), lines)
    yield Figure(
        "policy-categories",
        "Kinds of change",
        caption,
        x,
        Axis("Share of puzzles", "percent"),
        series,
    )
    keys = [key for key in best["after"] if key.startswith("pass@") and not key.endswith("_ci")]
    series = [
        each
        for stage, colour in zip(("before", "after"), COLOURS, strict=False)
        for each in _series(
            [int(key.removeprefix("pass@")) for key in keys],
            [{"pass": best[stage][key], "pass_ci": best[stage][f"{key}_ci"]} for key in keys],
            "pass",
            style="joined",
            legend=stage,
            colour=colour,
        )
    ]
    caption = f"Curves that meet mean sharpening; a lasting gap, new solutions. {about}"
    x, y = Axis("Attempts, k", "log"), Axis("pass@k", "percent")
    yield Figure("policy-pass-at-k", "pass@k to large k", caption, x, y, series)
    yield tables.sharpening(results)


def _reflection(results: list[Result]) -> Items:
    best = results[0]
    for stage in (stage for stage in ("before", "after") if stage in best):
        methods = {name: own | {"name": words(name)} for name, own in best[stage].items()}
        votes = [own for name, own in methods.items() if name.startswith("vote_of")]
        series = _series(
            [own["tokens"] for own in votes], votes, "accuracy", legend="votes", colour=INK
        )
        for i, own in enumerate(own for own in methods.values() if own not in votes):
            look = {"legend": own["name"], "colour": COLOURS[i % len(COLOURS)], "marker": "diamond"}
            series += _series([own["tokens"]], [own], "accuracy", **look)
        title, x = (
            f"Accuracy against tokens, {stage} RL",
            Axis("Sampled tokens for an answer", "log"),
        )
        caption = " ".join([tables.about(best), *best["caveats"]])
        yield Figure(f"reflection-{stage}", title, caption, x, _ACCURACY, series)
    yield from tables.reflection(results)


def _skills(results: list[Result]) -> Items:
    best = max(results, key=lambda result: len(result["models"]))
    counts, about = best["by_count"], tables.about(best)
    lines = {
        key: ([*counts.values()], key)
        for key in ("accuracy", "controlled", "observed", "independent")
    }
    x = Axis(
        "Skills needed (puzzles)", names=[f"{k}\n({own['puzzles']})" for k, own in counts.items()]
    )
    caption = (
        "Controlled is at equal source, rating and length. Independent multiplies the effects that "
        f"skills have alone; observed is the accuracy on the puzzles that it can predict. {about}"
    )
    yield Figure(
        "skill-mix", "Skills at once", caption, x, _ACCURACY, _side_by_side(len(counts), lines)
    )
    with_loss = [result for result in results if "val_loss" in result["pretraining"]]
    if len(with_loss) > 1:
        yield from _skills_across_runs(with_loss)
    bins = next(iter(best["models"].values()))["reliability"]
    series = [Series([0, 1], [0, 1], "dashed", legend="calibrated")]
    series += _series(
        [own["confidence"] for own in bins], bins, "accuracy", legend="model", colour=COLOURS[0]
    )
    x, y = (
        Axis("Share of votes for the first move", "percent"),
        Axis("That move is right", "percent"),
    )
    yield Figure("calibration", "Does it know what it knows?", about, x, y, series)
    yield tables.skill_mix(results)
    yield from tables.skills(best)


def _skills_across_runs(results: list[Result]) -> Items:
    size = Axis("Parameters", "log")
    for name, axis, key in (
        ("loss", LOSS, "accuracy"),
        ("loss", LOSS, "controlled"),
        ("size", size, "controlled"),
    ):
        x = [result["pretraining"]["val_loss" if axis is LOSS else "params"] for result in results]
        series = []
        for i, k in enumerate(results[0]["by_count"]):
            parts = [each["by_count"].get(k, {}) | {"name": each["model"]} for each in results]
            series += _series(x, parts, key, legend=f"k = {k}", colour=COLOURS[i])
            if key == "accuracy":
                look = {"legend": f"k = {k}, independent", "colour": COLOURS[i], "is_hollow": True}
                series += _series(x, parts, "independent", **look)
        title, caption = f"Skills at once against {name}: {key}", "A point for each run and k."
        if series:
            yield Figure(f"skill-mix-{name}-{key}", title, caption, axis, _ACCURACY, series)


_SECTIONS: dict[str, tuple[str, Callable[[list[Result]], Items]]] = {
    "policy": ("Policy", _policy),
    "traces": ("Traces", tables.traces),
    "reflection": ("Reflection", _reflection),
    "skills": ("Skills", _skills),
}
