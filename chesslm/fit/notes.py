"""What a reader must know before quoting a fit: its labels and its notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chesslm.fit import assumptions
from chesslm.fit.clusters import MIN_CLUSTERS, Clusters, copies_among
from chesslm.fit.estimates import ends, is_within
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import ScoredRun
from chesslm.fit.questions import named
from chesslm.fit.result import LossCoefficients, Origin, Questions
from chesslm.fit.wording import count, examples, listed, signed
from chesslm.tasks import baselines

SYNTHETIC, VALIDATION, IN_TROUBLE = "synthetic data", "validation puzzles", "runs in trouble"
_LEAST_EXPONENT = 1e-3
_TROUBLE = {
    "diverged": "training diverged",
    "missed_target": "a missed target loss",
    "no_signal": "no reward signal in RL",
    "lost_format": "malformed answers",
    "losing_format": "a rise in malformed answers",
    "solving_less": "a fall in the solved rate",
    "more_illegal": "a rise in illegal answers",
    "format_not_learnt": "SFT did not teach the format",
    "dropped_traces": "traces dropped",
    "rate_at_edge": "a learning rate at the edge of those tried",
    "limit_too_low": "too low a token limit",
}


def labels(runs: Sequence[ScoredRun], missing: Sequence[str]) -> list[str]:
    conditions = {
        SYNTHETIC: any(run.last.synthetic for run in runs),
        VALIDATION: any(run.last.split == "val" for run in runs),
        "may be contaminated": any(run.last.may_be_contaminated for run in runs),
        IN_TROUBLE: any(run.trouble for run in runs),
        "mixed code versions": len(_runs_by_code(runs)) > 1,
        "unfinished": bool(missing),
    }
    return [label for label, applies in conditions.items() if applies]


def origin_of(are_synthetic: Sequence[bool | None]) -> Origin:
    """Data are called real only if all of their parts say so."""
    if any(are_synthetic):
        return "synthetic"
    return "real" if are_synthetic and None not in are_synthetic else "unknown"


def about_trouble(runs: Sequence[ScoredRun]) -> Iterator[str]:
    troubled = [
        f"{run.name} ({', '.join(_TROUBLE.get(code, code) for code in run.trouble)})"
        for run in runs
        if run.trouble
    ]
    if troubled:
        yield f"These runs were in trouble, and are still counted: {'; '.join(troubled)}."


def without_trouble(found: Questions) -> Iterator[str]:
    answers = [f"{each['answer']} ({name})" for name, each in named(found).items()]
    yield f"Without the runs in trouble, the answers are {listed(answers)}."


def about_code(runs: Sequence[ScoredRun]) -> Iterator[str]:
    versions = [
        f"{code} worked on {examples(names)}" for code, names in _runs_by_code(runs).items()
    ]
    if len(versions) > 1:
        yield (
            f"The runs were made by {len(versions)} versions of the code, so a difference between "
            f"them may come from a change to it: {'; '.join(versions)}."
        )


def _runs_by_code(runs: Sequence[ScoredRun]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for run in runs:
        for version in run.code:
            names[version].append(run.name)
    return names


def about_answers(found: Questions, margin: float) -> Iterator[str]:
    """What the verdict alone would hide."""
    gain = found["beyond_sft"]["mean_gain"]
    if gain and (is_within(gain, margin) if ends(gain) else abs(gain["value"]) < margin):
        yield (
            f"RL played little or no part: on average it changed accuracy by {signed(gain)}. What "
            "loss predicts here is mostly the accuracy that the models had before RL."
        )
    if found["loss_is_enough"]["answer"] == "no":
        yield "Runs of equal loss do not end alike, yet the verdict and the scaling law pool them."


def about_copies(runs: Sequence[ScoredRun]) -> Iterator[str]:
    if copies := [f"{copy} (of {original})" for copy, original in copies_among(runs).items()]:
        yield f"Left out, as copies that repeat every number of another run: {examples(copies)}."


def about_independence(data: FitData) -> Iterator[str]:
    if (models := len(set(data.models))) < len(data.runs):
        yield (
            f"The {len(data.runs)} runs start from only {count(models, 'pretrained model')}. "
            "Runs of one model are held out together, and count as one trunk."
        )
    if not data.clusters.groupings:
        trunks = len(set(data.clusters.trunks))
        yield f"There are no intervals: they need {MIN_CLUSTERS} pretraining runs, not {trunks}."
    elif data.clusters.has_few_orders:
        orders = count(len(set(data.clusters.orders)), "order")
        guess = " Runs with one `seed` are taken to share one, unless `data_order` says otherwise."
        yield (
            f"The runs read the data in only {orders}, too few to measure that luck. So trends are "
            "tested among runs that read the same data, and the bands and coefficients hold for "
            "these orders only." + guess * (not all(run.last.data_order for run in data.runs))
        )
    yield from about_trunks(data.runs)


def about_trunks(runs: Sequence[ScoredRun]) -> Iterator[str]:
    if not all(run.last.trunk or run.last.target_loss for run in runs):
        yield (
            "Runs with no `trunk` are taken as pretrained independently. If some branch from one "
            "pretraining run, add a `trunk` column: the intervals are too narrow without it."
        )


def about_measures(data: FitData) -> Iterator[str]:
    lines = data.by_flops
    if lines.is_extrapolated.any():
        yield (
            f"Accuracy at {lines.reference:.2g} RL FLOPs is extrapolated for "
            f"{lines.is_extrapolated.sum()} of {count(len(data.runs), 'run')}."
            + " So runs are compared at equal rollouts."
            * (data.judged is not lines)
        )
    if untested := assumptions.untested_scores(data):
        yield untested.sentence
    baseline = baselines.strongest(dict(data.runs[0].last))
    if baseline and data.final.max() <= baseline.score:
        yield f"No run beats {baseline.name}, which needs no model and scores {baseline.score:.1%}."


def about_loss_law(law: LossCoefficients | None, clusters: Clusters) -> Iterator[str]:
    if law is None:
        yield "There is no scaling law for loss: it needs 4 runs whose size and tokens vary apart."
    elif min(law["alpha"]["value"], law["beta"]["value"]) < _LEAST_EXPONENT:
        yield "Loss does not fall with both size and tokens here, so do not quote its exponents."
    elif law["is_tied"]:
        yield "The scaling law for loss has one exponent. Two need 3 sizes × 3 budgets."
    elif law["E"]["low"] is None and clusters.groupings:
        yield (
            "The scaling law for loss rests on single pretraining runs, so its coefficients have "
            "no intervals and may be far off. Add a size, or a seed of each size."
        )
