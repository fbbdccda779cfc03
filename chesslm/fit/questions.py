"""The fit's three questions. A `no` needs evidence just as a `yes` does: see docs/statistics.md."""

from typing import cast

import numpy as np

from chesslm.fit import assumptions, equal_loss, held_out, verdict
from chesslm.fit.assumptions import Obstacle, more_runs
from chesslm.fit.equal_loss import Comparison
from chesslm.fit.estimates import Estimate, is_beyond, is_within
from chesslm.fit.fit_data import FitData
from chesslm.fit.result import Answer, AnswerName, BeyondSft, LossIsEnough, Questions
from chesslm.fit.trend import effect_of_loss, effect_on_accuracy
from chesslm.fit.wording import listed, signed, the_margin

TITLES = {
    "level": "Does pretraining loss predict accuracy after RL?",
    "beyond_sft": "Does loss predict what RL adds, beyond the SFT scores?",
    "loss_is_enough": "At equal loss, do variants and sizes end alike?",
}
_OF_CHOSEN_RUNS = ("probe_accuracy",)  # a study may analyse only some of its runs


def ask(data: FitData, margin: float) -> Questions:
    found = Questions(
        level=level(data, margin),
        beyond_sft=beyond_sft(data, margin),
        loss_is_enough=loss_is_enough(data, margin),
    )
    if healthy := data.without_trouble:
        _withdraw_what_rests_on_trouble(found, healthy, margin)
    return found


def _withdraw_what_rests_on_trouble(found: Questions, healthy: FitData, margin: float) -> None:
    """If the healthy runs can answer a question alone, they must give the same answer."""
    obstacles = {
        "level": assumptions.of_level(healthy, healthy.judged),
        "beyond_sft": assumptions.of_beyond_sft(healthy),
        "loss_is_enough": assumptions.of_loss_is_enough(healthy, margin),
    }
    for name, again in named(ask(healthy, margin)).items():
        question = named(found)[name]
        if question["answer"] not in ("inconclusive", again["answer"]) and not obstacles[name]:
            sentence = (
                f"The answer rests on the runs in trouble: it is {question['answer']} with them, "
                f"and {again['answer']} without them."
            )
            question.update(_blocked(Obstacle(sentence, "Redo those runs."), question["effect"]))


def named(found: Questions) -> dict[str, Answer]:
    return cast(dict[str, Answer], found)


def unanswered(reason: Obstacle) -> Questions:
    blank = _blocked(reason)
    return Questions(
        level=blank,
        beyond_sft=BeyondSft(**blank, mean_gain=None, beyond_scores=None),
        loss_is_enough=LossIsEnough(**blank, baseline=None, variants={}, size=None),
    )


def level(data: FitData, margin: float) -> Answer:
    effect = effect_on_accuracy(data, data.judged.accuracy)
    if obstacle := assumptions.of_level(data, data.judged):
        return _blocked(obstacle, None if obstacle.voids_effects else effect)
    finding = over_the_range(data, f"accuracy at equal RL {data.judged.unit}", effect)
    if verdict.predicts(data, data.judged.accuracy, effect):
        return _question("yes", f"{finding} That holds on held-out runs.", effect)
    if is_within(effect, margin):
        return _question("no", f"{finding} That is within {the_margin(margin)}.", effect)
    sentence = f"{finding} The runs neither show that loss predicts it nor rule that out."
    return _question("inconclusive", sentence, effect, more_runs(data))


