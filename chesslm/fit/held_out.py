"""How well loss, and each competing predictor, predicts runs that the fit has not seen."""

import numpy as np

from chesslm.fit.clusters import Mask
from chesslm.fit.curves import fit_curve, fit_plane
from chesslm.fit.estimates import rms
from chesslm.fit.fit_data import FitData
from chesslm.fit.result import Errors, LossBand, Predictor, Relation
from chesslm.fit.trend import SIGNIFICANCE, spearman, trend_p

NAMES = {
    "mean": "the average",
    "loss": "pretraining loss",
    "params": "size",
    "tokens": "tokens",
    "pretrain_flops": "pretraining FLOPs",
    "params_and_tokens": "size and tokens together",
    "sft_pass_at_1": "SFT pass@1",
    "sft_pass_at_k": "SFT pass@k",
    "sft_coverage": "SFT pass@k at large k",
    "sft_solution_logprob": "SFT log-probability of the solution",
    "sft_scores": "all SFT scores together",
}
_BAND_POINTS = 41


def predictions(
    data: FitData,
    variables: list[np.ndarray],
    y: np.ndarray,
    folds: list[Mask],
    with_loss: bool = False,
) -> np.ndarray:
    """Each held-out run's y, from a fit to the rest; NaN for a run that no fold holds out.

    Every predictor gets the same kind of curve. Several variables first merge into one index.
    `with_loss` fits a curve of loss beside their prediction, and lets the data weigh the two.
    """
    predicted = np.full(len(y), np.nan)
    for kept in folds:
        index = variables[0] if variables else np.zeros(len(y))
        if len(variables) > 1:
            index = fit_plane([each[kept] for each in variables], y[kept])(*variables)
        guess = fit_curve(index[kept], y[kept], data.may_curve)(index)
        if with_loss:
            both = fit_curve(data.loss[kept], y[kept], data.may_curve, beside=guess[kept])
            guess = both(data.loss) + both.weight * (guess - guess[kept].mean())
        predicted[~kept] = guess[~kept]
    return predicted.clip(min(0, y.min()), max(1, y.max()))


def errors(data: FitData, variables: list[np.ndarray], y: np.ndarray) -> Errors:
    """The RMSE for each way of holding runs out that the data allow."""
    misses = {
        scheme: predictions(data, variables, y, folds) - y
        for scheme, folds in data.holdouts().items()
    }
    return {scheme: rms(miss[~np.isnan(miss)]) for scheme, miss in misses.items()}


def relation(data: FitData, y: np.ndarray) -> Relation:
    """How one figure for each run goes with loss: the curve, its band and its tests."""
    grid = np.linspace(data.loss.min(), data.loss.max(), _BAND_POINTS)
    band = data.clusters.band(
        lambda kept: fit_curve(data.loss[kept], y[kept], data.may_curve)(grid)
    )
    return Relation(
        values=y.tolist(),
        spearman=spearman(data.loss, y),
        trend_p=trend_p(data, y),
        rmse=errors(data, [data.loss], y),
        rmse_of_mean=errors(data, [], y),
        curve=LossBand(loss=grid.tolist(), **band) if len(set(data.loss)) >= 3 else None,
    )


def compare_predictors(data: FitData) -> dict[str, Predictor]:
    """Each predictor's held-out error at equal RL compute."""
    table = {
        name: Predictor(rmse=errors(data, variables, data.judged.accuracy))
        for name, variables in (("mean", []), ("loss", [data.loss]))
    }
    competitors = _design_predictors(data) | score_predictors(data)
    return table | {name: compete(data, variables) for name, variables in competitors.items()}


def compete(data: FitData, variables: list[np.ndarray]) -> Predictor:
    """A competing predictor, alone and with loss beside it."""
    accuracy = data.judged.accuracy
    alone = errors(data, variables, accuracy)
    if "run" not in alone:
        return Predictor(rmse=alone)
    folds = data.holdouts()["run"]
    together = rms(predictions(data, variables, accuracy, folds, with_loss=True) - accuracy)
    p = trend_p(data, accuracy, known=variables)
    adds = None if p is None else bool(p < SIGNIFICANCE and together < alone["run"])
    return Predictor(rmse=alone, rmse_with_loss=together, loss_p=p, loss_adds=adds)


def score_predictors(data: FitData) -> dict[str, list[np.ndarray]]:
    """Each score from before RL, and all of them together."""
    scores = data.scores_before_rl()
    singly = {name: [values] for name, values in scores.items()}
    return singly | ({"sft_scores": [*scores.values()]} if len(scores) > 1 else {})


def _design_predictors(data: FitData) -> dict[str, list[np.ndarray]]:
    size, tokens = np.log10(data.params), np.log10(data.tokens)
    candidates = {
        "params": [size],
        "tokens": [tokens],
        "pretrain_flops": [(size + tokens).round(9)],
        "params_and_tokens": [size, tokens],
    }
    return {name: xs for name, xs in candidates.items() if all(np.ptp(x) > 0 for x in xs)}
