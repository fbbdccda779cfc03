"""What each answer assumes, checked before it is given. docs/statistics.md lists them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chesslm.fit import equal_loss
from chesslm.fit.clusters import MIN_CLUSTERS
from chesslm.fit.curves import fit_curve
from chesslm.fit.estimates import is_beyond
from chesslm.fit.fit_data import NEAR, SCORES_BEFORE_RL, FitData, Lines
from chesslm.fit.held_out import NAMES
from chesslm.fit.inputs import ScoredRun
from chesslm.fit.regression import Regression
from chesslm.fit.trend import effect_of_loss
from chesslm.fit.wording import count, examples, listed, points
from chesslm.tasks import baselines
from chesslm.utils.errors import UserError

_MIN_DESIGNS = 6
_FLOOR = 0.01  # where the data give no baseline
_MIN_MODELS_OFF_THE_FLOOR = 3
_ROUNDING_OF_CHANCE = 0.001


class Obstacle(NamedTuple):
    """An assumption that fails, and what to do about it."""

    sentence: str
    next_step: str
    voids_effects: bool = False  # the estimates would not mean what they say either


def require_comparable(runs: Sequence[ScoredRun]) -> None:
    """Refuse scores from different puzzles, and losses from different games within an arm."""
    for arm in dict.fromkeys(run.arm for run in runs):
        fitted = [run for run in runs if run.arm == arm and not run.last.probe]
        _require_one("val_set", fitted, "Losses")
    for key in ("split", "test_set"):
        _require_one(key, [run for run in runs if getattr(run.last, key)], "Accuracies")
    # A table may not name its test set, but what guessing scores is a mark of the puzzles.
    chances = sorted((run.last.chance, run.name) for run in runs if run.last.chance is not None)
    is_named = all(run.last.test_set for run in runs)
    if chances and not is_named and chances[-1][0] - chances[0][0] > _ROUNDING_OF_CHANCE:
        raise UserError(
            f"Accuracies compare only on one test_set, but {chances[0][1]} and {chances[-1][1]} "
            "differ in `chance`. If their puzzles were the same, give every run one `test_set`."
        )


def _require_one(key: str, runs: Sequence[ScoredRun], scores: str) -> None:
    by_value = {getattr(run.last, key): run.name for run in runs}
    if len(by_value) > 1:
        first, second, *_ = by_value.values()
        name = "test_set (puzzles and temperature)" if key == "test_set" else key
        raise UserError(f"{scores} compare only on one {name}, but {first} and {second} differ.")


def of_level(data: FitData, lines: Lines) -> Obstacle | None:
    return _of_a_trend(data, lines, lines.accuracy)


def of_beyond_sft(data: FitData) -> Obstacle | None:
    if np.isnan(data.sft).any():
        return Obstacle(
            "Not every run has a score from before RL, so what RL adds is unknown.",
            "Add rows with rl_flops 0.",
            voids_effects=True,
        )
    return _of_a_trend(data, data.judged, data.judged.accuracy - data.sft)


def of_loss_is_enough(data: FitData, margin: float) -> Obstacle | None:
    if len(set(data.variants)) == 1 and not equal_loss.has_sizes(data):
        return Obstacle(
            "The runs have one size and one variant, so there is nothing to compare.",
            "Add a variant or a size.",
        )
    return unequal_compute(data, data.judged) or _misread_curves(data, data.judged, margin)


def _of_a_trend(data: FitData, lines: Lines, y: np.ndarray) -> Obstacle | None:
    found = unequal_compute(data, lines) or at_a_limit(data) or _too_few_runs(data)
    if found or _have_the_same_checkpoints(lines):
        return found
    effect = effect_of_loss(data, y)
    return _misread_curves(data, lines, abs(effect["value"])) if effect else None


def unequal_compute(data: FitData, lines: Lines) -> Obstacle | None:
    """Beyond a run's checkpoints, its accuracy is a guess, and more RL can pose as less loss."""
    beyond = [run.name for run in itertools.compress(data.runs, lines.is_extrapolated)]
    if not beyond:
        return None
    return Obstacle(
        f"RL compute is not equal: {lines.reference:.2g} RL {lines.unit} lies outside the "
        f"checkpoints of {len(beyond)} of {count(len(data.runs), 'run')} ({examples(beyond)}).",
        "Score every run at one amount of RL, in `rl_flops` or in `rollouts`. Any "
        "reference_flops= must lie within every run's checkpoints.",
        voids_effects=True,
    )


