"""Rank correlation, and the test that one figure's rank moves with another's."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from chesslm.fit.clusters import Mask, folds, jackknife_variance
from chesslm.fit.fit_data import FitData
from chesslm.fit.regression import residuals

SIGNIFICANCE = 0.05
_TINY = 1e-12


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1; ties share their mean rank. Rounding keeps float noise from breaking a tie."""
    _, which, counts = np.unique(values.round(12), return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] / len(values)


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    if len(x) < 3 or not np.ptp(ranks(x)) or not np.ptp(ranks(y)):
        return None
    return float(np.corrcoef(ranks(x), ranks(y))[0, 1])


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
    # The variance of the slope if y's ranks were dealt to the runs at random.
    by_chance = (y_left @ y_left) / (loss_left @ loss_left) / max(1, len(y) - 1 - len(others))
    p_values = []
    for groups in clusters.groupings:
        refits = [slope(kept) for kept in folds(groups)]
        # Ranks are coarse, so a few clusters can agree exactly and give a jackknife variance of 0.
        # As in a moderated t test, one imagined cluster that agrees only by chance prevents that.
        variance = jackknife_variance(value, refits) + by_chance / len(refits)
        t = abs(value) / np.sqrt(max(variance, _TINY))
        p_values.append(float(2 * special.stdtr(len(refits) - 1, -t)))
    return max(p_values)