def beyond_sft(data: FitData, margin: float) -> BeyondSft:
    obstacle = assumptions.of_beyond_sft(data)
    if obstacle and obstacle.voids_effects:
        return unanswered(obstacle)["beyond_sft"]
    gain = data.judged.accuracy - data.sft
    mean_gain = data.clusters.estimate(lambda kept: gain[kept].mean())
    # Where RL changes nothing, there is no trend for a lucky order of data to have hidden.
    is_idle = is_within(mean_gain, margin)
    effect = effect_of_loss(data, gain, for_any_order=not is_idle)
    if obstacle:
        return BeyondSft(**_blocked(obstacle, effect), mean_gain=mean_gain, beyond_scores=None)

    scores = data.scores_before_rl()
    beyond = effect_of_loss(data, data.judged.accuracy, known=[*scores.values()])
    names = listed([held_out.NAMES[name] for name in scores]) or "the accuracy before RL"
    finding = f"RL adds {signed(mean_gain)} on average. {over_the_range(data, 'that gain', effect)}"

    answer: AnswerName = "inconclusive"
    next_step = more_runs(data)
    if is_within(effect, margin):
        answer, reason = "no", f"That is within {the_margin(margin)}."
    elif beyond and is_within(beyond, margin):
        answer = "no"
        reason = (
            f"But given {names}, learning the loss moves a prediction by {signed(beyond)}, which "
            f"is within {the_margin(margin)}."
        )
    elif not verdict.predicts(data, gain, effect_of_loss(data, gain) if is_idle else effect):
        reason = "The runs neither show that loss predicts the gain nor rule that out."
    elif unbeaten := _first_unbeaten_score(data):
        reason = f"Loss predicts the gain, but is not shown to tell more than {unbeaten}."
    elif untested := assumptions.untested_scores(data, excused=_OF_CHOSEN_RUNS):
        reason, next_step = untested.sentence, untested.next_step
    else:
        answer, reason = "yes", f"That holds on held-out runs, and loss tells more than {names}."
    question = _question(answer, f"{finding} {reason}", effect, next_step)
    return BeyondSft(**question, mean_gain=mean_gain, beyond_scores=beyond)


def _first_unbeaten_score(data: FitData) -> str | None:
    for name, variables in held_out.score_predictors(data).items():
        if not held_out.loss_adds(data, variables):
            return held_out.NAMES[name]
    return None


def loss_is_enough(data: FitData, margin: float) -> LossIsEnough:
    baseline = equal_loss.variants_of(data)[0]
    if obstacle := assumptions.of_loss_is_enough(data, margin):
        return LossIsEnough(**_blocked(obstacle), baseline=baseline, variants={}, size=None)
    comparisons = equal_loss.compare_variants(data)
    variants = {each.name: _interval(each) for each in comparisons if each.against == baseline}
    size = equal_loss.compare_sizes(data) if equal_loss.has_sizes(data) else None
    question = _equivalence(data, comparisons, size, margin)
    return LossIsEnough(
        **question, baseline=baseline, variants=variants, size=_interval(size) if size else None
    )


def _equivalence(
    data: FitData, variants: list[Comparison], size: Comparison | None, margin: float
) -> Answer:
    """`yes` if every interval is inside the margin, and `no` if any one is wholly beyond it."""
    everything = [*variants, size] if size else variants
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
    if obstacle := assumptions.at_a_limit(data):  # there, all runs end alike whatever they are
        return _blocked(obstacle, effect)
    if effect is None:
        next_step = "Widen the budgets until the losses overlap, or give them as target losses."
        return _question("inconclusive", finding, None, next_step)
    if effect["low"] is None:
        sentence = f"{finding} The runs are too few to tell that from luck."
        return _question("inconclusive", sentence, effect, "Add seeds.")
    if unsettled:
        sentence = f"{finding} That is not shown to be within {the_margin(margin)}, or beyond it"
        if is_beyond(effect, margin):  # only until the Bonferroni correction
            sentence += f", given that it is the largest of {len(everything)} comparisons"
        return _question("inconclusive", f"{sentence}.", effect, "Add seeds.")
    if testable != everything:
        sentence = f"{finding} But the sizes share too few orders of data to rule out their luck."
        return _question("inconclusive", sentence, effect, more_runs(data))
    compared = listed(["variants"] * bool(variants) + ["sizes"] * bool(size))
    sentence = f"{finding} Every difference between {compared} is within {the_margin(margin)}."
    return _question("yes", sentence + " Only size was varied." * (not variants), effect)


def _at_equal_loss(data: FitData, comparison: Comparison) -> str:
    name, against, effect = comparison.name, comparison.against, _interval(comparison)
    if effect is None:
        return f"Too few runs of {name} and {against} reach the same loss to compare them."
    matched = f" (to within {np.ptp(data.loss):.3f} nats)" * data.is_loss_matched
    return f"At equal loss{matched}, {name} differs from {against} by {signed(effect)}."


def over_the_range(data: FitData, subject: str, effect: Estimate | None) -> str:
    change = signed(effect) if effect else "an unknown amount"
    return (
        f"From the highest loss ({data.loss.max():.2f}) to the lowest ({data.loss.min():.2f}), "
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


def _blocked(reason: Obstacle, effect: Estimate | None = None) -> Answer:
    return _question("inconclusive", reason.sentence, effect, reason.next_step)
