"""Uncertainty when runs come in families.

Branches of one trunk share its luck, so the trunk is the unit: every interval and test refits
without each trunk in turn (the cluster jackknife), and takes t with one degree of freedom fewer
than there are trunks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from chesslm.laws.curves import fit_plane

MIN_TRUNKS = 3
# Which runs to use, as a boolean for each.
Mask = np.ndarray
# A `value`, and the `low` and `high` ends of its 95% interval: None with too few trunks.
Estimate = dict[str, Any]


def folds(groups: np.ndarray) -> list[Mask]:
    """For each group, all the other runs."""
    return [groups != group for group in np.unique(groups)]


def trunk_folds(trunks: np.ndarray) -> list[Mask]:
    return folds(trunks) if len(set(trunks)) >= MIN_TRUNKS else []


def standard_error(value: Any, refits: Sequence[Any]) -> np.ndarray:
    # Centred on the full fit, not on the refits' mean: the safer form with few clusters.
    return np.sqrt((len(refits) - 1) * np.mean((np.array(refits) - value) ** 2, axis=0))


def estimate(value: Any, refits: Sequence[Any], scatter: float = 0.0) -> Estimate:
    """With `scatter`, the spread of single runs, the interval is for a new run."""
    if not len(refits):
        return {"value": value, "low": None, "high": None}
    half = special.stdtrit(len(refits) - 1, 0.975) * np.hypot(
        standard_error(value, refits), scatter
    )
    return {"value": value, "low": value - half, "high": value + half}


def jackknife(statistic: Callable[[Mask], Any], trunks: np.ndarray) -> Estimate:
    refits = [statistic(kept) for kept in trunk_folds(trunks)]
    return estimate(statistic(np.ones(len(trunks), bool)), refits)


def clipped(interval: Estimate, lowest: float = 0, highest: float = 1) -> Estimate:
    return {k: v if v is None else np.clip(v, lowest, highest) for k, v in interval.items()}


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1; ties share their mean rank. Rounding keeps float noise from breaking a tie."""
    _, which, counts = np.unique(values.round(12), return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] / len(values)


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    if len(x) < 3 or not np.ptp(ranks(x)) or not np.ptp(ranks(y)):
        return None
    return float(np.corrcoef(ranks(x), ranks(y))[0, 1])


def trend_p(
    x: np.ndarray, y: np.ndarray, trunks: np.ndarray, known: Sequence[np.ndarray] = ()
) -> float | None:
    """Two-sided p for "y's rank does not move with x's", given the `known` variables.

    Ranks make it indifferent to the trend's shape, and to one wild run.
    """
    variables, y = [ranks(each) for each in (x, *known)], ranks(y)
    whole, kept = fit_plane(variables, y), trunk_folds(trunks)
    if not kept or not whole.is_identified:
        return None
    slope = whole.weights[0]
    refits = [fit_plane([each[k] for each in variables], y[k]).weights[0] for k in kept]
    t = abs(slope) / max(float(standard_error(slope, refits)), 1e-9)
    return float(2 * special.stdtr(len(kept) - 1, -t))
