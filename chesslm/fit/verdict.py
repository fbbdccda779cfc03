"""The rule that gives the verdict, and the sentences that explain it. See docs/fit.md."""

from typing import NamedTuple

import numpy as np

from chesslm.fit import held_out
from chesslm.fit.clusters import MIN_CLUSTERS
from chesslm.fit.estimates import Estimate, ends, is_beyond
from chesslm.fit.fit_data import FitData, Lines
from chesslm.fit.result import AtEqualCompute, Predictor, Relation, Verdict
from chesslm.fit.trend import SIGNIFICANCE, effect_of_loss
from chesslm.fit.wording import count, p_value, points, signed

MIN_DESIGNS = 6
_FLOOR = 0.01  # where the data give no baseline
_MIN_RUNS_OFF_THE_FLOOR = 3


def inconclusive(sentence: str, next_step: str) -> Verdict:
    return Verdict(verdict="inconclusive", sentence=sentence, next_step=next_step)


NO_RUNS = inconclusive("No run has finished yet.", "Finish a run.")


def at_equal(data: FitData, lines: Lines) -> AtEqualCompute:
    """How accuracy at one amount of RL compute goes with loss, and the verdict on that."""
    relation = held_out.relation(data, lines.accuracy)
    return AtEqualCompute(
        **relation,
        **_decide(data, relation, lines.unit),
        reference=lines.reference,
        is_extrapolated=lines.is_extrapolated.tolist(),
    )


def _decide(data: FitData, relation: Relation, unit: str) -> Verdict:
    if found := obstacle(data):
        return found
    loss, mean, p = relation["rmse"], relation["rmse_of_mean"], relation["trend_p"]
    if p is None or not {"run", "trunk"} <= loss.keys():
        return inconclusive(
            "The runs are too much alike to predict one pretraining run's results from the others.",
            more_runs(data),
        )
    subject = f"accuracy after RL, at equal RL {unit}"
    evidence = (
        f"Predicting a held-out run from its loss is off by {points(loss['run'])} percentage "
        f"points (RMSE), and guessing the average by {points(mean['run'])}. With a whole "
        f"pretraining run held out, the errors are {points(loss['trunk'])} and "
        f"{points(mean['trunk'])}. The trend in ranks has {p_value(p)}."
    )
    passed = tests(data, relation)
    if p < SIGNIFICANCE and not passed.trend:
        evidence += " But the interval of its size in points does not exclude zero."
    if all(passed):
        twist = ", though here higher loss ends better" * ((relation["spearman"] or 0) > 0)
        sentence = f"Pretraining loss predicts {subject}{twist}. {evidence}"
        return Verdict(verdict="predicts", sentence=sentence, next_step=None)
    if not any(passed):
        sentence = f"Pretraining loss is not shown to predict {subject}. {evidence}"
        return Verdict(verdict="does_not_predict", sentence=sentence, next_step=None)
    return inconclusive(
        f"The evidence is mixed on whether pretraining loss predicts {subject}. {evidence}",
        more_runs(data),
    )


class Passed(NamedTuple):
    held_out: bool
    trend: bool


def tests(data: FitData, relation: Relation) -> Passed:
    """The two tests of whether loss predicts a score."""
    loss, mean, p = relation["rmse"], relation["rmse_of_mean"], relation["trend_p"]
    wins = [scheme in loss and loss[scheme] < mean[scheme] - 1e-9 for scheme in ("run", "trunk")]
    effect = effect_of_loss(data, np.array(relation["values"]))
    return Passed(all(wins), p is not None and p < SIGNIFICANCE and is_beyond(effect, 0))


def more_runs(data: FitData) -> str:
    if data.clusters.has_few_orders:
        return (
            f"Use {MIN_CLUSTERS} seeds or more, or {MIN_CLUSTERS} sizes that each read the data "
            "in an order of their own (independent_seeds=true)."
        )
    return "Add seeds, and widen the range of sizes and budgets."


def at_a_limit(data: FitData) -> Verdict | None:
    """Whether the scores are too low or too high to tell runs apart."""
    lasts = [run.last for run in data.runs]
    off_the_floor = sum(
        (row.accuracy if row.accuracy_low is None else row.accuracy_low)
        > max(_FLOOR, row.chance or 0, row.fixed_answer or 0)
        for row in lasts
    )
    if off_the_floor < min(_MIN_RUNS_OFF_THE_FLOOR, len(lasts)):
        fixed = lasts[0].fixed_answer
        floor = "chance" if fixed is None else f"the best fixed answer ({fixed:.1%})"
        return inconclusive(
            f"Accuracy is at the floor: {off_the_floor} of {count(len(lasts), 'run')} clearly "
            f"beat {floor}, so there is little to predict.",
            "Pretrain on more tokens, or score easier puzzles.",
        )
    if data.final.min() > 1 - _FLOOR:
        return inconclusive("Every run solves nearly every puzzle.", "Score harder puzzles.")
    return None


def obstacle(data: FitData) -> Verdict | None:
    """Why these runs cannot show what loss predicts, and what to run next."""
    designs, trunks = len(set(data.designs)), len(set(data.clusters.trunks))
    if found := at_a_limit(data):
        return found
    if len(data.runs) > 1 and not data.has_range_of_loss:
        return inconclusive(
            f"All runs have about the same loss, to within {np.ptp(data.loss):.3f} nats, so they "
            "cannot show what a lower loss brings.",
            "Vary the size and the budget.",
        )
    if designs < MIN_DESIGNS:
        return inconclusive(
            f"The runs cover {count(designs, 'pair')} of size and budget, which is too few to "
            f"test a prediction on. That needs {MIN_DESIGNS}.",
            "Add sizes or budgets.",
        )
    if trunks < MIN_CLUSTERS:
        return inconclusive(
            f"The runs branch from {count(trunks, 'pretraining run')}, which is too few to rule "
            f"out luck. That needs {MIN_CLUSTERS}.",
            more_runs(data) if data.clusters.has_few_orders else "Add a size or a seed.",
        )
    return None


def about_competitors(predictors: dict[str, Predictor]) -> str | None:
    others = {name: each for name, each in predictors.items() if "rmse_with_loss" in each}
    if not others:
        return None
    best = min(others, key=lambda name: others[name]["rmse"]["run"])
    adds = {
        True: "Knowing the loss as well improves on it.",
        False: "Knowing the loss as well is not shown to improve on it.",
        None: "These runs cannot show whether knowing the loss as well improves on it.",
    }[others[best]["loss_adds"]]
    return (
        f"The best competing predictor is {held_out.NAMES[best]}, with a leave-one-out RMSE of "
        f"{points(others[best]['rmse']['run'])} percentage points against "
        f"{points(predictors['loss']['rmse']['run'])} for loss. {adds}"
    )


def about_size(data: FitData, effect: Estimate | None) -> str:
    if effect is None:
        return "Too few runs of different sizes share a loss to tell whether they end alike."
    finding = f"At equal loss, ten times the parameters changes accuracy by {signed(effect)}"
    interval = ends(effect)
    if interval is None:
        return f"{finding}, but there are too few pretraining runs to tell that from noise."
    if interval[0] <= 0 <= interval[1]:
        return f"{finding}: no difference between sizes is shown."
    if data.clusters.has_few_orders:
        return f"{finding}, which may be the luck of the order of data that the sizes share."
    return f"{finding}: runs of equal loss but different size do not end exactly alike."
