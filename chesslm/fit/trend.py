"""The trend of a score with loss: its rank correlation, its p and its size."""

from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from chesslm.fit.clusters import Mask, folds, jackknife_variance
from chesslm.fit.estimates import Band, Estimate, band, clipped, ends, estimate
from chesslm.fit.fit_data import FitData
from chesslm.fit.regression import Regression, residuals

SIGNIFICANCE = 0.05
_TINY = 1e-12
_BAND_KNOTS = 9  # between which a band's width is interpolated


def ranks(values: np.ndarray) -> np.ndarray:
    # Rounding keeps float noise from breaking a tie.
    return stats.rankdata(values.round(12)) / len(values)


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    x, y = ranks(x), ranks(y)
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return None
    return float(np.corrcoef(x, y)[0, 1])


def trend_p(data: FitData, y: np.ndarray, known: Sequence[np.ndarray] = ()) -> float | None:
    """Two-sided p for "y's rank does not move with the loss's", given the `known` variables.

    Ranks make it indifferent to the trend's shape, and to one wild run.
    """
    clusters, loss, y = data.clusters, ranks(data.loss), ranks(y)
    others = [ranks(each) for each in known]
    if clusters.has_few_orders:  # their luck cannot be measured, so it is taken out
        others += clusters.order_luck(ranks(data.tokens))

    def slope(kept: Mask) -> float:
        x = residuals(loss[kept], [each[kept] for each in others])
        return x @ y[kept] / (x @ x) if x @ x > _TINY else 0.0

    loss_left, y_left = residuals(loss, others), residuals(y, others)
    if not clusters.groupings or loss_left @ loss_left < _TINY:
        return None
    value = slope(np.ones(len(y), bool))
    # The variance of the slope if y's ranks were dealt to the models at random.
    freedom = max(1, len(set(data.models)) - 1 - len(others))
    by_chance = (y_left @ y_left) / (loss_left @ loss_left) / freedom
    p_values = []
    for groups in clusters.groupings:
        refits = [slope(kept) for kept in folds(groups)]
        # Ranks are coarse, so a few clusters can agree exactly and give a jackknife variance of 0.
        # As in a moderated t test, one imagined cluster that agrees only by chance prevents that.
        variance = jackknife_variance(value, refits) + by_chance / len(refits)
        t = abs(value) / np.sqrt(max(variance, _TINY))
        p_values.append(float(2 * special.stdtr(len(refits) - 1, -t)))
    return max(p_values)


def effect_of_loss(
    data: FitData, y: np.ndarray, known: Sequence[np.ndarray] = (), for_any_order: bool = True
) -> Estimate | None:
    """y at the lowest loss less y at the highest, along the least-squares line.

    With `known` variables, it is over the part of that range that they leave unexplained: the most
    that learning a run's loss as well would move a prediction.
    """
    if not data.has_range_of_loss:
        return None
    span, clusters = np.ptp(residuals(data.loss, known)), data.clusters

    def allowing_for(columns: Sequence[np.ndarray]) -> Estimate | None:
        effect = Regression([data.loss, *columns], y).effect([-span], clusters.groupings)
        return effect.interval() if effect else None

    found = allowing_for(known) if span > 1e-9 else None
    if found is None or not (for_any_order and clusters.has_few_orders):
        return found
    # The line may owe its slope to the luck of one order of data. So the interval must also hold
    # the slope among runs that read the same data.
    within = allowing_for([*known, *clusters.order_luck(np.log10(data.tokens))])
    first, second = ends(found), ends(within)
    if not (first and second):
        return estimate(found["value"])
    return Estimate(value=found["value"], low=min(*first, *second), high=max(*first, *second))


def effect_on_accuracy(data: FitData, accuracy: np.ndarray) -> Estimate | None:
    """Two accuracies differ by 100 points at most, so the interval ends there."""
    effect = effect_of_loss(data, accuracy)
    reach = max(1, abs(effect["value"])) if effect else 1  # but it always holds the line's own
    return effect and clipped(effect, -reach, reach)


def line_behind(data: FitData, y: np.ndarray, effect: Estimate, losses: np.ndarray) -> Band:
    """At these losses, the least-squares line from which `effect_of_loss` read this effect.

    Its band is the same regression's. It also holds every slope in the effect's interval.
    """

    def through_the_mean(change: float) -> np.ndarray:
        return y.mean() - change * (losses - data.loss.mean()) / np.ptp(data.loss)

    line, regression = through_the_mean(effect["value"]), Regression([data.loss], y)
    knots = np.linspace(losses.min(), losses.max(), _BAND_KNOTS)
    heights = [regression.effect([knot, 1], data.clusters.groupings) for knot in knots]
    intervals = [found for each in heights if each and (found := ends(each.interval()))]
    slopes = ends(effect)
    if slopes is None or len(intervals) < len(knots):
        return band(line, None)
    half_width = np.interp(losses, knots, np.ptp(intervals, axis=1) / 2)
    edges = np.array([line - half_width, line + half_width, *map(through_the_mean, slopes)])
    return Band(value=line.tolist(), low=edges.min(0).tolist(), high=edges.max(0).tolist())
