"""From each problem's score to pass@k and the other figures that are reported. Needs no model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired

import numpy as np

from chesslm.eval.intervals import Figures, mean, share, weighted_share
from chesslm.tasks import baselines
from chesslm.tasks.protocol import Likelihood, Stop

# Beside pass@k on the terminal: how each is printed, and what a reader must know of it.
_FURTHER_FIGURES = {
    "rare_accuracy": ("7.1%", "pass@1 where the answer is rare in training"),
    "legal_move_accuracy": ("7.1%", "uses the rules: the likeliest legal move is played"),
    "trace_truth": ("7.1%", "of a trace's statements are true by the rules"),
    "solution_logprob": ("7.2f", "nats"),
}


class Score(Likelihood):
    """One problem's score: a line of `scores.jsonl`. Only `eval` adds the optional fields."""

    id: str
    cluster: str
    labels: dict[str, Sequence[str]]
    stops: Mapping[Stop, int]  # how many of its rollouts ended in each way
    baselines: dict[str, float]
    first_response: str
    first_stop: Stop
    trace_truth: NotRequired[float]  # the mean share of a trace's statements that are true
    is_rare: NotRequired[bool]  # whether its answer is, in the training set
    coverage_k: NotRequired[int]
    coverage: NotRequired[float | None]  # None if other problems stand for it
    coverage_weight: NotRequired[float]


def pass_at_k(samples: int, correct_P: np.ndarray, k: int) -> np.ndarray:
    """For each problem, the chance that k of its samples hold a right one: 1 - C(n-c,k)/C(n,k)."""
    drawn = np.arange(k)
    misses = (samples - correct_P[:, None] - drawn).clip(min=0) / (samples - drawn)
    return 1 - misses.prod(axis=1)


def powers_up_to(samples: int) -> list[int]:
    """The values of k that are reported."""
    return sorted({2**power for power in range(samples.bit_length())} | {samples})


def summarise(scores: Sequence[Score]) -> Figures:
    """The figures over all problems, and again for each source, which are rarely alike."""
    sources = {name: _with_breakdown(part) for name, part in _by("source", scores).items()}
    return _with_breakdown(scores) | {"by_source": sources}


def paired(first: Sequence[Score], second: Sequence[Score]) -> dict[str, Figures]:
    """For each source, the second model's pass@1, and its lead over the first, puzzle by puzzle."""

    firsts, figures = {line["id"]: _pass_rate(line) for line in first}, {}
    for source, part in _by("source", second).items():
        leads = [_pass_rate(line) - firsts[line["id"]] for line in part]
        figures[source] = _pass_rates(part) | mean("lead", [x["cluster"] for x in part], leads)
    return figures


def flatten(summary: Figures, prefix: str) -> dict[str, float]:
    """A summary's headline numbers, as metrics."""
    parts = {prefix: summary} | {f"{prefix}/{s}": part for s, part in summary["by_source"].items()}
    return {
        f"{name}/{key}": value
        for name, part in parts.items()
        for key, value in part.items()
        if isinstance(value, float)
    }


def present(result: Figures, out: Path) -> None:
    labels = [f" [{key}]" for key in ("synthetic", "may_be_contaminated") if result[key]]
    for source, part in result["by_source"].items():
        print(f"{source}: {part['puzzles']:,} {result['split']} puzzles{''.join(labels)}")
        for k in powers_up_to(result["samples"]):
            _print_figure(part, f"pass@{k}")
        if baseline := baselines.strongest(part):
            print(f"  {baseline.sentence()}")
        for key, (style, note) in _FURTHER_FIGURES.items():
            _print_figure(part, key, style, note)
        before_rl = result.get("curve", [result])[0]["by_source"][source]
        _print_figure(before_rl, "coverage", note=f"pass@{before_rl.get('coverage_k')} before RL")
        always = " or ".join(result.get("fixed_answers", {}).values())
        _print_figure(part, "fixed_answer", note=f"always answering {always}")
        for key in ("safe_check", "random_check", "chance"):
            _print_figure(part, key)
        for key in ("illegal_rate", "malformed_rate", "truncated_rate"):
            _print_figure(part, key)
    for other in result.get("compared", []):
        doubt = " [may_be_contaminated]" if other["may_be_contaminated"] else ""
        for source, part in other["by_source"].items():
            print(f"{other['model']} on {part['puzzles']:,} of the {source} puzzles{doubt}")
            _print_figure(part, "pass@1")
            _print_figure(part, "lead", "+7.1%", "over the first model, paired by puzzle")
    if lacking := result.get("without_history"):
        print(f"Not scored: {lacking:,} puzzles lack their game, which this model needs.")
    print(f"By difficulty, theme and checkpoint: {out / 'result.json'}")


