"""Reflection traces: a first attempt, a check of it, and then the answer.

    <T> attempt <sep> <right> </T>               answer
    <T> attempt <sep> <wrong> refutation </T>    answer

An illegal attempt, or one that leaves no reply, has no refutation.
"""

import functools
import logging
from collections.abc import Sequence

from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.puzzles.held_out import held_out_keys
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.keys import KeySet, joined
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.pychess import board_after, material, value_at
from chesslm.domains.chess.rules.tokens import (
    CHECK,
    END_THINK,
    MATE,
    MOVE,
    RIGHT,
    SEPARATOR,
    WRONG,
    to_uci,
)
from chesslm.domains.chess.task import ChessTask, answer
from chesslm.model.runtime import Runtime
from chesslm.tasks.policy import Policy, Sampling, token_limit
from chesslm.tasks.protocol import Response
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.seeds import seed_of

_SAMPLES = 4
log = logging.getLogger(__name__)


class ReflectionTask(ChessTask):
    vocab_size = WRONG + 1

    def demonstrate(self, problems: list[Puzzle], settings: TracesSettings) -> list[Response]:
        wanted = round(settings.wrong_share * len(problems))
        # A random order, so that whether an attempt is wrong says little about the puzzle.
        order = sorted(problems, key=lambda puzzle: seed_of(settings.seed, "errs", puzzle.id))
        errors = _own_errors(order, wanted, settings)
        if len(errors) < wanted:
            log.warning("Only %d first attempts are wrong, of %d wanted.", len(errors), wanted)
        return [reflect(p, errors.get(p), settings.train_on_errors) for p in problems]

    def statements(self, problem: Puzzle, response: Sequence[int]) -> list[bool]:
        """The verdict on the attempt. The attempt itself claims nothing."""
        attempt, is_called_right = read_reflection(self.first_turn(response)[0] or b"")
        return (
            [] if is_called_right is None else [is_called_right == starts_right(problem, attempt)]
        )


def reflect(puzzle: Puzzle, error: bytes | None, train_on_errors: bool) -> Response:
    if error is None:
        return [(puzzle.solution[0] + bytes([SEPARATOR, RIGHT, END_THINK]), True), *answer(puzzle)]
    check = bytes([SEPARATOR, WRONG]) + refutation(puzzle, error) + bytes([END_THINK])
    return [(error, train_on_errors), (check, True), *answer(puzzle)]


def read_reflection(trace: bytes) -> tuple[bytes, bool | None]:
    """The first attempt, and whether the model called it right; None if it gave no verdict."""
    first, _, check = trace.partition(bytes([SEPARATOR]))
    return first, {bytes([RIGHT]): True, bytes([WRONG]): False}.get(check[:1])


@functools.lru_cache(maxsize=1 << 16)  # one is checked for leaks, and later written
def refutation(puzzle: Puzzle, error: bytes) -> bytes:
    """The reply that leaves no mate in one, and then the least material after a capture.

    That is a proof for mates in one and two, and a plausible reply for the rest.
    """
    start = Position.after(puzzle.history)
    if not (played := start.legal_prefix(error)):
        return b""
    position = start.play(played[0])
    board = board_after(puzzle.history + played[0])

    def left_to_the_solver(reply: bytes) -> tuple[bool, int]:
        mates = any(move[-1] == MATE for move in position.play(reply).legal_moves())
        board.push_uci(to_uci(reply, is_black=not board.turn)[0])
        captures = [value_at(board, move.to_square) for move in board.generate_legal_captures()]
        balance = material(board, board.turn) + max(captures, default=0)
        board.pop()
        return mates, balance

    return min(position.legal_moves(), key=left_to_the_solver, default=b"")


def _own_errors(
    puzzles: Sequence[Puzzle], wanted: int, settings: TracesSettings
) -> dict[Puzzle, bytes]:
    """Wrong first moves that `init` wrote, for the first `wanted` puzzles where it writes one."""
    assert settings.init is not None
    policy = Policy.load(settings.init, Runtime(settings))
    held_out = KeySet(held_out_keys(settings.puzzles, policy.card.prompt))
    task = policy.task
    assert isinstance(task, ChessTask)

    def is_usable(puzzle: Puzzle, move: bytes) -> bool:
        if not MOVE.fullmatch(move) or starts_right(puzzle, move):
            return False
        reply = refutation(puzzle, _with_marks_of(puzzle.solution[0], move))  # as it is written
        line = Position.after(puzzle.history).legal_prefix(move + reply)
        return not held_out.reached_by(*joined([puzzle.history + b"".join(line)]))[0]

    errors: dict[Puzzle, bytes] = {}
    sampling = Sampling(_SAMPLES, 1.0, token_limit([policy.card], puzzles))
    for puzzle, _, rollouts, _ in policy.attempt_all(puzzles, sampling, settings.seed, "errors"):
        if len(errors) == wanted:
            break
        moves = (task.first_turn(each.tokens)[1] or b"" for each in rollouts)
        if error := next((move for move in moves if is_usable(puzzle, move)), None):
            errors[puzzle] = _with_marks_of(puzzle.solution[0], error)
    return errors


def _with_marks_of(right: bytes, error: bytes) -> bytes:
    """The error, claiming the check or mate that a right attempt would.

    Otherwise every right attempt at a mate ends in # and no wrong one does, and the model learns
    to check the mark rather than the move.
    """
    marks = bytes([CHECK, MATE])
    return error.rstrip(marks) + right[len(right.rstrip(marks)) :]
