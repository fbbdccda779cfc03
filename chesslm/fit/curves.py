"""The shapes that are fitted. Each searches its nonlinear parameters on a grid, and solves for
the rest exactly, so none can stop in a local minimum."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# Curvature is counted in e-foldings of the gradient across the data. The paper's law has about 5.
_TYPICAL_CURVATURE, _MAX_CURVATURE = 5, 16
_GRID = np.linspace(-1, 1, 33)
_TINY = 1e-20
_EXPONENTS = np.geomspace(0.02, 2, 24)
_HUBER_DELTA = 1e-2  # in log loss
_MIN_CEILING_POINTS = 6
_MIN_SHARE_OF_RISE = 0.8


@dataclass(frozen=True)
class Curve:
    """y = offset + scale·exp(growth·x), written about a centre so that growth 0 is a line."""

    centre: float
    value: float
    gradient: float
    growth: float
    weight: float = 0.0  # of a second variable, if one was fitted beside x

    def __call__(self, x: np.ndarray | float) -> np.ndarray:
        distance = np.asarray(x) - self.centre
        shape = _exponential(distance, self.growth) if self.growth else distance
        return self.value + self.gradient * shape

    def gradient_at(self, x: float) -> float:
        return self.gradient * np.exp(self.growth * (x - self.centre))


def fit_curve(x: np.ndarray, y: np.ndarray, may_curve: bool) -> Curve:
    if may_curve:
        return fit_curves(x, y, np.ones((1, len(x)), bool), may_curve)[0]
    centre, mean = float(x.sum() / len(x)), float(y.sum() / len(y))
    return Curve(centre, mean, float(_slope(x - centre, y - mean)), 0.0)


# Axes: F folds, N points, G curvatures that are tried.
def fit_curves(
    x: np.ndarray,
    y: np.ndarray,
    kept_FN: np.ndarray,
    may_curve: bool,
    beside_FN: np.ndarray | None = None,
) -> list[Curve]:
    """Least squares on each fold's points. `beside` is a second variable, with a linear effect.

    Folds with the same range of x try the same shapes, and so are fitted together.
    """
    beside_FN = np.zeros(kept_FN.shape) if beside_FN is None else beside_FN
    low_F, high_F = np.where(kept_FN, x, np.inf).min(1), np.where(kept_FN, x, -np.inf).max(1)
    has_three_F = (kept_FN & (low_F[:, None] < x) & (x < high_F[:, None])).any(1)
    by_range = defaultdict(list)
    for fold, key in enumerate(zip(low_F, high_F, has_three_F, strict=True)):
        by_range[key].append(fold)
    curves: dict[int, Curve] = {}
    for (_, _, has_three), own in by_range.items():
        folds = _Folds(x, y, kept_FN[own], beside_FN[own])
        curves |= dict(zip(own, folds.fit(may_curve and has_three), strict=True))
    return [curves[fold] for fold in range(len(kept_FN))]


class _Folds:
    """Subsets of some points, all with one range of x."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, kept_FN: np.ndarray, beside_FN: np.ndarray
    ) -> None:
        self.kept_FN, self.count_F = kept_FN.astype(float), kept_FN.sum(1)
        self.centre, self.span = float(x[kept_FN[0]].mean()), float(np.ptp(x[kept_FN[0]]))
        self.distance, self.y = x - self.centre, y
        self.beside_FN = self._centred(beside_FN)
        self.rest_FN = self._unexplained(y)

    def fit(self, may_curve: bool) -> list[Curve]:
        if self.span < 1e-12:
            return [Curve(self.centre, mean, 0.0, 0.0) for mean in self._mean(self.y).tolist()]
        growth_F = self._curvature() / self.span if may_curve else np.zeros(len(self.count_F))
        shape_FN = _exponential(self.distance, growth_F[:, None])
        gradient_F = _slope(self._unexplained(shape_FN), self.rest_FN)
        left_FN = self.y - gradient_F[:, None] * shape_FN
        terms = self._mean(left_FN), gradient_F, growth_F, _slope(self.beside_FN, left_FN)
        return [Curve(self.centre, *each) for each in np.transpose(terms).tolist()]

    def _curvature(self) -> np.ndarray:
        """With a weak pull towards a straight line, which fades as the noise does.

        Without it, one stray run at the edge turns the curve into a spike.
        """
        folds = np.arange(len(self.count_F))
        best_F, freedom_F = np.zeros(len(folds)), np.maximum(1, self.count_F - 3)
        for reach in _MAX_CURVATURE / 16 ** np.arange(3):  # each grid refines the last
            tried_FG = (best_F[:, None] + reach * _GRID).clip(-_MAX_CURVATURE, _MAX_CURVATURE)
            distinct, places = np.unique(tried_FG, return_inverse=True)
            misfit_FG = self._misfits(distinct)[folds[:, None], places.reshape(tried_FG.shape)]
            surprise_FG = freedom_F[:, None] * np.log(misfit_FG.clip(min=1e-15))
            penalised_FG = surprise_FG + (tried_FG / _TYPICAL_CURVATURE) ** 2
            best_F = tried_FG[folds, penalised_FG.argmin(1)]
        return best_F

    def _misfits(self, curvature_G: np.ndarray) -> np.ndarray:
        """The sum of squares that each shape leaves in each fold."""
        shape_NG = _exponential(self.distance[:, None], curvature_G / self.span)
        beside_F = np.vecdot(self.beside_FN, self.beside_FN).clip(min=_TINY)
        spread_FG = self.kept_FN @ shape_NG**2
        spread_FG -= (self.kept_FN @ shape_NG) ** 2 / self.count_F[:, None]
        spread_FG -= (self.beside_FN @ shape_NG) ** 2 / beside_F[:, None]
        explained_FG = (self.rest_FN @ shape_NG) ** 2 / spread_FG.clip(min=_TINY)
        return np.vecdot(self.rest_FN, self.rest_FN)[:, None] - explained_FG

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.vecdot(self.kept_FN, values) / self.count_F

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """In each fold; and zero at the points that it leaves out."""
        return (values - self._mean(values)[:, None]) * self.kept_FN

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        """By a constant and the second variable."""
        centred_FN = self._centred(values)
        return centred_FN - _slope(self.beside_FN, centred_FN)[:, None] * self.beside_FN


