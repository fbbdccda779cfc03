"""From each problem's score to the figures that are reported. Needs no model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from chesslm.measure.passk import interval, pass_at_k, powers_up_to

# One problem's score: a line of `scores.jsonl`.
Score = dict[str, Any]


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """The figures over all problems, and again for each source, which are rarely alike."""

    def by(label: str, some: Sequence[Score]) -> dict[str, list[Score]]:
        names = sorted({name for line in some for name in line["labels"][label]})
        return {name: [line for line in some if name in line["labels"][label]] for name in names}

    def with_breakdown(some: Sequence[Score]) -> dict[str, Any]:
        return _pass_rates(some) | _failure_rates(some) | {
            f"by_{label}": {name: _pass_rates(part) for name, part in by(label, some).items()}
            for label in some[0]["labels"]
            if label != "source"
        }  # fmt: skip

    sources = {name: with_breakdown(part) for name, part in by("source", scores).items()}
    return with_breakdown(scores) | {"by_source": sources}


def flatten(summary: dict[str, Any], prefix: str) -> dict[str, float]:
    """A summary's headline numbers, as metrics."""
    parts = {prefix: summary} | {f"{prefix}/{s}": part for s, part in summary["by_source"].items()}
    return {
        f"{name}/{key}": value
        for name, part in parts.items()
        for key, value in part.items()
        if isinstance(value, float)
    }


def _pass_rates(scores: Sequence[Score]) -> dict[str, Any]:
    samples = sum(scores[0]["stops"].values())
    correct = np.array([line["stops"].get("solved", 0) for line in scores])
    rates: dict[str, Any] = {"puzzles": len(scores)}
    for k in powers_up_to(samples):
        passes = pass_at_k(samples, correct, k)
        rates[f"pass@{k}"] = float(passes.mean())
        rates[f"pass@{k}_ci"] = interval(passes, [line["cluster"] for line in scores])
    return rates


def _failure_rates(scores: Sequence[Score]) -> dict[str, Any]:
    stops: Counter[str] = sum((Counter(line["stops"]) for line in scores), Counter())
    legal = stops["solved"] + stops["wrong"]
    return {
        **{f"{s}_rate": stops[s] / stops.total() for s in ("illegal", "malformed", "truncated")},
        "accuracy_among_legal": stops["solved"] / legal if legal else None,
        **{
            name: float(np.mean([line["baselines"][name] for line in scores]))
            for name in scores[0]["baselines"]
        },
    }
