"""Majority votes on the first move, and whether a vote's size tells how often it is right."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.rules.tokens import without_marks
from chesslm.eval.analyze import Subject, solved
from chesslm.eval.intervals import Figures, mean, resampled, share

_CONFIDENCE_BINS = 5


def ballots(subject: Subject) -> list[list[bytes | None]]:
    """Each rollout's first move. Nothing tells a voter which moves are legal."""
    turns = [[subject.task.first_turn(r.tokens)[1] for r in g.rollouts] for g in subject.attempts]
    return [[without_marks(move) if move else None for move in row] for row in turns]


def winner(moves: Sequence[bytes | None]) -> int:
    """The first rollout with the commonest move. It then plays the rest of the puzzle."""
    counts = Counter(filter(None, moves))
    return moves.index(counts.most_common(1)[0][0]) if counts else 0


def vote_accuracy(
    moves: Sequence[Sequence[bytes | None]], solved_PG: np.ndarray, k: int
) -> np.ndarray:
    """For each puzzle, the mean over each run of k rollouts, taken round a circle."""
    samples = solved_PG.shape[1]
    panels = [(np.arange(k) + first) % samples for first in range(samples)]
    return np.array(
        [
            np.mean([solved_G[panel[winner([row[i] for i in panel])]] for panel in panels])
            for row, solved_G in zip(moves, solved_PG, strict=True)
        ]
    )


def self_knowledge(subject: Subject) -> Figures:
    """A model's confidence in its commonest first move is that move's share of the votes."""
    moves, solved_PG, clusters = ballots(subject), solved(subject.attempts), subject.clusters
    winners = [winner(row) for row in moves]
    confidence_P = np.array(
        [
            row.count(row[i]) / len(row) if row[i] else 0
            for row, i in zip(moves, winners, strict=True)
        ]
    )
    chosen = zip(subject.problems, moves, winners, strict=True)
    is_right_P = np.array([starts_right(puzzle, row[i]) for puzzle, row, i in chosen])
    voted_P = vote_accuracy(moves, solved_PG, solved_PG.shape[1])
    return (
        share("voted_accuracy", clusters, voted_P)
        | mean("voting_gain", clusters, voted_P - solved_PG.mean(axis=1))
        | calibration(confidence_P, is_right_P, clusters)
    )


def calibration(
    confidence_P: np.ndarray, is_right_P: np.ndarray, clusters: Sequence[str]
) -> Figures:
    """`auroc` is the chance that a right answer has more confidence than a wrong one."""
    bin_P = np.clip(np.ceil(confidence_P * _CONFIDENCE_BINS - 1e-9) - 1, 0, None).astype(int)
    level_P = np.unique(confidence_P, return_inverse=True)[1]

    def statistics(weight_P: np.ndarray) -> Figures:
        gaps = np.bincount(bin_P, weight_P * (confidence_P - is_right_P))
        right, wrong = (np.bincount(level_P, weight_P * x) for x in (is_right_P, ~is_right_P))
        return {
            "confidence": weight_P @ confidence_P / weight_P.sum(),
            "calibration_error": np.abs(gaps).sum() / weight_P.sum(),
            "auroc": right @ (wrong.cumsum() - wrong / 2) / (right.sum() * wrong.sum()),
        }

    bins = [
        {"confidence": float(confidence_P[bin_P == i].mean()), "puzzles": int((bin_P == i).sum())}
        | share("accuracy", clusters, is_right_P, among=bin_P == i)
        for i in np.unique(bin_P)
    ]
    return resampled(clusters, statistics) | {"reliability": bins}