def _slope(x_FN: np.ndarray, y_FN: np.ndarray) -> np.ndarray:
    """Through the origin; 0 where x is nothing but rounding."""
    squares_F = np.vecdot(x_FN, x_FN)
    return np.vecdot(x_FN, y_FN) / np.where(squares_F > _TINY, squares_F, np.inf)


def _exponential(distance: np.ndarray, growth: np.ndarray | float) -> np.ndarray:
    growth = np.where(growth == 0, 1e-100, growth)  # at which this is its limit, the distance
    return np.expm1(np.minimum(growth * distance, 100)) / growth


@dataclass(frozen=True)
class Plane:
    """y = intercept + x·weights."""

    intercept: float
    weights: np.ndarray
    is_identified: bool  # False if a variable is constant, or moves in step with the others

    def __call__(self, *variables: np.ndarray | float) -> np.ndarray:
        terms = (weight * x for weight, x in zip(self.weights, variables, strict=True))
        return np.asarray(self.intercept + sum(terms))


def fit_plane(variables: list[np.ndarray], y: np.ndarray) -> Plane:
    x = np.column_stack(variables)
    centred = np.where(np.ptp(x, axis=0) > 0, x - x.mean(axis=0), 0)
    weights, _, rank, _ = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-6)
    return Plane(float(y.mean() - x.mean(axis=0) @ weights), weights, bool(rank == len(variables)))


@dataclass(frozen=True)
class LossLaw:
    """The scaling law for loss, in Chinchilla's form: L = E + A/N^alpha + B/T^beta."""

    E: float
    A: float
    B: float
    alpha: float
    beta: float
    is_tied: bool  # two sizes or two budgets cannot show an exponent, so alpha is set to beta

    def __call__(self, params: np.ndarray | float, tokens: np.ndarray | float) -> np.ndarray:
        size_term = self.A / np.power(params, self.alpha)
        return self.E + size_term + self.B / np.power(tokens, self.beta)


