"""A study in plain words: what the task is, what was seen, and how sure that is."""

from collections.abc import Iterator, Sequence

import numpy as np

from chesslm.fit.fit_data import FitData
from chesslm.fit.result import FitResult
from chesslm.fit.wording import count, p_value, points
from chesslm.report.plots import floor_of
from chesslm.tasks.domain import Domain

_CLEAR_CORRELATION = 0.5
_HEADLINES = {
    "yes": "Loss is shown to predict accuracy here.",
    "no": "Loss is shown to make little difference here.",
    "inconclusive": "Not sure: these runs do not settle it.",
}


def the_task(domains: Sequence[Domain]) -> str:
    """A table of runs does not say what its domain is."""
    words: Domain | type[Domain] = domains[0] if len({d.name for d in domains}) == 1 else Domain
    return (
        f"Models must {words.task_words}. Each first learns to predict {words.pretraining_words}; "
        "its error at that is its pretraining loss. It then copies worked solutions (SFT), and is "
        "rewarded for right answers (RL). Accuracy is its share of right answers."
    )


def what_was_seen(fit: FitResult, data: FitData | None) -> str:
    return " ".join(_observations(fit, data)) if data else "No run has finished yet."


def _observations(fit: FitResult, data: FitData) -> Iterator[str]:
    before = "" if np.isnan(data.sft).any() else f", against {_span(data.sft)} before it"
    runs = count(len(data.runs), "run") + f" of the arm {fit['arm']}" * bool(fit["other_arms"])
    yield f"The accuracy of the {runs} was {_span(data.final)} after RL{before}."
    if (rho := fit["spearman"]) is not None and data.has_range_of_loss:
        trend = "Accuracy did not closely follow loss"
        if abs(rho) >= _CLEAR_CORRELATION:
            trend = f"Runs with lower loss tended to solve {'more' if rho < 0 else 'fewer'}"
        yield f"{trend} (rank correlation {rho:.2f}).".replace("-", "−")
    if floor := floor_of(data):
        score, name = floor
        how = "Guessing" if name == "chance" else "A fixed answer that ignores the puzzle"
        yield f"{how} scores {score:.1%}."


def _span(shares: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{share:.1%}" for share in (shares.min(), shares.max())))


def how_sure(fit: FitResult, data: FitData | None) -> tuple[str, str]:
    """A headline, and the reasons for it."""
    if data is None:
        return "There is nothing to judge yet.", ""
    headline = _HEADLINES[fit["questions"]["level"]["answer"]]
    judged = fit["equal_rollouts"] if data.judged is data.by_rollouts else fit["equal_flops"]
    assert judged is not None
    is_blocked = fit["sentence"] == fit["questions"]["level"]["sentence"]  # by an assumption
    if is_blocked or judged["trend_p"] is None or "run" not in judged["rmse"]:
        return headline, fit["sentence"]
    from_loss, from_mean = points(judged["rmse"]["run"]), points(judged["rmse_of_mean"]["run"])
    return headline, (
        f"Predicting a held-out run's accuracy from its loss is off by {from_loss} percentage "
        f"points, and guessing the average by {from_mean}. The trend has "
        f"{p_value(judged['trend_p'])}, from {count(fit['trunks'], 'separate pretraining run')}."
    )
