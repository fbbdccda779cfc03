"""A fit as the terminal shows it."""

from collections.abc import Iterator

from chesslm.fit.estimates import ends
from chesslm.fit.questions import TITLES, named
from chesslm.fit.result import FitResult, LossIsEnough, Questions
from chesslm.fit.wording import bracketed, count, signed


def question_lines(found: Questions) -> Iterator[str]:
    for name, question in named(found).items():
        yield f"{TITLES[name]} {question['answer'].upper()} ({name})"
        yield f"  {question['sentence']}"
        if name == "loss_is_enough":
            yield from _variant_lines(found["loss_is_enough"])
        if question["next_step"]:
            yield f"  Next: {question['next_step']}"
    yield ""


def _variant_lines(question: LossIsEnough) -> Iterator[str]:
    for name, effect in question["variants"].items():
        change = signed(effect) if effect else "not measured"
        if change not in question["sentence"]:
            yield f"  {name} against {question['baseline']}: {change}"


def verdict_lines(fit: FitResult) -> Iterator[str]:
    """The answers and all that must be read with them."""
    yield from question_lines(fit["questions"])
    yield f"Verdict: {fit['verdict']}{bracketed(fit['labels'])}"
    yield from filter(None, (fit["sentence"], fit["rivals_sentence"]))
    if fit["next_step"]:
        yield f"Next: {fit['next_step']}"
    for name, arm in fit["other_arms"].items():
        if difference := arm["difference"]:
            alike = " of one size, budget and seed" * (arm.get("paired_by") == "design")
            doubt = " They are too few for an interval." * (difference["low"] is None)
            yield (
                f"After RL, {name} differs from {fit['arm']} by {signed(difference)}, over "
                f"{count(arm['pairs'], 'pair')} of runs{alike}.{doubt}"
            )
    for note in fit["notes"]:
        yield f"Note: {note}"


def loss_law_lines(fit: FitResult) -> Iterator[str]:
    """For a table of losses alone."""
    yield f"{fit['sentence']}{bracketed(fit['labels'])}"
    if law := fit["coefficients"] and fit["coefficients"]["loss"]:
        yield f"loss = E + {law['A']:.4g} / params^alpha + {law['B']:.4g} / tokens^beta"
        for name, found in (("E", law["E"]), ("alpha", law["alpha"]), ("beta", law["beta"])):
            interval = ends(found)
            spread = f"  (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
            yield f"  {name:6}{found['value']:.3f}{spread}"
    for note in fit["notes"]:
        yield f"Note: {note}"


def detail_lines(fit: FitResult) -> Iterator[str]:
    for unit, at_equal in (
        ("FLOPs", fit.get("equal_flops")),
        ("rollouts", fit.get("equal_rollouts")),
    ):
        if at_equal:
            yield f"Verdict at equal RL {unit}: {at_equal['verdict']}"
    for name, value in (("spearman", fit["spearman"]), ("held_out_rmse", fit["held_out_rmse"])):
        yield f"{name}: {'undefined' if value is None else format(value, '.4f')}"
