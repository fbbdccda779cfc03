"""The scaling law: accuracy = f(loss) + g(tokens, size) · log10(RL compute / reference)."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chesslm.fit.clusters import Clusters, Mask
from chesslm.fit.curves import Curve, LossLaw, Plane, fit_curve, fit_loss_law, fit_plane
from chesslm.fit.estimates import Band, Estimate, clipped, rms
from chesslm.fit.fit_data import FitData, Lines
from chesslm.fit.inputs import ScoredRun, column
from chesslm.fit.result import (
    Coefficients,
    Errors,
    LevelCoefficients,
    LossCoefficients,
    SlopeCoefficients,
)

Numbers = np.ndarray | float


@dataclass(frozen=True, eq=False)
class Law:
    log_reference: Plane  # log10 of the reference in RL FLOPs, against log10 parameters
    at_reference: Curve  # f: accuracy against loss
    slope: Plane  # g, of log10 tokens and log10 parameters
    before_rl: Curve | None  # SFT accuracy against loss
    pretraining: tuple[np.ndarray, np.ndarray, np.ndarray]  # parameters, tokens, loss

    @functools.cached_property
    def loss(self) -> LossLaw | None:
        return fit_loss_law(*self.pretraining)

    def reference_flops(self, params: Numbers) -> np.ndarray:
        return 10 ** self.log_reference(np.log10(params))

    def slope_at(self, params: Numbers, tokens: Numbers) -> np.ndarray:
        return self.slope(np.log10(tokens), np.log10(params))

    def accuracy(
        self, params: Numbers, tokens: Numbers, rl_flops: Numbers, loss: Numbers | None = None
    ) -> np.ndarray:
        """Without a measured `loss`, from the predicted one; NaN if none can be predicted."""
        if loss is None:
            loss = self.loss(params, tokens) if self.loss else np.nan
        decades = np.log10(rl_flops / self.reference_flops(params))
        return (self.at_reference(loss) + self.slope_at(params, tokens) * decades).clip(0, 1)


Quantity = Callable[[Law], Any]


class LawFit:
    """The law fitted to all of the runs, and refitted to parts of them for intervals and tests."""

    def __init__(self, data: FitData, lines: Lines) -> None:
        self.data, self.lines = data, lines
        self._laws: dict[bytes, Law] = {}
        self.law = self.fitted_to(np.ones(len(data.runs), bool))

    def fitted_to(self, kept: Mask) -> Law:
        if kept.tobytes() not in self._laws:
            self._laws[kept.tobytes()] = self._fit(kept)
        return self._laws[kept.tobytes()]

    def errors(self, law: Law, scored: Mask, knows_loss: bool = True) -> np.ndarray:
        """Predicted minus observed accuracy, at every RL checkpoint of the scored runs."""
        rows = [row for run in itertools.compress(self.data.runs, scored) for row in run.curve]
        params, tokens, flops, loss, observed = np.array(
            [(row.params, row.tokens, row.rl_flops, row.val_loss, row.accuracy) for row in rows]
        ).T
        return law.accuracy(params, tokens, flops, loss if knows_loss else None) - observed

    def estimate(self, quantity: Quantity, scatter: float = 0.0) -> Estimate:
        """Any number that the law implies, with its interval if every refit can give it too."""
        return self.data.clusters.estimate(lambda kept: quantity(self.fitted_to(kept)), scatter)

    def band(self, quantity: Quantity, scatter: float = 0.0) -> Band:
        return self.data.clusters.band(lambda kept: quantity(self.fitted_to(kept)), scatter)

    def predict(self, accuracy: Quantity, knows_loss: bool) -> Estimate:
        """One new run's accuracy, on a trunk of its own, with a 95% prediction interval."""
        return clipped(self.estimate(accuracy, self.scatter(knows_loss)))

    def scatter(self, knows_loss: bool) -> float:
        """The standard deviation of single runs about the law."""
        runs = len(self.data.runs)
        errors = self.errors(self.law, np.ones(runs, bool), knows_loss)
        # Residuals understate the scatter, since the law was fitted to them.
        freedom = max(1, runs - 2 - self.data.may_curve)
        return rms(errors) * np.sqrt(runs / freedom)

    def _fit(self, kept: Mask) -> Law:
        data, lines = self.data, self.lines
        sloped, tuned = kept & ~np.isnan(lines.slope), kept & ~np.isnan(data.sft)
        slope = Plane(0.0, np.zeros(2), is_identified=False)
        if sloped.any():
            variables = [np.log10(data.tokens[sloped]), np.log10(data.params[sloped])]
            slope = fit_plane(variables, lines.slope[sloped])
        return Law(
            fit_plane([np.log10(data.params[kept])], np.log10(lines.reference_flops[kept])),
            fit_curve(data.loss[kept], lines.accuracy[kept], data.may_curve),
            slope,
            fit_curve(data.loss[tuned], data.sft[tuned], data.may_curve) if tuned.any() else None,
            (data.params[kept], data.tokens[kept], data.loss[kept]),
        )


