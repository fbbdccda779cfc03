"""`analysis=reflection`: does checking one's first attempt correct it, and is it worth its tokens?

A reflection-tuned model meets its rivals: answering at once, writing a tree, being made to think
again without having been tuned to, and voting with as many tokens as reflection takes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chesslm.measure.analyze import Subject, earlier, others, solved
from chesslm.measure.estimates import Figures, mean, share
from chesslm.measure.passk import powers_up_to
from chesslm.measure.voting import ballots, vote_accuracy
from chesslm.rules.tokens import SEPARATOR, without_marks
from chesslm.runs.errors import UserError
from chesslm.tasks.chess import starts_right
from chesslm.tasks.chess_reflection import read_reflection
from chesslm.tasks.episodes import Attempts

_EQUAL_TOKENS = 0.02  # how far two models' training tokens may differ


class Revision(NamedTuple):
    """One rollout's first attempt and its final first move."""

    cluster: str
    was_right: bool
    is_right: bool
    changed: bool
    claimed_right: bool | None = None


class Method(NamedTuple):
    name: str
    solved_P: np.ndarray
    tokens_P: np.ndarray  # sampled, for one answer
    figures: Figures


def reflection(subject: Subject) -> Figures:
    rivals = others(subject)
    styles = [each.card["style"] for each in (subject, *rivals)]
    if "reflection" not in styles:
        raise UserError("analysis=reflection needs a model tuned on traces format=reflection.")
    after = [subject, *rivals]
    before = [each for each in (earlier(subject), *(r.before_rl() for r in rivals)) if each]
    has_rl = "rl" in subject.card
    stages = {"before": before, "after": after} if has_rl else {"before": after}
    return {stage: compare(models) for stage, models in stages.items() if models} | {
        "training_tokens": {each.name: each.card.get("sft", {}).get("tokens") for each in after},
        "caveats": list(_caveats(after)),
    }


def revision_rates(revisions: Sequence[Revision]) -> Figures:
    """On the first move. `net_correction` is what revising adds to the share that is right."""

    def rate(name: str, value: str, among: Sequence[Revision]) -> Figures:
        return share(name, ((each.cluster, getattr(each, value)) for each in among))

    right, wrong = ([each for each in revisions if each.was_right == x] for x in (True, False))
    checked = [each for each in revisions if each.claimed_right is not None]
    return (
        rate("first_right", "was_right", revisions)
        | rate("changed", "changed", revisions)
        | rate("wrong_to_right", "is_right", wrong)
        | share("right_to_wrong", ((each.cluster, not each.is_right) for each in right))
        | mean("net_correction", ((r.cluster, r.is_right - r.was_right) for r in revisions))
        | share("check_is_true", ((r.cluster, r.claimed_right == r.was_right) for r in checked))
        | rate("passes_right", "claimed_right", right)
        | rate("passes_wrong", "claimed_right", wrong)
    )


def compare(models: Sequence[Subject]) -> Figures:
    """Each method's figures, with its accuracy less reflection's on the same puzzles."""
    methods = [method for model in models for method in _methods(model)]
    own = next((method for method in methods if method.name == "reflection"), None)
    for model in (each for each in models if each.card["style"] == "answer"):
        methods += _votes(model, own.tokens_P.mean() if own else None)
    clusters, found = models[0].clusters, {}
    for method in methods:
        figures = share("accuracy", zip(clusters, method.solved_P, strict=True))
        figures |= mean("tokens", zip(clusters, method.tokens_P, strict=True)) | method.figures
        if own and method is not own:
            lead_P = method.solved_P - own.solved_P
            figures |= mean("less_reflection", zip(clusters, lead_P, strict=True))
        found[f"{method.name}, {figures['model']}" if method.name in found else method.name] = (
            figures
        )
    return found


def _methods(model: Subject) -> Iterator[Method]:
    style, groups, facts = model.card["style"], model.attempts, {"model": model.name}
    rates = revision_rates(list(_reflections(model))) if style == "reflection" else {}
    yield Method(style, solved(groups).mean(axis=1), _tokens(groups), facts | rates)
    if style == "tree":
        yield _thinking_again(model)


def _reflections(model: Subject) -> Iterator[Revision]:
    for cluster, group in zip(model.clusters, model.attempts, strict=True):
        for rollout in group.rollouts:
            trace, final = model.task.first_turn(rollout.tokens)
            first, claim = read_reflection(bytes(rollout.tokens) if trace is None else trace)
            yield _revision(cluster, group, first, final)._replace(claimed_right=claim)


def _thinking_again(model: Subject) -> Method:
    """Where the model would stop thinking, it is made to start another line."""
    turns = [[model.task.first_turn(each.tokens) for each in g.rollouts] for g in model.attempts]
    starts = [[(trace or b"") + bytes([SEPARATOR]) for trace, _ in row] for row in turns]
    again = model.attempt("think again", starts)
    revisions = [
        _revision(cluster, group, first, model.task.first_turn(rollout.tokens)[1])
        for cluster, group, row in zip(model.clusters, again, turns, strict=True)
        for rollout, (_, first) in zip(group.rollouts, row, strict=True)
    ]
    first_thoughts_P = np.array([np.mean([len(start) for start in row]) for row in starts])
    figures = {"model": model.name} | revision_rates(revisions)
    return Method(
        "think_again", solved(again).mean(axis=1), first_thoughts_P + _tokens(again), figures
    )


def _votes(model: Subject, budget: float | None) -> Iterator[Method]:
    moves, solved_PG, tokens_P = ballots(model), solved(model.attempts), _tokens(model.attempts)
    samples = solved_PG.shape[1]
    for k in powers_up_to(samples)[1:]:
        accuracy_P = vote_accuracy(moves, solved_PG, k)
        yield Method(f"vote_of_{k}", accuracy_P, k * tokens_P, {"model": model.name, "votes": k})
    if budget and 1 <= (votes := budget / tokens_P.mean()) <= samples:
        # A mix of the two nearest whole numbers of votes spends exactly the budget.
        fewer, more = (vote_accuracy(moves, solved_PG, f(votes)) for f in (math.floor, math.ceil))
        mixed_P, facts = fewer + votes % 1 * (more - fewer), {"model": model.name, "votes": votes}
        yield Method("vote_at_equal_tokens", mixed_P, votes * tokens_P, facts)


def _revision(cluster: str, group: Attempts, first: bytes | None, final: bytes | None) -> Revision:
    changed = without_marks(first or b"") != without_marks(final or b"")
    return Revision(
        cluster, *(starts_right(group.problem, move) for move in (first, final)), changed
    )  # type: ignore[call-arg]


def _tokens(groups: Sequence[Attempts]) -> np.ndarray:
    return np.array([np.mean([each.is_sampled.sum() for each in g.rollouts]) for g in groups])


def _caveats(models: Sequence[Subject]) -> Iterator[str]:
    tunings = [each.card.get("sft", {}) for each in models]
    tokens = [each.get("tokens", 0) for each in tunings]
    if len({each.get("init") for each in tunings}) > 1:
        yield "The models were not tuned from one base model."
    if min(tokens) < (1 - _EQUAL_TOKENS) * max(tokens):
        yield "The models were tuned on unequal tokens: give sft tokens=."
    if len({each.card.get("rl", {}).get("rollouts") for each in models}) > 1:
        yield "The models had unequal RL."
    for style in {"answer", "tree"} - {each.card["style"] for each in models}:
        yield f"No model of format={style} was given in compare=."
