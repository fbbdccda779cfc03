"""The shapes that are fitted. Each searches its nonlinear parameters on a grid, and solves for
the rest exactly, so none can stop in a local minimum."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# Curvature is counted in e-foldings of the gradient across the data. The paper's law has about 5.
_TYPICAL_CURVATURE, _MAX_CURVATURE = 5, 16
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
        return self.value + self.gradient * _exponential(np.asarray(x) - self.centre, self.growth)

    def gradient_at(self, x: float) -> float:
        return self.gradient * np.exp(self.growth * (x - self.centre))


def fit_curve(
    x: np.ndarray, y: np.ndarray, may_curve: bool, beside: np.ndarray | None = None
) -> Curve:
    """Least squares, with a weak pull towards a straight line that fades as the noise does.

    Without it, one stray run at the edge turns the curve into a spike. `beside` is a second
    variable, whose effect is linear.
    """
    centre, span = float(x.mean()), float(np.ptp(x))
    if span < 1e-12:
        return Curve(centre, float(y.mean()), 0.0, 0.0)
    others = np.column_stack([np.ones_like(x), 0 * x if beside is None else beside - beside.mean()])
    curvature = 0.0
    if may_curve and len(np.unique(x)) >= 3:
        solve = np.linalg.pinv(others, rcond=1e-10)
        rest = y - others @ (solve @ y)
        for reach in _MAX_CURVATURE / 16 ** np.arange(3):  # each grid refines the last
            tried = curvature + np.linspace(-reach, reach, 33)
            tried = tried.clip(-_MAX_CURVATURE, _MAX_CURVATURE)
            shapes = _exponential((x - centre)[:, None], tried / span)
            shapes -= others @ (solve @ shapes)
            misfits = rest @ rest - (rest @ shapes) ** 2 / ((shapes**2).sum(axis=0) + 1e-30)
            surprise = max(1, len(x) - 3) * np.log(misfits.clip(min=1e-15))
            curvature = float(tried[np.argmin(surprise + (tried / _TYPICAL_CURVATURE) ** 2)])
    growth = curvature / span
    design = np.column_stack([others, _exponential(x - centre, growth)])
    value, weight, gradient = np.linalg.lstsq(design, y, rcond=1e-10)[0]
    return Curve(centre, float(value), float(gradient), growth, float(weight))


def _exponential(distance: np.ndarray, growth: np.ndarray | float) -> np.ndarray:
    return distance * special.exprel(np.minimum(growth * distance, 100))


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

    def design(exponents: np.ndarray) -> np.ndarray:
        size, budget = (size_unit / params) ** exponents[0], (token_unit / tokens) ** exponents[-1]
        return np.column_stack([np.ones_like(loss), size, budget])

    grid = np.array(list(itertools.product(_EXPONENTS, repeat=1 if is_tied else 2)))
    solved = [optimize.nnls(design(each) / loss[:, None], np.ones_like(loss)) for each in grid]
    best = int(np.argmin([misfit for _, misfit in solved]))
    upper = [np.inf] * 3 + [_EXPONENTS[-1] + 1e-6] * grid.shape[1]
    found = optimize.least_squares(
        lambda p: np.log(design(p[3:]) @ p[:3] / loss),
        np.concatenate([solved[best][0] + 1e-9, grid[best]]),
        bounds=(0, upper),
        loss="huber",
        f_scale=_HUBER_DELTA,
        max_nfev=60,
    ).x
    alpha, beta = found[3], found[-1]
    scales = found[1] * size_unit**alpha, found[2] * token_unit**beta
    return LossLaw(found[0], *scales, alpha, beta, is_tied)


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