def _print_figure(part: Figures, key: str, style: str = "7.1%", note: str = "") -> None:
    if part.get(key) is None:
        return
    ends = " to ".join(format(end, style).strip() for end in part.get(f"{key}_ci") or [])
    cells = [f"{key:20}{part[key]:{style}}", ends and f"(95%: {ends})", note]
    print("  " + "  ".join(filter(None, cells)))


def _by(label: str, scores: Sequence[Score]) -> dict[str, list[Score]]:
    names = sorted({name for line in scores for name in line["labels"][label]})
    return {name: [line for line in scores if name in line["labels"][label]] for name in names}


def _with_breakdown(scores: Sequence[Score]) -> Figures:
    figures = _pass_rates(scores) | _failure_rates(scores) | _trace_truth(scores)
    figures |= _rare_accuracy(scores) | _likelihoods(scores) | _coverage(scores)
    for label in (label for label in scores[0]["labels"] if label != "source"):
        figures[f"by_{label}"] = {name: _pass_rates(x) for name, x in _by(label, scores).items()}
    return figures


def _pass_rates(scores: Sequence[Score]) -> Figures:
    samples, clusters = sum(scores[0]["stops"].values()), [line["cluster"] for line in scores]
    correct_P = np.array([line["stops"].get("solved", 0) for line in scores])
    rates: Figures = {"puzzles": len(scores)}
    for k in powers_up_to(samples):
        rates |= share(f"pass@{k}", clusters, pass_at_k(samples, correct_P, k))
    return rates


def _failure_rates(scores: Sequence[Score]) -> Figures:
    stops: Counter[str] = sum((Counter(line["stops"]) for line in scores), Counter())
    legal = stops["solved"] + stops["wrong"]
    baselines = {
        name: float(np.mean([line["baselines"][name] for line in scores]))
        for name in scores[0]["baselines"]
    }
    return {
        **{f"{s}_rate": stops[s] / stops.total() for s in ("illegal", "malformed", "truncated")},
        "accuracy_among_legal": stops["solved"] / legal if legal else None,
        "chance": next(iter(baselines.values())),
        **baselines,
    }


def _trace_truth(scores: Sequence[Score]) -> Figures:
    truths = [line.get("trace_truth") for line in scores]
    has_any = any(truth is not None for truth in truths)
    return share("trace_truth", [line["cluster"] for line in scores], truths) if has_any else {}


def _pass_rate(line: Score) -> float:
    return line["stops"].get("solved", 0) / sum(line["stops"].values())


def _rare_accuracy(scores: Sequence[Score]) -> Figures:
    if "is_rare" not in scores[0]:
        return {}
    rare = [line for line in scores if line["is_rare"]]
    solved = [_pass_rate(line) for line in rare]
    clusters = [line["cluster"] for line in rare]
    return share("rare_accuracy", clusters, solved) | {"rare_puzzles": len(rare)}


def _likelihoods(scores: Sequence[Score]) -> Figures:
    clusters = [line["cluster"] for line in scores]
    figures: Figures = {}
    if "legal_move_solves" in scores[0]:
        solves = [line["legal_move_solves"] for line in scores]
        figures |= share("legal_move_accuracy", clusters, solves)
    if cases := Counter(line["logprob_case"] for line in scores if "logprob_case" in line):
        logprobs = [line.get("solution_logprob") for line in scores]
        figures |= mean("solution_logprob", clusters, logprobs)
        figures["solution_logprob_cases"] = dict(sorted(cases.items()))
    return figures


def _coverage(scores: Sequence[Score]) -> Figures:
    if not (known := [line for line in scores if line.get("coverage_weight")]):
        return {}
    figures = weighted_share(
        "coverage",
        [line["cluster"] for line in known],
        [line["coverage"] for line in known],
        [line["coverage_weight"] for line in known],
    )
    return figures | {"coverage_k": known[0]["coverage_k"]}
