"""What a model's probabilities say about a puzzle, beyond the few rollouts that were sampled.

The chance of solving it is summed over every response that earns the reward: any mate, with any
marks. Scoring only the true spelling would reward a model for ending every move in #.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chesslm.domains.chess.judging import judge_move, legal_moves_at, right_moves
from chesslm.domains.chess.move_policy import add_moves, logprobs_of_moves, spellings
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.tokens import CALL_ENV, CHECK, END_THINK, MATE
from chesslm.domains.chess.task import ChessTask
from chesslm.eval.token_tree import ROOT, TokenTree, tree_logprobs
from chesslm.model.batch import within_budget
from chesslm.tasks.policy import Policy, RolloutGroup
from chesslm.tasks.protocol import Likelihood, LogprobCase

# A move has six spellings, and the next move's chance depends on which was written. Following
# them all is affordable in puzzles of up to this many moves, for a model that does not think.
# Otherwise a later move is scored after the true spelling of those before it.
_EXACT_MOVES = 3
_TRACE_TOKENS_PER_TREE = 512  # attention within a tree is quadratic
_ENDINGS = (bytes([CALL_ENV]), bytes([CHECK, CALL_ENV]), bytes([MATE, CALL_ENV]))


class _Way(NamedTuple):
    """A way to get a turn right: any of the tree's nodes `ends`, and then any of `later`."""

    start: int
    ends: list[int]
    later: "list[_Way] | None"  # None if the puzzle is then solved


def solution_likelihoods(
    policy: Policy, groups: Sequence[RolloutGroup], max_new_tokens: int
) -> list[Likelihood]:
    assert isinstance(policy.task, ChessTask)
    plans = [_Odds(policy.task, group, max_new_tokens) for group in groups]
    trees = [tree for plan in plans for tree in plan.trees]
    logprobs = iter(tree_logprobs(policy.model, policy.runtime, trees))
    return [plan.read([next(logprobs) for _ in plan.trees]) for plan in plans]


class _Odds:
    """One puzzle's continuations that need scoring, and how to add their scores up."""

    def __init__(self, task: ChessTask, group: RolloutGroup, max_new_tokens: int) -> None:
        self.task, self.max_new_tokens = task, max_new_tokens
        self.puzzle: Puzzle = group.problem
        self.rollouts, self.prompt_tokens = len(group.rollouts), len(group.prompt)
        self.right = [
            right_moves(self.puzzle, ply) for ply in range(0, len(self.puzzle.solution), 2)
        ]
        self.is_exact = not task.thinks and len(self.right) <= _EXACT_MOVES
        # What precedes the answer in each rollout. One that never closed its trace cannot solve.
        traces = (task.first_turn(task.read(each.token_T))[0] for each in group.rollouts)
        close = bytes([END_THINK]) if task.thinks else b""
        openings = Counter(trace + close for trace in traces if trace is not None)

        self.trees: list[TokenTree] = []
        self.answers: list[tuple[int, int, list[_Way]]] = []  # a tree's number, rollouts, ways
        for some in within_budget(openings, map(len, openings), _TRACE_TOKENS_PER_TREE):
            # A trace that has a tree to itself is read as part of the prompt, with no mask.
            tree = TokenTree([*group.prompt, *(some[0] if len(some) == 1 else b"")])
            for opening in some:
                ways = self._ways(tree, opening, 0)
                self.answers.append((len(self.trees), openings[opening], ways))
            self.trees.append(tree)
        self.trees = self.trees or [TokenTree(group.prompt)]
        self.choices = self._choices(self.trees[0], next(iter(openings), close))

    def read(self, logprobs: list[np.ndarray]) -> Likelihood:
        chance = sum(count * _chance(ways, logprobs[i]) for i, count, ways in self.answers)
        case: LogprobCase = "exact" if self.is_exact else "estimate"
        if chance:
            logprob = math.log(chance / self.rollouts)
        else:  # log 0 would swamp the mean: take the chance of typing the solution at random
            length = sum(map(len, self.puzzle.solution[::2]))
            logprob, case = -length * math.log(self.task.vocab_size), "floor"
        return {
            "solution_logprob": logprob,
            "logprob_case": case,
            "legal_move_solves": self._likeliest_moves_solve(logprobs[0]),
        }

    def _after(self, tree: TokenTree, response: bytes) -> int:
        in_prompt = len(tree.prefix) + 1 - self.prompt_tokens
        return tree.add(ROOT, response[in_prompt:])

    def _ways(self, tree: TokenTree, response: bytes, ply: int) -> list[_Way]:
        """Every way to solve the puzzle from this turn on."""
        start, ways = self._after(tree, response), []
        for move, is_last in self.right[ply // 2].items():
            endings = [b""] if self.task.is_base else _ENDINGS
            turns = [text + ending for text in spellings(move) for ending in endings]
            turns = [turn for turn in turns if len(response + turn) <= self.max_new_tokens]
            ends = [tree.add(start, turn) for turn in turns]
            if is_last:
                ways.append(_Way(start, ends, None))
            elif not self.is_exact:
                later = self._ways(tree, self._with_reply(response + self._turn(move)), ply + 2)
                ways.append(_Way(start, ends, later))
            else:
                for turn, end in zip(turns, ends, strict=True):
                    later = self._ways(tree, self._with_reply(response + turn), ply + 2)
                    ways.append(_Way(start, [end], later))
        return ways

    def _choices(self, tree: TokenTree, response: bytes) -> list[list[list[int]]]:
        """For each turn along the solution, the nodes at which its legal moves end."""
        choices = []
        for ply in range(0, len(self.puzzle.solution), 2):
            if ply:
                response = self._with_reply(response + self._turn(self.puzzle.solution[ply - 2]))
            choices.append(
                add_moves(tree, self._after(tree, response), legal_moves_at(self.puzzle, ply))
            )
        return choices

    def _likeliest_moves_solve(self, logprobs: np.ndarray) -> bool:
        for turn, ends in enumerate(self.choices):
            move = legal_moves_at(self.puzzle, 2 * turn)[logprobs_of_moves(logprobs, ends).argmax()]
            if stop := judge_move(self.puzzle, 2 * turn, move):
                break
        return stop == "solved"

    def _turn(self, move: bytes) -> bytes:
        """A turn in its true spelling. For a base model, the environment writes the check."""
        return move.rstrip(bytes([CHECK])) if self.task.is_base else move + bytes([CALL_ENV])

    def _with_reply(self, response: bytes) -> bytes:
        reply = self.task.reply(self.puzzle, response)
        assert reply
        return response + reply


def _chance(ways: list[_Way] | None, logprobs: np.ndarray) -> float:
    if ways is None:
        return 1.0
    return sum(
        sum(math.exp(logprobs[end] - logprobs[start]) for end in ends) * _chance(later, logprobs)
        for start, ends, later in ways
    )