def law_errors(fitted: LawFit) -> dict[str, Errors]:
    """The whole law's RMSE over held-out runs' checkpoints, from measured and predicted loss."""
    table = {}
    for scheme, folds in fitted.data.holdouts.items():
        laws = [(fitted.fitted_to(kept), ~kept) for kept in folds]
        table[scheme] = {
            name: rms(np.concatenate([fitted.errors(*each, knows_loss) for each in laws]))
            for name, knows_loss in (("measured_loss", True), ("predicted_loss", False))
        }
    return table


def final_predictions(fitted: LawFit) -> np.ndarray:
    """Each run's last checkpoint, by a law that saw neither it nor its other seeds."""
    data = fitted.data
    predicted, flops = np.full(len(data.runs), np.nan), column(data.runs, "rl_flops")
    for kept in data.holdouts.get("run", []):
        accuracy = fitted.fitted_to(kept).accuracy(data.params, data.tokens, flops, data.loss)
        predicted[~kept] = accuracy[~kept]
    return predicted


def coefficients(fitted: LawFit) -> Coefficients:
    loss = _loss(fitted.data.runs, lambda kept: fitted.fitted_to(kept).loss)
    return Coefficients(level=_at_reference(fitted), slope=_slope(fitted), loss=loss)


def coefficients_of_loss_alone(runs: Sequence[ScoredRun]) -> Coefficients:
    pretrained = np.array([run.pretrained for run in runs])
    fitted_to = functools.cache(lambda kept: fit_loss_law(*pretrained[list(kept)].T))
    loss = _loss(runs, lambda kept: fitted_to(tuple(kept)))
    return Coefficients(level=None, slope=None, loss=loss)


def _at_reference(fitted: LawFit) -> LevelCoefficients:
    curve = fitted.law.at_reference
    gradient = fitted.estimate(lambda law: law.at_reference.gradient_at(curve.centre))
    found = LevelCoefficients(
        centre=curve.centre,
        at_centre=fitted.estimate(lambda law: law.at_reference(curve.centre)),
        gradient=gradient if np.ptp(fitted.data.loss) else None,
        decay=None,
        offset=None,
        scale=None,
    )
    if curve.growth:
        found["decay"] = fitted.estimate(lambda law: -law.at_reference.growth)
        found["offset"] = curve.value - curve.gradient / curve.growth
        with np.errstate(over="ignore"):
            found["scale"] = curve.gradient_at(0) / curve.growth
    return found


def _slope(fitted: LawFit) -> SlopeCoefficients | None:
    def terms(law: Law) -> list[float]:
        plane = law.slope
        return [plane.intercept, *plane.weights] if plane.is_identified else [np.nan] * 3

    if not fitted.law.slope.is_identified:
        return None
    return SlopeCoefficients(
        intercept=fitted.estimate(lambda law: terms(law)[0]),
        log_tokens=fitted.estimate(lambda law: terms(law)[1]),
        log_params=fitted.estimate(lambda law: terms(law)[2]),
    )


def _loss(
    runs: Sequence[ScoredRun], fitted_to: Callable[[Mask], LossLaw | None]
) -> LossCoefficients | None:
    whole, clusters = fitted_to(np.ones(len(runs), bool)), Clusters.of(runs)
    if whole is None:
        return None
    params, tokens, loss = np.array([run.pretrained for run in runs]).T

    def term(name: str) -> Estimate:
        def of(kept: Mask) -> float:
            law = fitted_to(kept)
            return getattr(law, name) if law and law.is_tied == whole.is_tied else np.nan

        return clipped(clusters.estimate(of), 0, np.inf)

    return LossCoefficients(
        E=term("E"),
        A=whole.A,
        B=whole.B,
        alpha=term("alpha"),
        beta=term("beta"),
        is_tied=whole.is_tied,
        rmse=rms(whole(params, tokens) - loss),
    )
