"""The paper's traces: a tree of candidate lines, sampled from a proposer, before the answer."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.keys import KeySet, joined
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import (
    EOS,
    MAX_MOVE_TOKENS,
    SEPARATOR,
    split_moves,
    without_marks,
)
from chesslm.domains.chess.task import ChessTask, after_thinking
from chesslm.model.runtime import Runtime
from chesslm.sampling.sampler import Request, sample
from chesslm.tasks.policy import Policy, in_chunks
from chesslm.tasks.protocol import Response
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.errors import UserError
from chesslm.utils.seeds import seed_of

Line = tuple[bytes, ...]
# Draws for each first move wanted: a proposer repeats itself and makes illegal moves.
_DRAWS_PER_FIRST_MOVE = 4
_MAX_PLIES = 20


class TreeTask(ChessTask):
    def demonstrate(self, problems: list[Puzzle], settings: TracesSettings) -> Iterator[Response]:
        assert settings.init is not None
        proposer = Policy.load(settings.init, Runtime(settings))
        if proposer.card.style != "base":
            raise UserError(f"init={settings.init} has been tuned. A proposer is a base model.")
        held_out = KeySet(held_out_keys(settings.puzzles, self.reads))  # it may wander into one
        for chunk in in_chunks(problems, "traces"):
            for puzzle, lines in zip(chunk, propose_lines(proposer, chunk, settings), strict=True):
                games = [puzzle.history + b"".join(line) for line in lines]
                kept = list(compress(lines, ~held_out.reached_by(*joined(games))))
                yield tree(puzzle, kept, settings.marks)

    def statements(self, problem: Puzzle, response: Sequence[int]) -> list[bool]:
        """Each move of a line says that it is legal, and that any mark on it is due."""
        trace = self.first_turn(response)[0] or b""
        start = Position.after(problem.history)
        lines = filter(None, trace.split(bytes([SEPARATOR])))
        return [truth for line in lines for truth in truth_of_line(start, line)]


def truth_of_line(start: Position, line: bytes) -> list[bool]:
    """A line is read as far as its first illegal move, which is its last statement."""
    legal, written = start.legal_prefix(line), split_moves(line)
    truths = [set(said) <= set(true) for said, true in zip(written, legal, strict=False)]
    return truths + [False] * (b"".join(written[: len(legal)]) != line)


def tree(puzzle: Puzzle, lines: Sequence[Line], has_marks: bool = True) -> Response:
    """With marks, a mate can be picked out of the lines by its #. The answer always has them."""
    written = [b"".join(line) for line in leaves(lines)]
    return after_thinking(puzzle, written if has_marks else map(without_marks, written))


def leaves(lines: Sequence[Line]) -> list[Line]:
    """One line for each leaf of the lines' prefix tree: depth first, children as first seen."""
    children: dict[bytes, list[Line]] = {}
    for line in filter(None, lines):
        children.setdefault(line[0], []).append(line[1:])
    return [(move, *rest) for move, rests in children.items() for rest in leaves(rests) or [()]]


def propose_lines(
    proposer: Policy, puzzles: Sequence[Puzzle], settings: TracesSettings
) -> list[list[Line]]:
    """For each puzzle, legal lines sampled from the proposer, with the true line among them."""
    prompts = [proposer.task.prompt(puzzle) for puzzle in puzzles]
    positions = [Position.after(puzzle.history) for puzzle in puzzles]

    def continuations(stage: str, starts: list[list[bytes]], max_tokens: int) -> list[list[Line]]:
        requests = [
            Request(prompt, begin, seed_of(settings.seed, stage, puzzle.id))
            for puzzle, prompt, begin in zip(puzzles, prompts, starts, strict=True)
        ]
        groups = sample(proposer.model, proposer.runtime, requests, max_tokens, pause_tokens=[EOS])
        return [
            [tuple(position.legal_prefix(bytes(rollout.tokens))) for rollout in group]
            for position, group in zip(positions, groups, strict=True)
        ]

    draws = [b""] * (_DRAWS_PER_FIRST_MOVE * settings.first_moves)
    drawn = continuations("first moves", [draws] * len(puzzles), MAX_MOVE_TOKENS)
    rngs = [np.random.default_rng(seed_of(settings.seed, "tree", puzzle.id)) for puzzle in puzzles]
    plans = [_plan(*each, settings) for each in zip(puzzles, drawn, rngs, strict=True)]
    # Moves average 3.4 tokens; the rare line that runs out of room just ends early.
    longest = MAX_MOVE_TOKENS + 4 * max(plies for plan in plans for _, plies in plan)
    sampled = continuations("lines", [[move for move, _ in plan] for plan in plans], longest)

    trees = []
    for puzzle, plan, lines, rng in zip(puzzles, plans, sampled, rngs, strict=True):
        cut = [line[:plies] for line, (_, plies) in zip(lines, plan, strict=True)]
        siblings = [i for i, (move, _) in enumerate(plan) if move == puzzle.solution[0]]
        cut.insert(rng.integers(siblings[0], siblings[-1] + 2), puzzle.solution)
        trees.append(cut)
    return trees


def _plan(
    puzzle: Puzzle, drawn: list[Line], rng: np.random.Generator, settings: TracesSettings
) -> list[tuple[bytes, int]]:
    """The first move and the length in plies of each line to sample."""
    moves = list(dict.fromkeys(line[0] for line in drawn if line))[: settings.first_moves]
    if puzzle.solution[0] not in moves:
        # It takes a random place, so that order gives nothing away; a full list loses a move.
        is_full = len(moves) == settings.first_moves
        place = rng.integers(len(moves) + (not is_full))
        moves[place : place + is_full] = [puzzle.solution[0]]

    def log_normal(mean: float, sigma: float, low: float, high: float) -> int:
        return round(min(high, max(low, rng.lognormal(math.log(mean) - sigma**2 / 2, sigma))))

    # At the paper's mean of 8 lines, these bounds are its [2, 10].
    fewest, most = min(2, settings.lines), 1.25 * settings.lines
    return [
        (move, log_normal(settings.plies, 0.4, 1, _MAX_PLIES))
        for move in moves
        for _ in range(log_normal(settings.lines, 0.2, fewest, most))
    ]
