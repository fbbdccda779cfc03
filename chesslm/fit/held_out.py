"""How well loss, and each competing predictor, predicts runs that the fit has not seen."""

import numpy as np

from chesslm.fit.curves import fit_curve, fit_curves, fit_plane
from chesslm.fit.estimates import clipped, rms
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
    "legal_rate": "SFT share of legal answers",
    "probe_accuracy": "SFT board-probe accuracy",
    "sft_scores": "all SFT scores together",
}
_BAND_POINTS = 41


def predictions(
    data: FitData, variables: list[np.ndarray], y: np.ndarray, scheme: str, with_loss: bool = False
) -> np.ndarray:
    """Each held-out run's y, from a fit to the rest; NaN for a run that no fold holds out.

    `with_loss` fits a curve of loss beside the variables' guess, and lets the data weigh the two.
    """
    kept_FN, guess_FN = np.array(data.holdouts[scheme]), _guesses(data, variables, y, scheme)
    curves = fit_curves(data.loss, y, kept_FN, data.may_curve, guess_FN) if with_loss else []
    predicted = np.full(len(y), np.nan)
    for fold, (kept, guess) in enumerate(zip(kept_FN, guess_FN, strict=True)):
        if with_loss:
            guess = curves[fold](data.loss) + curves[fold].weight * (guess - guess[kept].mean())
        predicted[~kept] = guess[~kept]
    return predicted.clip(min(0, y.min()), max(1, y.max()))


def _guesses(data: FitData, variables: list[np.ndarray], y: np.ndarray, scheme: str) -> np.ndarray:
    """Every run's y by each fold's fit. Several variables first merge into one index."""
    key = scheme, np.array([y, *variables]).tobytes()
    if key in data.known_guesses:
        return data.known_guesses[key]
    folds = data.holdouts[scheme]
    if len(variables) > 1:
        indices = [fit_plane([x[kept] for x in variables], y[kept])(*variables) for kept in folds]
        pairs = zip(indices, folds, strict=True)
        curves = [fit_curve(index[kept], y[kept], data.may_curve) for index, kept in pairs]
    else:
        indices = [variables[0] if variables else np.zeros(len(y))] * len(folds)
        curves = fit_curves(indices[0], y, np.array(folds), data.may_curve)
    guesses = [curve(index) for curve, index in zip(curves, indices, strict=True)]
    return data.known_guesses.setdefault(key, np.array(guesses))


def errors(data: FitData, variables: list[np.ndarray], y: np.ndarray) -> Errors:
    """The RMSE for each way of holding runs out that the data allow."""
    return {scheme: error(data, variables, y, scheme) for scheme in data.holdouts}


def error(
    data: FitData, variables: list[np.ndarray], y: np.ndarray, scheme: str, with_loss: bool = False
) -> float:
    misses = predictions(data, variables, y, scheme, with_loss) - y
    return rms(misses[~np.isnan(misses)])


def relation(data: FitData, y: np.ndarray, lowest: float = 0) -> Relation:
    """How one figure for each run, from `lowest` to 1, goes with loss: its curve and its tests."""
    grid = np.linspace(data.loss.min(), data.loss.max(), _BAND_POINTS)
    band = data.clusters.band(
        lambda kept: fit_curve(data.loss[kept], y[kept], data.may_curve)(grid)
    )
    band = clipped(band, lowest)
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
    together = error(data, variables, accuracy, "run", with_loss=True)
    p = trend_p(data, accuracy, known=variables)
    adds = None if p is None else loss_adds(data, variables)
    return Predictor(rmse=alone, rmse_with_loss=together, loss_p=p, loss_adds=adds)


def loss_adds(data: FitData, variables: list[np.ndarray]) -> bool:
    """Whether knowing the loss as well is shown to improve on these variables."""
    accuracy = data.judged.accuracy
    p = trend_p(data, accuracy, known=variables)
    if p is None or p >= SIGNIFICANCE or "run" not in data.holdouts:
        return False
    together = error(data, variables, accuracy, "run", with_loss=True)
    return together < error(data, variables, accuracy, "run")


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