def _have_the_same_checkpoints(lines: Lines) -> bool:
    first = lines.offsets[0]
    return all(len(x) == len(first) and np.abs(x - first).max() <= NEAR for x in lines.offsets)


def _misread_curves(data: FitData, lines: Lines, at_stake: float) -> Obstacle | None:
    """Lines through different stretches of one bent curve disagree, though the runs do not."""
    if _have_the_same_checkpoints(lines):
        return None
    # How far each run's line is from its nearest checkpoints, and how far a bend would put it.
    misses = lines.accuracy - [
        np.interp(0, x, [row.accuracy for row in run.curve])
        for run, x in zip(data.runs, lines.offsets, strict=True)
    ]
    by_a_bend = np.array(
        [fit_curve(x, x**2, may_curve=False)(0) - np.interp(0, x, x**2) for x in lines.offsets]
    )
    bias = Regression([by_a_bend], misses).pooled_effect([np.ptp(by_a_bend)])
    if bias is None or not is_beyond(bias.interval(), 0) or abs(bias.value) < at_stake / 2:
        return None
    return Obstacle(
        f"RL compute is not equal: the runs cover different ranges of {lines.unit} and their "
        f"curves bend, which alone sets them up to {points(abs(bias.value))} points apart.",
        "Keep only the checkpoints within a range of RL compute that all runs cover.",
        voids_effects=True,
    )


def at_a_limit(data: FitData) -> Obstacle | None:
    """Whether the scores are too low or too high to tell runs apart."""
    lasts = [run.last for run in data.runs]
    is_off_the_floor = [
        (row.accuracy if row.accuracy_low is None else row.accuracy_low)
        > max(_FLOOR, row.chance or 0, row.fixed_answer or 0)
        for row in lasts
    ]
    off_the_floor, models = len(set(data.models[is_off_the_floor])), len(set(data.models))
    if off_the_floor < min(_MIN_MODELS_OFF_THE_FLOOR, models):
        best = baselines.strongest(lasts[0].model_dump(include={"chance", "fixed_answer"}))
        floor = f"{best.name} ({best.score:.1%})" if best and best.score > _FLOOR else "1%"
        return Obstacle(
            f"Accuracy is at the floor: {off_the_floor} of {count(models, 'model')} clearly "
            f"beat {floor}, so there is little to predict.",
            "Pretrain on more tokens, or score easier puzzles.",
        )
    if data.final.min() > 1 - _FLOOR:
        return Obstacle("Every run solves nearly every puzzle.", "Score harder puzzles.")
    return None


def _too_few_runs(data: FitData) -> Obstacle | None:
    designs, trunks = len(set(data.designs)), len(set(data.clusters.trunks))
    if len(data.runs) > 1 and not data.has_range_of_loss:
        return Obstacle(
            f"All runs have about the same loss, to within {np.ptp(data.loss):.3f} nats, so they "
            "cannot show what a lower loss brings.",
            "Vary the size and the budget.",
        )
    if designs < _MIN_DESIGNS:
        return Obstacle(
            f"The runs cover {count(designs, 'pair')} of size and budget, which is too few to "
            f"test a prediction on. That needs {_MIN_DESIGNS}.",
            "Add sizes or budgets.",
        )
    if trunks < MIN_CLUSTERS:
        return Obstacle(
            f"The runs branch from {count(trunks, 'pretraining run')}, which is too few to rule "
            f"out luck. That needs {MIN_CLUSTERS}.",
            more_runs(data) if data.clusters.has_few_orders else "Add a size or a seed.",
        )
    return None


def untested_scores(data: FitData, excused: Sequence[str] = ()) -> Obstacle | None:
    """Loss is not beyond the SFT scores if one of them could not compete with it."""
    passed_over, untested = {*data.scores_before_rl(), *excused}, []
    for name, (key, _) in SCORES_BEFORE_RL.items():
        values = data.before_rl(key)
        if name not in passed_over and len(set(values[~np.isnan(values)])) > 1:
            untested.append(NAMES[name])
    if not untested:
        return None
    return Obstacle(
        f"Loss could not be set against {listed(untested)}: some runs lack it, or differ in k.",
        "Give each SFT score for every run at one k, or for none.",
    )


def more_runs(data: FitData) -> str:
    """The next step when the assumptions hold and the evidence is still too weak."""
    if data.clusters.has_few_orders:
        return (
            f"Use {MIN_CLUSTERS} seeds or more, or {MIN_CLUSTERS} sizes that each read the data "
            "in an order of their own (independent_seeds=true)."
        )
    return "Add seeds, and widen the range of sizes and budgets."
