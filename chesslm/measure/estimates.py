"""Figures with 95% intervals over puzzles. Puzzles of one game are not taken as independent.

Each function returns `{name: value, name_ci: [low, high]}`; what the data cannot give is None.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import special

from chesslm.measure.passk import interval, variance_of_mean

Figures = dict[str, Any]
# (cluster, value). None is a case to which the figure does not apply.
Cases = Iterable[tuple[str, Any]]
_RESAMPLES = 400


def share(name: str, cases: Cases) -> Figures:
    """The mean of values in [0, 1]."""
    clusters, values = _present(cases)
    if not clusters:
        return _figure(name, None, None)
    return _figure(name, float(values.mean()), interval(values, clusters))


def mean(name: str, cases: Cases) -> Figures:
    """The mean of any values, such as paired differences."""
    clusters, values = _present(cases)
    count = len(set(clusters))
    if count < 2:
        return _figure(name, float(values.mean()) if count else None, None)
    middle = float(values.mean())
    error = np.sqrt(variance_of_mean(values, clusters))
    half = float(special.stdtrit(count - 1, 0.975) * error)
    # Values that are all alike, as when neither of two models solves any puzzle, bound nothing.
    return _figure(name, middle, [middle - half, middle + half] if np.ptp(values) else None)


def resampled(clusters: Sequence[str], statistics: Callable[[np.ndarray], Figures]) -> Figures:
    """Figures that are functions of a weight for each puzzle, by the bootstrap. NaN is None."""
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
        has_interval = np.isfinite(value) and count > 1 and len(values) > 0.9 * _RESAMPLES
        ends = np.quantile(values, [0.025, 0.975]).tolist() if has_interval else None
        figures |= _figure(name, float(value) if np.isfinite(value) else None, ends)
    return figures


def _present(cases: Cases) -> tuple[list[str], np.ndarray]:
    kept = [(cluster, value) for cluster, value in cases if value is not None]
    return [cluster for cluster, _ in kept], np.array([value for _, value in kept], dtype=float)


def _figure(name: str, value: float | None, ends: list[float] | None) -> Figures:
    return {name: value, f"{name}_ci": ends}
