"""`analysis=policy`: does RL sharpen the distribution over first moves, or find new moves?

p is the policy before, and q after. Both are over the legal moves, with all mates as one move.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.move_policy import Question, move_policies
from chesslm.domains.chess.rules.position import Position
from chesslm.eval.analyze import Subject, solved
from chesslm.eval.intervals import Figures, mean, resampled, share
from chesslm.eval.scores import pass_at_k, powers_up_to
from chesslm.tasks.policy import RolloutGroup
from chesslm.utils.errors import UserError

CATEGORIES = (
    *("ground_truth_amplification", "tail_discovery", "top_k_correction"),
    *("ground_truth_regression", "wrong_mode_amplification", "other"),
)
_TOP, _TAIL = 3, 0.05
_ALPHAS = np.linspace(0, 5, 501)
_ROUNDING = 1e-6  # a smaller change of probability is none


def policy_change(after: Subject) -> Figures:
    if not (before := after.earlier()):
        raise UserError("analysis=policy needs before=, unless init= is an rl folder.")
    log_p, legal_before = policies(before, before.attempts)
    log_q, legal_after = policies(after, after.attempts)
    named_P = _categories(log_p, log_q)
    clusters, bins = after.clusters, [problem.difficulty for problem in after.problems]
    by_bin = {name: _shares(clusters, named_P, np.equal(bins, name)) for name in sorted(set(bins))}
    stages = {"before": (before, log_p, legal_before), "after": (after, log_q, legal_after)}
    return {
        **_overall(log_p, log_q, clusters),
        "categories_by_bin": {b: {name: by_bin[b][name] for name in CATEGORIES} for b in by_bin},
        "by_bin": by_bin,
        **{stage: _describe(*each) for stage, each in stages.items()},
        "change": _pass_changes(solved(before.attempts), solved(after.attempts), clusters),
        "null": _null("before", before, log_p) or _null("after", after, log_q),
    }


def _null(stage: str, subject: Subject, logprobs: list[np.ndarray]) -> Figures | None:
    """The same figures between a model and itself with other traces: what chance alone gives."""
    if not (subject.task.thinks and subject.settings.traces):
        return None  # its policy is exact
    again, _ = policies(subject, subject.attempt_again("null"))
    return {"stage": stage} | _overall(logprobs, again, subject.clusters)


def _overall(log_p: list[np.ndarray], log_q: list[np.ndarray], clusters: list[str]) -> Figures:
    overall = _shares(clusters, _categories(log_p, log_q), np.ones(len(log_p), bool))
    categories = {name: overall[name] for name in CATEGORIES}
    return {"categories": categories, "overall": overall} | sharpening(log_p, log_q, clusters)


def policies(
    subject: Subject, attempts: Sequence[RolloutGroup]
) -> tuple[list[np.ndarray], list[float]]:
    """Each puzzle's log-probabilities, the right move's first, and the chance of any legal move."""
    questions = []
    for puzzle, prompt, rollouts, _ in attempts:
        traces = [subject.task.first_turn(each.tokens)[0] for each in rollouts]
        closed = [trace for trace in traces if trace is not None][: subject.settings.traces]
        questions.append(Question(prompt, Position.after(puzzle.history).legal_moves(), closed))
    found, logprobs = move_policies(subject, questions), []
    for puzzle, question, (log_M, _) in zip(subject.problems, questions, found, strict=True):
        is_right_M = np.array([starts_right(puzzle, move) for move in question.moves])
        logprobs.append(np.append(special.logsumexp(log_M[is_right_M]), log_M[~is_right_M]))
    return logprobs, [legal_chance for _, legal_chance in found]


def _categories(log_p: Sequence[np.ndarray], log_q: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([categorise(np.exp(p), np.exp(q)) for p, q in zip(log_p, log_q, strict=True)])


def categorise(p_M: np.ndarray, q_M: np.ndarray) -> str:
    """What happened to one puzzle, whose right move is the first."""

    def is_top(policy_M: np.ndarray, move: int) -> bool:
        return bool((policy_M > policy_M[move]).sum() < _TOP)

    def grew(move: int) -> bool:
        return bool(q_M[move] > p_M[move] + _ROUNDING)

    if is_top(p_M, 0) and is_top(q_M, 0):
        return "ground_truth_amplification" if grew(0) else "other"
    if is_top(q_M, 0):
        return "tail_discovery" if p_M[0] < _TAIL else "top_k_correction"
    if is_top(p_M, 0):
        return "ground_truth_regression"
    favourite = int(p_M.argmax())
    return "wrong_mode_amplification" if is_top(q_M, favourite) and grew(favourite) else "other"


def sharpening(
    log_p: Sequence[np.ndarray], log_q: Sequence[np.ndarray], clusters: Sequence[str]
) -> Figures:
    """How well q is p to one power, `alpha`; and `beta`, the slope of centred log q on log p."""
    kl, js, js_at_1, products = [], [], [], []
    for p_M, q_M in zip(log_p, log_q, strict=True):
        powers_AM = special.log_softmax(_ALPHAS[:, None] * p_M, axis=1)
        kl.append((q_M - powers_AM) @ np.exp(q_M))
        js.append(_jensen_shannon(powers_AM, q_M))
        js_at_1.append(_jensen_shannon(p_M, q_M))
        x, y = p_M - p_M.mean(), q_M - q_M.mean()
        products.append([x @ x, x @ y, y @ y])
    kl_PA, js_PA, js_P, products_P3 = map(np.array, (kl, js, js_at_1, products))

    def statistics(weight_P: np.ndarray) -> Figures:
        best, change = (weight_P @ kl_PA).argmin(), weight_P @ js_P
        xx, xy, yy = weight_P @ products_P3
        has_changed = change > _ROUNDING**2 * len(weight_P)
        return {
            "alpha": _ALPHAS[best],
            "explained": 1 - weight_P @ js_PA[:, best] / change if has_changed else np.nan,
            "beta": xy / xx,
            "beta_r2": xy**2 / (xx * yy),
        }

    own = _ALPHAS[kl_PA.argmin(axis=1)]
    return resampled(clusters, statistics) | {"alpha_median": float(np.median(own))}


def _jensen_shannon(log_a: np.ndarray, log_b: np.ndarray) -> np.ndarray:
    middle = np.logaddexp(log_a, log_b) - np.log(2)
    return (np.exp(log_a) * (log_a - middle) + np.exp(log_b) * (log_b - middle)).sum(axis=-1) / 2


def _shares(clusters: list[str], named_P: np.ndarray, among_P: np.ndarray) -> Figures:
    figures = {"puzzles": int(among_P.sum())}
    for name in CATEGORIES:
        figures |= share(name, clusters, named_P == name, among_P)
    return figures


def _passes(solved_PG: np.ndarray) -> dict[str, np.ndarray]:
    samples, correct_P = solved_PG.shape[1], solved_PG.sum(axis=1)
    return {f"pass@{k}": pass_at_k(samples, correct_P, k) for k in powers_up_to(samples)}


def _describe(subject: Subject, logprobs: list[np.ndarray], legal: list[float]) -> Figures:
    shares: dict[str, Any] = _passes(solved(subject.attempts)) | {
        "right_move": [np.exp(each[0]) for each in logprobs],
        "legal_move": np.clip(legal, 0, 1),
    }
    entropies = [-each @ np.exp(each) for each in logprobs]
    figures = mean("entropy", subject.clusters, entropies)
    for name, values in shares.items():
        figures |= share(name, subject.clusters, values)
    return figures


def _pass_changes(before_PG: np.ndarray, after_PG: np.ndarray, clusters: list[str]) -> Figures:
    """Paired. A puzzle is gained if no rollout solved it before and some do now."""
    before, after = _passes(before_PG), _passes(after_PG)
    was_P, is_P = before_PG.sum(axis=1) > 0, after_PG.sum(axis=1) > 0
    figures = share("gained", clusters, is_P & ~was_P)
    figures |= share("lost", clusters, was_P & ~is_P)
    for name in before:
        figures |= mean(name, clusters, after[name] - before[name])
    return figures
