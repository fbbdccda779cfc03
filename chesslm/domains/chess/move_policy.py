"""The chance that a model writes each legal move."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from chesslm.domains.chess.rules.tokens import CAPTURE, END_THINK, THINK, without_marks
from chesslm.eval.token_tree import ROOT, TokenTree, tree_logprobs
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Transformer
from chesslm.tasks.policy import Policy


class Question(NamedTuple):
    prompt: Sequence[int]
    moves: Sequence[bytes]  # the legal ones
    traces: Sequence[bytes]  # for a model that thinks; with none, it gets an empty one


def move_policies(policy: Policy, questions: Sequence[Question]) -> list[tuple[np.ndarray, float]]:
    """For each, log-probabilities over its moves, and the chance of writing any of them.

    A thinking model's are normalised after each trace, and then averaged.
    """
    contexts, moves, weights = [], [], []
    for prompt, legal, traces in questions:
        closed = (trace + bytes([END_THINK]) for trace in traces or [b""])
        ends = Counter(closed if prompt[-1] == THINK else [b""])
        contexts += [[*prompt, *end] for end in ends]
        moves += [legal] * len(ends)
        weights.append(np.array([*ends.values()]) / ends.total())
    rows, policies = iter(move_logprobs(policy.model, policy.runtime, contexts, moves)), []
    for weight_T in weights:
        logprobs_TM = np.array([next(rows) for _ in weight_T])
        mass_T1 = special.logsumexp(logprobs_TM, axis=1, keepdims=True)
        policy_M = special.logsumexp(logprobs_TM - mass_T1, b=weight_T[:, None], axis=0)
        policies.append((policy_M, float(weight_T @ np.exp(mass_T1[:, 0]))))
    return policies


def move_logprobs(
    model: Transformer,
    runtime: Runtime,
    contexts: Sequence[Sequence[int]],
    moves: Sequence[Sequence[bytes]],
) -> list[np.ndarray]:
    """For each context, its moves' log-probabilities. What they leave over is illegal.

    As in the reward, `x`, `+` and `#` do not count. Scoring only a move's true spelling would give
    the answer away: a model that ends every move in # would seem to prefer the one that mates.
    """
    trees = [TokenTree(context) for context in contexts]
    ends = [add_moves(tree, ROOT, legal) for tree, legal in zip(trees, moves, strict=True)]
    return list(map(logprobs_of_moves, tree_logprobs(model, runtime, trees), ends))


def spellings(move: bytes) -> list[bytes]:
    """With and without `x`, and up to where a `+` or `#` would follow."""
    bare = without_marks(move)
    return [bare] if len(bare) == 1 else [bare, bare[:2] + bytes([CAPTURE]) + bare[2:]]


def add_moves(tree: TokenTree, node: int, moves: Sequence[bytes]) -> list[list[int]]:
    """For each move, the nodes at which its spellings end."""
    return [[tree.add(node, text) for text in spellings(move)] for move in moves]


def logprobs_of_moves(logprobs: np.ndarray, ends: list[list[int]]) -> np.ndarray:
    return np.array([np.logaddexp.reduce(logprobs[own]) for own in ends])
