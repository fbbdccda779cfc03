"""One effect out of a linear regression, with an interval that holds for a few clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from chesslm.fit.estimates import Estimate, estimate

_TINY = 1e-8


@dataclass(frozen=True)
class Effect:
    value: float
    # A standard error and its degrees of freedom, for each way to cluster the runs that gives one.
    errors: Sequence[tuple[float, float]]

    def interval(self, tail: float = 0.025) -> Estimate:
        """The widest of them, leaving out `tail` on each side."""
        halves = [special.stdtrit(freedom, 1 - tail) * error for error, freedom in self.errors]
        return estimate(self.value, max(halves, default=None))


class Regression:
    """Least squares of y on some columns and a constant."""

    def __init__(self, columns: Sequence[np.ndarray], y: np.ndarray) -> None:
        self.design = np.column_stack([*columns, np.ones(len(y))])
        self.solver = np.linalg.pinv(self.design, rcond=_TINY)
        self.to_residuals = np.eye(len(y)) - self.design @ self.solver
        self.y, self.residuals = y, self.to_residuals @ y

    def effect(self, weights: Sequence[float], groupings: Sequence[np.ndarray]) -> Effect | None:
        """A weighted sum of the first coefficients. None if the columns cannot tell it apart."""
        per_run = self._per_run(weights)
        if per_run is None:
            return None
        errors = [self._clustered_error(per_run, groups) for groups in groupings]
        return Effect(float(per_run @ self.y), [each for each in errors if each])

    def pooled_effect(self, weights: Sequence[float]) -> Effect | None:
        """The same for independent runs of equal variance, as in an analysis of variance."""
        per_run, freedom = self._per_run(weights), round(np.trace(self.to_residuals))
        if per_run is None or not freedom:
            return None
        variance = self.residuals @ self.residuals / freedom * (per_run @ per_run)
        return Effect(float(per_run @ self.y), [(float(np.sqrt(variance)), freedom)])

    def _per_run(self, weights: Sequence[float]) -> np.ndarray | None:
        """The weight of each run's y in the effect."""
        padded = np.pad(np.array(weights, float), (0, self.design.shape[1] - len(weights)))
        per_run = padded @ self.solver
        return per_run if np.allclose(per_run @ self.design, padded, atol=1e-6) else None

    def _clustered_error(
        self, per_run: np.ndarray, groups: np.ndarray
    ) -> tuple[float, float] | None:
        """Bell and McCaffrey's cluster-robust error (CR2), and its degrees of freedom.

        None if the effect rests on one cluster, whose luck no residual can show.
        """
        scores = []
        for group in np.unique(groups):
            own = groups == group
            freedom, directions = np.linalg.eigh(self.to_residuals[np.ix_(own, own)])
            along, is_free = per_run[own] @ directions, freedom > _TINY
            if np.linalg.norm(along[~is_free]) > 1e-6 * np.linalg.norm(per_run):
                return None
            # A fit follows a cluster's luck and hides part of it, so the residuals are scaled up.
            scaled = directions[:, is_free] @ (along[is_free] / np.sqrt(freedom[is_free]))
            scores.append(scaled @ self.to_residuals[own])
        by_cluster = np.array(scores)
        overlaps = by_cluster @ by_cluster.T
        error = np.linalg.norm(by_cluster @ self.y)
        return float(error), float(np.trace(overlaps) ** 2 / (overlaps**2).sum())


def residuals(y: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """The part of y that the columns and a constant do not explain."""
    design = np.column_stack([*columns, np.ones(len(y))])
    return y - design @ np.linalg.lstsq(design, y, rcond=_TINY)[0]
