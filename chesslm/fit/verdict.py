"""The rule that gives the verdict, and the sentences that explain it. See docs/statistics.md."""

import numpy as np

from chesslm.fit import assumptions, held_out
from chesslm.fit.estimates import Estimate, is_beyond
from chesslm.fit.fit_data import FitData, Lines
from chesslm.fit.result import AtEqualCompute, Predictor, Relation, Verdict
from chesslm.fit.trend import SIGNIFICANCE, effect_of_loss, trend_p
from chesslm.fit.wording import p_value, points


def predicts(data: FitData, y: np.ndarray, effect: Estimate | None) -> bool:
    """Whether loss passes both tests as a predictor of y, on which it has this effect."""
    return _has_a_trend(data, y, effect) and _wins_held_out(data, y)


def _has_a_trend(data: FitData, y: np.ndarray, effect: Estimate | None) -> bool:
    if not is_beyond(effect, 0):
        return False
    p = trend_p(data, y)
    return p is not None and p < SIGNIFICANCE


def _wins_held_out(data: FitData, y: np.ndarray) -> bool:
    return all(
        scheme in data.holdouts
        and held_out.error(data, [data.loss], y, scheme)
        < held_out.error(data, [], y, scheme) - 1e-9
        for scheme in ("run", "trunk")
    )


def inconclusive(sentence: str, next_step: str | None) -> Verdict:
    return Verdict(verdict="inconclusive", sentence=sentence, next_step=next_step)


def at_equal(data: FitData, lines: Lines) -> AtEqualCompute:
    """How accuracy at one amount of RL compute goes with loss, and the verdict on that."""
    relation = held_out.relation(data, lines.accuracy)
    return AtEqualCompute(
        **relation,
        **_decide(data, relation, lines),
        reference=lines.reference,
        is_extrapolated=lines.is_extrapolated.tolist(),
    )


def _decide(data: FitData, relation: Relation, lines: Lines) -> Verdict:
    if obstacle := assumptions.of_level(data, lines):
        return inconclusive(obstacle.sentence, obstacle.next_step)
    loss, mean, p = relation["rmse"], relation["rmse_of_mean"], relation["trend_p"]
    if p is None or not {"run", "trunk"} <= loss.keys():
        return inconclusive(
            "The runs are too much alike to predict one pretraining run's results from the others.",
            assumptions.more_runs(data),
        )
    subject = f"accuracy after RL, at equal RL {lines.unit}"
    evidence = (
        f"Predicting a held-out run from its loss is off by {points(loss['run'])} percentage "
        f"points (RMSE), and guessing the average by {points(mean['run'])}. With a whole "
        f"pretraining run held out, the errors are {points(loss['trunk'])} and "
        f"{points(mean['trunk'])}. The trend in ranks has {p_value(p)}."
    )
    has_a_trend = _has_a_trend(data, lines.accuracy, effect_of_loss(data, lines.accuracy))
    wins = _wins_held_out(data, lines.accuracy)
    if p < SIGNIFICANCE and not has_a_trend:
        evidence += " But the interval of its size in points does not exclude zero."
    if has_a_trend and wins:
        twist = ", though here higher loss ends better" * ((relation["spearman"] or 0) > 0)
        sentence = f"Pretraining loss predicts {subject}{twist}. {evidence}"
        return Verdict(verdict="predicts", sentence=sentence, next_step=None)
    if not has_a_trend and not wins:
        sentence = f"Pretraining loss is not shown to predict {subject}. {evidence}"
        return Verdict(verdict="does_not_predict", sentence=sentence, next_step=None)
    return inconclusive(
        f"The evidence is mixed on whether pretraining loss predicts {subject}. {evidence}",
        assumptions.more_runs(data),
    )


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
