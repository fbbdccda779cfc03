"""Figures with 95% intervals over puzzles. Puzzles of one cluster (a game) may be alike.

A figure is `{name: value, name_ci: [low, high]}`; what the data cannot give is None. A value of
None or NaN is a case to which the figure does not apply.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

Figures = dict[str, Any]
Column = Sequence[Any] | np.ndarray
_RESAMPLES = 400
FEWEST_TO_RESAMPLE = 10  # clusters; with fewer, the bootstrap's intervals are far too narrow


def share(name: str, clusters: Column, values: Column, among: Column | None = None) -> Figures:
    """The mean of values in [0, 1]."""
    clusters, values = _present(clusters, values, among)
    if not len(values):
        return _figure(name, None, None)
    return _figure(name, float(values.mean()), wilson(values, clusters))


def weighted_share(name: str, clusters: Column, values: Column, weights: Column) -> Figures:
    """The mean of values in [0, 1] of which some stand for others, and so weigh more.

    The interval is Wilson's at Kish's effective sample size. It errs on the wide side, since it
    takes each cluster for a single coin flip.
    """
    middle = float(np.average(values, weights=weights))
    totals = np.bincount(np.unique(clusters, return_inverse=True)[1], weights=weights)
    if len(totals) < 2:
        return _figure(name, middle, [0.0, 1.0])
    flips = totals.sum() ** 2 / (totals @ totals)
    return _figure(name, middle, _wilson_ends(middle, flips, len(totals)))


def mean(name: str, clusters: Column, values: Column, among: Column | None = None) -> Figures:
    """The mean of any values, such as paired differences."""
    clusters, values = _present(clusters, values, among)
    count = len(set(clusters))
    if count < 2:
        return _figure(name, float(values.mean()) if count else None, None)
    middle = float(values.mean())
    half = float(special.stdtrit(count - 1, 0.975) * np.sqrt(_variance_of_mean(values, clusters)))
    # Values that are all alike, as when neither of two models solves any puzzle, bound nothing.
    return _figure(name, middle, [middle - half, middle + half] if np.ptp(values) else None)


def resampled(clusters: Column, statistics: Callable[[np.ndarray], Figures]) -> Figures:
    """Figures that are functions of a weight for each puzzle, by the bootstrap."""
    places = np.unique(clusters, return_inverse=True)[1]
    count = places.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    with np.errstate(divide="ignore", invalid="ignore"):
        whole = statistics(np.ones(len(places)))
        again = [statistics(draw[places].astype(float)) for draw in draws]
    figures: Figures = {}
    for name, value in whole.items():
        values = np.array([each[name] for each in again])
        values = values[np.isfinite(values)]
        is_stable = count >= FEWEST_TO_RESAMPLE and len(values) > 0.9 * _RESAMPLES
        ends = np.quantile(values, [0.025, 0.975]).tolist() if is_stable else None
        figures |= _figure(name, *((float(value), ends) if np.isfinite(value) else (None, None)))
    return figures


def wilson(scores: np.ndarray, clusters: Column) -> list[float]:
    """Wilson's interval, at the number of coin flips that would give the observed variance.

    Unlike mean ± 2 errors it stays inside [0, 1], and keeps a width when nothing is solved.
    """
    middle, count = float(scores.mean()), len(set(clusters))
    if count < 2:
        return [0.0, 1.0]
    variance = _variance_of_mean(scores, clusters)
    flips = middle * (1 - middle) / variance if variance > 1e-18 else count
    return _wilson_ends(middle, flips, count)


def _wilson_ends(middle: float, flips: float, clusters: int) -> list[float]:
    z2 = float(special.stdtrit(clusters - 1, 0.975)) ** 2
    centre = (flips * middle + z2 / 2) / (flips + z2)
    half = np.sqrt(z2 * (flips * middle * (1 - middle) + z2 / 4)) / (flips + z2)
    return [float(np.clip(centre - half, 0, middle)), float(np.clip(centre + half, middle, 1))]


def _variance_of_mean(values: np.ndarray, clusters: Column) -> float:
    places = np.unique(clusters, return_inverse=True)[1]
    totals = np.bincount(places, weights=values - values.mean())
    return len(totals) / (len(totals) - 1) * float(totals @ totals) / len(values) ** 2


def _present(
    clusters: Column, values: Column, among: Column | None
) -> tuple[np.ndarray, np.ndarray]:
    values = np.array(values, dtype=float)
    kept = ~np.isnan(values) & np.asarray(True if among is None else among, dtype=bool)
    return np.array(clusters)[kept], values[kept]


def _figure(name: str, value: float | None, ends: list[float] | None) -> Figures:
    return {name: value, f"{name}_ci": ends}
