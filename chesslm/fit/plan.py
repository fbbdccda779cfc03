"""`chesslm plan`: the split of a budget that a fit favours, or its prediction for a given run."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from chesslm.fit import questions
from chesslm.fit.estimates import Estimate, clipped, ends, plain
from chesslm.fit.fit_data import FitData, data_of
from chesslm.fit.inputs import ScoredRun, column, read_runs
from chesslm.fit.law import Law, LawFit, Numbers
from chesslm.fit.result import FitResult
from chesslm.fit.settings import PlanSettings
from chesslm.fit.wording import bracketed
from chesslm.model.sizes import SIZES, TRAINING_FLOPS
from chesslm.store.contract import Result, read_result
from chesslm.store.writer import Folder
from chesslm.utils.errors import UserError

_SHARES = (0.005, 0.95)  # the RL shares that are searched
_SIZE_DECADES = 2  # searched to either side of a typical run, scaled up to the budget
_CURVE_DECADES = np.linspace(-3, 3, 61)  # of RL compute, over which a prediction is written down


class Split(NamedTuple):
    params: float
    tokens: float
    rl_flops: float


def _refuse_size_of_other_vocabulary(params: int | None, runs: Sequence[ScoredRun]) -> None:
    """A size's name stands for its parameters in chess. A tokenizer for text adds many more."""
    is_named = params in {size.params for size in SIZES.values()}
    ratios = [run.last.params / SIZES[n].params for run in runs if (n := run.last.model) in SIZES]
    if is_named and ratios and min(ratios) > 1.1:
        raise UserError(
            "These runs have more parameters than their sizes usually do, as with a larger "
            "vocabulary. Give model= as a count of parameters."
        )


def plan(settings: PlanSettings, folder: Folder) -> Result:
    fit = cast(FitResult, read_result(settings.input, "fit"))
    runs, _ = read_runs([settings.input])
    # The plan rests on the same accuracies as the verdict, be they at equal FLOPs or rollouts.
    is_by_rollouts = fit.get("judged_at_equal") == "rollouts"
    data = data_of(runs, fit["arm"], None if is_by_rollouts else fit.get("reference_flops"))
    fitted = LawFit(data, data.judged) if data else None
    if data is None or fitted is None or not can_plan(fitted.law):
        raise UserError(
            f"{settings.input} is too small to plan from. That needs 4 runs that vary in size "
            "and in tokens, with 2 RL checkpoints each."
        )

    _refuse_size_of_other_vocabulary(settings.model, runs)

    @functools.cache
    def split_by(law: Law) -> Split:
        return _choose(data, law, settings) if law.loss else Split(np.nan, np.nan, np.nan)

    split = split_by(fitted.law)
    params, tokens, rl_flops = round(split.params), round(split.tokens), split.rl_flops
    before_rl = params * (TRAINING_FLOPS * tokens + sft_flops_per_param(data))
    flops = settings.flops or before_rl + rl_flops
    share = clipped(fitted.estimate(lambda law: split_by(law).rl_flops / flops))
    log_params = ends(fitted.estimate(lambda law: np.log(split_by(law).params)))
    log_tokens = ends(fitted.estimate(lambda law: np.log(split_by(law).tokens)))

    def accuracy_at(law: Law, spent: Numbers) -> np.ndarray:
        return expected(law, params, tokens, spent).clip(0, 1)

    along = rl_flops * 10**_CURVE_DECADES
    accuracy = fitted.predict(lambda law: accuracy_at(law, rl_flops), knows_loss=False)
    curve = fitted.band(lambda law: accuracy_at(law, along), fitted.scatter(knows_loss=False))
    intervals = {  # what the user fixed has none
        "params": np.exp(log_params) if log_params and not settings.model else None,
        "tokens": np.exp(log_tokens) if log_tokens and not settings.tokens else None,
        "rl_share": None if settings.model and settings.tokens else ends(share),
        "accuracy": ends(accuracy),
    }
    return plain(
        {
            "params": params,
            "tokens": tokens,
            "rl_share": share["value"],
            "accuracy": accuracy["value"],
            "intervals": intervals,
            "flops": flops,
            "rl_flops": rl_flops,
            "val_loss": fitted.law.loss and fitted.law.loss(params, tokens),
            "warnings": _warnings(fitted, split, share, fit),
            "labels": fit["labels"],
            "arm": fit["arm"],
            "judged_at_equal": data.judged.unit,
            "val_set": data.runs[0].last.val_set,
            "test_set": data.runs[0].last.test_set,
            "split": data.runs[0].last.split,
            "curve": {"rl_flops": along, **clipped(curve)},
            "known_models": sorted({run.pretrained for run in runs}),
        }
    )


def present(result: Result, out: Path) -> None:
    print(f"For {result['flops']:.3g} FLOPs{bracketed(result['labels'])}")
    styles = {"params": ",.0f", "tokens": ",.0f", "rl_share": ".1%", "accuracy": ".1%"}
    for key, style in styles.items():
        span = result["intervals"][key]
        interval = f"  (95%: {span[0]:{style}} to {span[1]:{style}})" if span else ""
        print(f"  {key:9}{result[key]:>16{style}}{interval}")
    for warning in result["warnings"]:
        print(f"Warning: {warning}")
    print(f"To score this once the run is made: chesslm report input=STUDY predictions={out}")