def fit_loss_law(params: np.ndarray, tokens: np.ndarray, loss: np.ndarray) -> LossLaw | None:
    """Huber's loss on log L, as in the paper. None if the runs cannot tell size from tokens."""
    designs = len(set(zip(params, tokens, strict=True)))
    if designs < 4 or not fit_plane([np.log(params), np.log(tokens)], loss).is_identified:
        return None
    is_tied = designs < 6 or min(len(set(params)), len(set(tokens))) < 3
    size_unit, token_unit = params.min(), tokens.min()

    bases = np.column_stack([np.ones_like(loss), size_unit / params, token_unit / tokens])

    def terms(p: np.ndarray) -> np.ndarray:
        """E's and the two others', as shares of each loss, before they are scaled."""
        return bases ** [0, p[3], p[-1]] / loss[:, None]

    def jacobian(p: np.ndarray) -> np.ndarray:
        by_scale = terms(p)
        by_exponent = (by_scale * p[:3] * np.log(bases))[:, 1:]
        by_exponent = by_exponent.sum(1, keepdims=True) if is_tied else by_exponent
        return np.hstack([by_scale, by_exponent]) / (by_scale @ p[:3])[:, None]

    start = _best_on_the_grid(bases, loss, is_tied)
    upper = [np.inf] * 3 + [_EXPONENTS[-1] + 1e-6] * (len(start) - 3)
    found = optimize.least_squares(
        lambda p: np.log(terms(p) @ p[:3]),
        start,
        jacobian,
        bounds=(0, upper),
        loss="huber",
        f_scale=_HUBER_DELTA,
        max_nfev=60,
    ).x
    alpha, beta = found[3], found[-1]
    scales = found[1] * size_unit**alpha, found[2] * token_unit**beta
    return LossLaw(found[0], *scales, alpha, beta, is_tied)


def _best_on_the_grid(bases: np.ndarray, loss: np.ndarray, is_tied: bool) -> np.ndarray:
    """Three scales that are not negative, then the exponents, with the least relative error."""
    count = len(_EXPONENTS)
    alpha_G, beta_G = np.diag_indices(count) if is_tied else np.indices((count,) * 2).reshape(2, -1)
    powers = [base ** _EXPONENTS[:, None] for base in bases.T[1:]]
    columns = np.vstack([bases[:, 0], *powers]) / loss
    products, sums = columns @ columns.T, columns.sum(1)
    chosen_G3 = np.column_stack([0 * alpha_G, 1 + alpha_G, 1 + count + beta_G])
    candidates = []
    # The best scales are the plain least squares of some of the terms, with the others at zero.
    for used in map(np.flatnonzero, itertools.product((1, 0), repeat=3)):
        own = chosen_G3[:, used]
        normal = products[own[:, :, None], own[:, None, :]] + 1e-12 * np.eye(len(used))
        solved = np.linalg.solve(normal, sums[own][..., None])[..., 0]
        explained_G = np.where((solved >= 0).all(1), np.vecdot(solved, sums[own]), -np.inf)
        best, scales = explained_G.argmax(), np.zeros(3)
        scales[used] = solved[best]
        exponents = _EXPONENTS[[alpha_G[best], beta_G[best]]][: 1 if is_tied else 2]
        candidates.append((explained_G[best], [*(scales + 1e-9), *exponents]))
    return np.array(max(candidates)[1])


def fit_ceiling(flops: np.ndarray, accuracy: np.ndarray, start: float) -> list[float] | None:
    """The top of a sigmoid in log compute that rises from `start`, and its profile interval.

    None unless the run has visibly levelled off: a rising curve fits any ceiling above it.
    """
    if len(flops) < _MIN_CEILING_POINTS:
        return None
    x = np.log(flops / flops[0]) / np.log(flops[-1] / flops[0])
    steepness, midpoint = np.meshgrid(np.geomspace(0.5, 60, 120), np.linspace(-1, 2, 240))
    shapes = special.expit(steepness.reshape(-1, 1) * (x - midpoint.reshape(-1, 1)))
    rise, norms = accuracy - start, (shapes**2).sum(axis=1)
    heights = shapes @ rise / norms
    misfits = rise @ rise - heights**2 * norms
    best, freedom = np.argmin(misfits), len(x) - 3
    limit = max(misfits[best], 1e-12) * (1 + special.stdtrit(freedom, 0.975) ** 2 / freedom)
    plausible = misfits <= limit
    slack = np.sqrt((limit - misfits[plausible]) / norms[plausible])
    low, high = (heights[plausible] - slack).min(), (heights[plausible] + slack).max()
    line_misfit = ((rise - fit_curve(x, rise, may_curve=False)(x)) ** 2).sum()
    is_still_rising = line_misfit <= limit or shapes[plausible, -1].min() < _MIN_SHARE_OF_RISE
    if is_still_rising or low <= 0 or start + heights[best] > 1:
        return None
    return [min(1.0, float(start + height)) for height in (heights[best], low, high)]
