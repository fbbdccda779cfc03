"""The fit's three questions. A `no` needs evidence just as a `yes` does: see docs/fit.md."""

from typing import cast

import numpy as np

from chesslm.fit import equal_loss, held_out, verdict
from chesslm.fit.equal_loss import Comparison
from chesslm.fit.estimates import Estimate, is_beyond, is_within
from chesslm.fit.fit_data import FitData
from chesslm.fit.result import (
    Answer,
    AnswerName,
    BeyondSft,
    LossIsEnough,
    Questions,
    Verdict,
)
from chesslm.fit.trend import effect_of_loss
from chesslm.fit.wording import listed, signed, the_margin

TITLES = {
    "level": "Does pretraining loss predict accuracy after RL?",
    "beyond_sft": "Does loss predict what RL adds, beyond the SFT scores?",
    "loss_is_enough": "At equal loss, do variants and sizes end alike?",
}


def ask(data: FitData, judged: Verdict, margin: float) -> Questions:
    return Questions(
        level=level(data, judged, margin),
        beyond_sft=beyond_sft(data, margin),
        loss_is_enough=loss_is_enough(data, margin),
    )


def named(found: Questions) -> dict[str, Answer]:
    return cast(dict[str, Answer], found)


def unanswered(reason: Verdict) -> Questions:
    blank = _blocked(reason)
    return Questions(
        level=blank,
        beyond_sft=BeyondSft(**blank, mean_gain=None, beyond_scores=None),
        loss_is_enough=LossIsEnough(**blank, baseline=None, variants={}, size=None),
    )


def level(data: FitData, judged: Verdict, margin: float) -> Answer:
    effect = effect_of_loss(data, data.judged.accuracy)
    if obstacle := verdict.obstacle(data):
        return _blocked(obstacle, effect)
    finding = _over_the_range(data, f"accuracy at equal RL {data.judged.unit}", effect)
    if judged["verdict"] == "predicts":
        return _question("yes", f"{finding} That holds on held-out runs.", effect)
    if is_within(effect, margin):
        return _question("no", f"{finding} That is within {the_margin(margin)}.", effect)
    sentence = f"{finding} The runs neither show that loss predicts it nor rule that out."
    return _question("inconclusive", sentence, effect, verdict.more_runs(data))


def beyond_sft(data: FitData, margin: float) -> BeyondSft:
    if np.isnan(data.sft).any():
        sentence = "Not every run has a score from before RL, so what RL adds is unknown."
        question = _question("inconclusive", sentence, None, "Add rows with rl_flops 0.")
        return BeyondSft(**question, mean_gain=None, beyond_scores=None)
    gain = data.judged.accuracy - data.sft
    mean_gain = data.clusters.estimate(lambda kept: gain[kept].mean())
    # Where RL changes nothing, there is no trend for a lucky order of data to have hidden.
    is_idle = is_within(mean_gain, margin)
    effect = effect_of_loss(data, gain, for_any_order=not is_idle)
    if obstacle := verdict.obstacle(data):
        return BeyondSft(**_blocked(obstacle, effect), mean_gain=mean_gain, beyond_scores=None)

    scores = data.scores_before_rl()
    beyond = effect_of_loss(data, data.judged.accuracy, known=[*scores.values()])
    names = listed([held_out.NAMES[name] for name in scores]) or "the accuracy before RL"
    finding = (
        f"RL adds {signed(mean_gain)} on average. {_over_the_range(data, 'that gain', effect)}"
    )

    answer: AnswerName = "inconclusive"
    if is_within(effect, margin):
        answer, reason = "no", f"That is within {the_margin(margin)}."
    elif beyond and is_within(beyond, margin):
        answer = "no"
        reason = (
            f"But given {names}, learning the loss moves a prediction by {signed(beyond)}, which "
            f"is within {the_margin(margin)}."
        )
    elif not all(verdict.tests(data, held_out.relation(data, gain))):
        reason = "The runs neither show that loss predicts the gain nor rule that out."
    elif unbeaten := _first_unbeaten_score(data):
        reason = f"Loss predicts the gain, but is not shown to tell more than {unbeaten}."
    else:
        answer, reason = "yes", f"That holds on held-out runs, and loss tells more than {names}."
    question = _question(answer, f"{finding} {reason}", effect, verdict.more_runs(data))
    return BeyondSft(**question, mean_gain=mean_gain, beyond_scores=beyond)


