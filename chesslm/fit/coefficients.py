"""The scaling law's coefficients, with their intervals."""

import numpy as np

from chesslm.fit.estimates import Estimate, clipped
from chesslm.fit.law import Law, LawFit, rms
from chesslm.fit.result import Coefficients, LevelCoefficients, LossCoefficients, SlopeCoefficients


def coefficients(fitted: LawFit) -> Coefficients:
    return Coefficients(level=_at_reference(fitted), slope=_slope(fitted), loss=_loss(fitted))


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


def _loss(fitted: LawFit) -> LossCoefficients | None:
    whole, data = fitted.law.loss, fitted.data
    if whole is None:
        return None

    def term(name: str) -> Estimate:
        def of(law: Law) -> float:
            has_the_same_form = law.loss is not None and law.loss.is_tied == whole.is_tied
            return getattr(law.loss, name) if has_the_same_form else np.nan

        return clipped(fitted.estimate(of), 0, np.inf)

    return LossCoefficients(
        E=term("E"),
        A=whole.A,
        B=whole.B,
        alpha=term("alpha"),
        beta=term("beta"),
        is_tied=whole.is_tied,
        rmse=rms(whole(data.params, data.tokens) - data.loss),
    )