def can_plan(law: Law) -> bool:
    return law.loss is not None and law.slope.is_identified


def sft_flops_per_param(data: FitData) -> float:
    return float(np.median(column(data.runs, "sft_flops") / data.params))


def expected(law: Law, params: Numbers, tokens: Numbers, rl_flops: Numbers) -> np.ndarray:
    """The law, kept sane far from the data: RL does no harm, and ends no lower than SFT."""
    loss = law.loss(params, tokens) if law.loss else np.nan
    decades = np.log10(rl_flops / law.reference_flops(params))
    accuracy = law.at_reference(loss) + law.slope_at(params, tokens).clip(min=0) * decades
    return np.maximum(accuracy, law.before_rl(loss)) if law.before_rl else accuracy


def best_split(
    data: FitData, law: Law, flops: float, params: int | None = None, tokens: int | None = None
) -> Split:
    """Search log size and RL share on a grid, and twice more around its best point."""
    sft = sft_flops_per_param(data)
    typical = np.mean(np.log10(data.params / data.tokens) + np.log10(flops / TRAINING_FLOPS)) / 2
    bounds = np.array([(typical - _SIZE_DECADES, typical + _SIZE_DECADES), _SHARES])
    window = bounds
    for _ in range(3):
        log_size, share = np.meshgrid(*np.linspace(window[:, 0], window[:, 1], 41).T)
        rest = (1 - share) * flops
        size = rest / (TRAINING_FLOPS * tokens + sft) if tokens else 10**log_size
        size = np.full_like(rest, params) if params else size
        budget = (rest / size - sft) / TRAINING_FLOPS
        is_possible = (budget >= 1) & (size >= 1)
        if not is_possible.any():
            raise UserError(f"flops={flops:g} is too small to pretrain and fine-tune a model.")
        score = expected(law, size.clip(min=1), budget.clip(min=1), share * flops)
        best = np.unravel_index(np.argmax(np.where(is_possible, score, -np.inf)), score.shape)
        centre, reach = np.array([[log_size[best]], [share[best]]]), np.diff(window) / 20
        window = (centre + reach * [-1, 1]).clip(bounds[:, :1], bounds[:, 1:])
    return Split(size[best], budget[best], share[best] * flops)


def frontier(data: FitData, law: Law, budgets: np.ndarray) -> np.ndarray:
    """The best split's accuracy (first row) and RL share (second) at each budget."""
    if law.loss is None:
        return np.full((2, len(budgets)), np.nan)
    params, tokens, rl_flops = np.array([best_split(data, law, flops) for flops in budgets]).T
    return np.array([expected(law, params, tokens, rl_flops).clip(0, 1), rl_flops / budgets])


def is_at_edge(rl_share: Numbers) -> np.ndarray:
    """Whether the search for a best split ended at one of its bounds."""
    return np.isclose(rl_share, _SHARES[0]) | np.isclose(rl_share, _SHARES[1])


def _choose(data: FitData, law: Law, settings: PlanSettings) -> Split:
    flops, params, tokens = settings.flops, settings.model, settings.tokens
    if not (params and tokens):
        assert flops is not None
        return best_split(data, law, flops, params, tokens)
    spent = params * (TRAINING_FLOPS * tokens + sft_flops_per_param(data))
    if flops and flops <= spent:
        raise UserError(f"flops={flops:g} leaves nothing for RL: the rest takes {spent:.3g}.")
    return Split(params, tokens, flops - spent if flops else float(law.reference_flops(params)))


def _warnings(fitted: LawFit, split: Split, share: Estimate, fit: FitResult) -> list[str]:
    data, margin = fitted.data, fit["margin"]
    outside = data.outside(**split._asdict())
    answers = questions.ask(data, margin)
    is_unproven = answers["level"]["answer"] != "yes"
    is_loss_too_little = answers["loss_is_enough"]["answer"] == "no"
    conditions = {
        f"This lies outside the data, and is extrapolated: {'; '.join(outside)}.": bool(outside),
        "Loss is not shown to predict accuracy, so the law is a weak guide.": is_unproven,
        "The law knows only loss, but runs of equal loss did not end alike.": is_loss_too_little,
        "The law rests on accuracies that were extrapolated to equal RL FLOPs.": (
            data.judged.is_extrapolated.any()
        ),
        "The intervals leave out the luck of the order of data, which the runs share.": (
            data.clusters.has_few_orders and ends(share)
        ),
        "There are too few pretraining runs for intervals.": not ends(share),
        "The RL share is at the edge of the search: the law shows no best split.": (
            is_at_edge(share["value"])
        ),
        "The law expects no gain from RL here.": fitted.law.slope_at(*split[:2]) <= 0,
        "The data give no SFT cost, so none is counted.": not sft_flops_per_param(data),
    }
    return [warning for warning, applies in conditions.items() if applies]