def _first_unbeaten_score(data: FitData) -> str | None:
    for name, variables in held_out.score_predictors(data).items():
        if not held_out.compete(data, variables).get("loss_adds"):
            return held_out.NAMES[name]
    return None


def loss_is_enough(data: FitData, margin: float) -> LossIsEnough:
    comparisons, (baseline, *_) = equal_loss.compare_variants(data), equal_loss.variants_of(data)
    variants = {each.name: _interval(each) for each in comparisons if each.against == baseline}
    size = None
    if equal_loss.has_sizes(data):
        effect = equal_loss.size_effect(data, decades=np.ptp(np.log10(data.params)))
        size = Comparison("the largest size", "the smallest", effect)
    question = _equivalence(data, comparisons, size, margin)
    return LossIsEnough(
        **question, baseline=baseline, variants=variants, size=_interval(size) if size else None
    )


def _equivalence(
    data: FitData, variants: list[Comparison], size: Comparison | None, margin: float
) -> Answer:
    """`yes` if every interval is inside the margin, and `no` if any one is wholly beyond it."""
    everything = [*variants, size] if size else variants
    if not everything:
        sentence = "The runs have one size and one variant, so there is nothing to compare."
        return _question("inconclusive", sentence, None, "Add a variant or a size.")
    # At equal loss, sizes have read different amounts of data, so its order's luck does not cancel.
    testable = variants if data.clusters.has_few_orders else everything
    tail = 0.025 / len(everything)  # Bonferroni, since any one comparison can give a `no`
    apart = [c for c in testable if c.effect and is_beyond(c.effect.interval(tail), margin)]
    unsettled = [c for c in testable if not is_within(_interval(c), margin)]
    # Comparisons with the baseline come first, and make the plainest example of a difference.
    shown = apart[0] if apart else max(unsettled or everything, key=_magnitude)
    effect, finding = _interval(shown), _at_equal_loss(data, shown)

    if apart:
        return _question("no", f"{finding} That is beyond {the_margin(margin)}.", effect)
    if obstacle := verdict.at_a_limit(data):  # there, all runs end alike whatever they are
        return _blocked(obstacle, effect)
    if effect is None:
        next_step = "Widen the budgets until the losses overlap, or give them as target losses."
        return _question("inconclusive", finding, None, next_step)
    if effect["low"] is None:
        sentence = f"{finding} The runs are too few to tell that from luck."
        return _question("inconclusive", sentence, effect, "Add seeds.")
    if unsettled:
        sentence = f"{finding} That is not shown to be within {the_margin(margin)}, or beyond it."
        return _question("inconclusive", sentence, effect, "Add seeds.")
    if testable != everything:
        sentence = f"{finding} But the sizes share too few orders of data to rule out their luck."
        return _question("inconclusive", sentence, effect, verdict.more_runs(data))
    compared = listed(["variants"] * bool(variants) + ["sizes"] * bool(size))
    sentence = f"{finding} Every difference between {compared} is within {the_margin(margin)}."
    return _question("yes", sentence + " Only size was varied." * (not variants), effect)


def _at_equal_loss(data: FitData, comparison: Comparison) -> str:
    name, against, effect = comparison.name, comparison.against, _interval(comparison)
    if effect is None:
        return f"Too few runs of {name} and {against} reach the same loss to compare them."
    matched = f" (to within {np.ptp(data.loss):.3f} nats)" * data.is_loss_matched
    return f"At equal loss{matched}, {name} differs from {against} by {signed(effect)}."


def _over_the_range(data: FitData, subject: str, effect: Estimate | None) -> str:
    change = signed(effect) if effect else "an unknown amount"
    return (
        f"From the highest loss ({data.loss.max():.3f}) to the lowest ({data.loss.min():.3f}), "
        f"{subject} changes by {change}."
    )


def _magnitude(comparison: Comparison) -> float:
    return abs(comparison.effect.value) if comparison.effect else 0.0


def _interval(comparison: Comparison) -> Estimate | None:
    return comparison.effect.interval() if comparison.effect else None


def _question(
    answer: AnswerName, sentence: str, effect: Estimate | None, next_step: str | None = None
) -> Answer:
    next_step = next_step if answer == "inconclusive" else None
    return Answer(answer=answer, sentence=sentence, effect=effect, next_step=next_step)


def _blocked(reason: Verdict, effect: Estimate | None = None) -> Answer:
    return _question("inconclusive", reason["sentence"], effect, reason["next_step"])
