"""`analysis=reflection`: does checking one's first attempt correct it, and is it worth its tokens?

A reflection-tuned model is compared with answering at once, writing a tree, being made to think
again without having been tuned to, and voting with as many tokens as reflection takes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chesslm.domains.chess.analyses.voting import ballots, vote_accuracy
from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.rules.tokens import CALL_ENV, SEPARATOR, without_marks
from chesslm.domains.chess.traces.self_check import read_reflection
from chesslm.eval.analyze import Subject, solved
from chesslm.eval.intervals import Figures, mean, share
from chesslm.eval.scores import powers_up_to
from chesslm.tasks.policy import RolloutGroup
from chesslm.utils.errors import UserError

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
    others = subject.compared()
    styles = [each.card.style for each in (subject, *others)]
    if "reflection" not in styles:
        raise UserError("analysis=reflection needs a model tuned on traces format=reflection.")
    after = [subject, *others]
    has_rl = {each.has_rl for each in after}
    if len(has_rl) > 1 or (subject.settings.before and not all(has_rl)):
        raise UserError("Give models that have all had RL or, without before=, that all have not.")
    before = [each for each in (subject.earlier(), *(r.before_rl() for r in others)) if each]
    stages = {"before": before, "after": after} if all(has_rl) else {"before": after}
    return {stage: compare(models) for stage, models in stages.items() if models} | {
        "training_tokens": {each.name: each.card.sft and each.card.sft.tokens for each in after},
        "caveats": list(_caveats(after)),
    }


def revision_rates(revisions: Sequence[Revision]) -> Figures:
    """On the first move. `net_correction` is what revising adds to the share that is right."""
    clusters = [each.cluster for each in revisions]
    was_right, is_right, changed, claimed = (
        np.array([each[1:] for each in revisions], dtype=float).reshape(-1, 4).T
    )
    return (
        share("first_right", clusters, was_right)
        | share("changed", clusters, changed)
        | share("wrong_to_right", clusters, is_right, among=was_right == 0)
        | share("right_to_wrong", clusters, 1 - is_right, among=was_right == 1)
        | mean("net_correction", clusters, is_right - was_right)
        | share("check_is_true", clusters, claimed == was_right, among=~np.isnan(claimed))
        | share("passes_right", clusters, claimed, among=was_right == 1)
        | share("passes_wrong", clusters, claimed, among=was_right == 0)
    )


def compare(models: Sequence[Subject]) -> Figures:
    """Each method's figures, with its accuracy less reflection's on the same puzzles."""
    methods = [method for model in models for method in _methods(model)]
    own = next((method for method in methods if method.name == "reflection"), None)
    for model in (each for each in models if not each.task.thinks):
        methods += _votes(model, own.tokens_P.mean() if own else None)
    clusters, found = models[0].clusters, {}
    for method in methods:
        figures = share("accuracy", clusters, method.solved_P)
        figures |= mean("tokens", clusters, method.tokens_P) | method.figures
        if own and method is not own:
            lead_P = method.solved_P - own.solved_P
            figures |= mean("less_reflection", clusters, lead_P)
        name = f"{method.name}, {figures['model']}" if method.name in found else method.name
        found[name] = figures
    return found


def _methods(model: Subject) -> Iterator[Method]:
    style, groups, facts = model.card.style, model.attempts, {"model": model.name}
    rates = revision_rates(list(_reflections(model))) if style == "reflection" else {}
    yield Method(style, solved(groups).mean(axis=1), _tokens(groups).mean(axis=1), facts | rates)
    if style == "tree":
        yield _thinking_again(model)


def _reflections(model: Subject) -> Iterator[Revision]:
    for cluster, group in zip(model.clusters, model.attempts, strict=True):
        for rollout in group.rollouts:
            trace, final = model.task.first_turn(rollout.tokens)
            first, claim = read_reflection(bytes(rollout.tokens) if trace is None else trace)
            yield _revision(cluster, group, first, final)._replace(claimed_right=claim)


def _thinking_again(model: Subject) -> Method:
    """Where the model would stop thinking, it is made to start another line.

    A rollout that never stopped stays the failure that it was, at its full cost.
    """
    turns = [[model.task.first_turn(each.tokens) for each in g.rollouts] for g in model.attempts]
    starts = [[(trace or b"") + bytes([SEPARATOR]) for trace, _ in row] for row in turns]
    is_closed_PG = np.array([[trace is not None for trace, _ in row] for row in turns])
    again = model.attempt_again("think again", starts)
    revisions = [
        _revision(cluster, group, first, model.task.first_turn(rollout.tokens)[1])
        for cluster, group, row in zip(model.clusters, again, turns, strict=True)
        for rollout, (trace, first) in zip(group.rollouts, row, strict=True)
        if trace is not None
    ]
    thoughts_PG = np.array([[len(start) for start in row] for row in starts])
    tokens_PG = np.where(is_closed_PG, thoughts_PG + _tokens(again), _tokens(model.attempts))
    figures = {"model": model.name} | revision_rates(revisions)
    solved_P = (solved(again) & is_closed_PG).mean(axis=1)
    return Method("think_again", solved_P, tokens_PG.mean(axis=1), figures)


def _votes(model: Subject, budget: float | None) -> Iterator[Method]:
    """Every voter pays for a first move, and only the winner for the rest."""
    moves, solved_PG, groups = ballots(model), solved(model.attempts), model.attempts
    turns = [
        [[*each.tokens[:-1], CALL_ENV].index(CALL_ENV) + 1 for each in g.rollouts] for g in groups
    ]
    ballot_P, samples = np.mean(turns, axis=1), solved_PG.shape[1]
    rest_P = _tokens(groups).mean(axis=1) - ballot_P

    def method(name: str, votes: float) -> Method:
        # A mix of the two nearest whole numbers of votes can spend any budget exactly.
        fewer, more = (vote_accuracy(moves, solved_PG, f(votes)) for f in (math.floor, math.ceil))
        mixed_P, facts = fewer + votes % 1 * (more - fewer), {"model": model.name, "votes": votes}
        return Method(name, mixed_P, votes * ballot_P + rest_P, facts)

    yield from (method(f"vote_of_{k}", k) for k in powers_up_to(samples)[1:])
    if budget and 1 <= (votes := (budget - rest_P.mean()) / ballot_P.mean()) <= samples:
        yield method("vote_at_equal_tokens", votes)


def _revision(
    cluster: str, group: RolloutGroup, first: bytes | None, final: bytes | None
) -> Revision:
    was_right, is_right = (starts_right(group.problem, move) for move in (first, final))
    changed = without_marks(first or b"") != without_marks(final or b"")
    return Revision(cluster, was_right, is_right, changed)


def _tokens(groups: Sequence[RolloutGroup]) -> np.ndarray:
    return np.array([[each.is_sampled.sum() for each in group.rollouts] for group in groups])


def _caveats(models: Sequence[Subject]) -> Iterator[str]:
    tunings = [each.card.sft for each in models]
    tokens = [each.tokens if each else 0 for each in tunings]
    if len({each and each.init for each in tunings}) > 1:
        yield "The models were not tuned from one base model."
    if min(tokens) < (1 - _EQUAL_TOKENS) * max(tokens):
        yield "The models were tuned on unequal tokens: give sft tokens=."
    if len({each.card.rl and each.card.rl.rollouts for each in models}) > 1:
        yield "The models had unequal RL."
    styles = {each.card.style if each.task.thinks else "answer" for each in models}
    for style in {"answer", "tree"} - styles:
        yield f"No model of format={style} was given in compare=."
