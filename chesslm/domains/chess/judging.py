"""Which moves solve a puzzle, and how often simple players would find them."""

import functools
from collections.abc import Callable

from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import CHECK, MATE
from chesslm.tasks.protocol import Stop


def starts_right(puzzle: Puzzle, written: bytes | None) -> bool:
    """Whether this is the solution's first move, or mates."""
    return written is not None and judge_move(puzzle, 0, written) in (None, "solved")


def judge_move(puzzle: Puzzle, ply: int, written: bytes) -> Stop | None:
    """Why this move ends the episode, or None if it is right and the puzzle goes on."""
    if not tokens.MOVE.fullmatch(written):
        return "malformed"
    move = _legal_moves(puzzle.history, puzzle.solution[:ply]).get(tokens.without_marks(written))
    if move is None:
        return "illegal"
    if move[-1] == MATE:  # any mate solves a puzzle, listed or not
        return "solved"
    if move != puzzle.solution[ply]:
        return "wrong"
    return "solved" if ply == len(puzzle.solution) - 1 else None


def legal_moves_at(puzzle: Puzzle, ply: int) -> list[bytes]:
    """After the solution's first `ply` moves."""
    return list(_legal_moves(puzzle.history, puzzle.solution[:ply]).values())


def right_moves(puzzle: Puzzle, ply: int) -> dict[bytes, bool]:
    """The moves that the reward accepts at this ply, each with whether it ends the puzzle."""
    mates = [move for move in legal_moves_at(puzzle, ply) if move[-1] == MATE]
    return {
        move: judge_move(puzzle, ply, move) == "solved" for move in (puzzle.solution[ply], *mates)
    }


@functools.lru_cache(maxsize=8192)
def _legal_moves(history: bytes, line: tuple[bytes, ...]) -> dict[bytes, bytes]:
    moves = Position.after(history + b"".join(line)).legal_moves()
    return {tokens.without_marks(move): move for move in moves}


def chance(puzzle: Puzzle, shortlist: Callable[[Puzzle, int], list[bytes]], ply: int = 0) -> float:
    """The exact chance of solving the puzzle from `ply`, with random moves from a shortlist."""
    stops = [judge_move(puzzle, ply, move) for move in shortlist(puzzle, ply)]
    later = chance(puzzle, shortlist, ply + 2) if None in stops else 0.0
    return (stops.count("solved") + later) / max(1, len(stops))


def checks_if_any(puzzle: Puzzle, ply: int) -> list[bytes]:
    return _checks(puzzle, ply) or legal_moves_at(puzzle, ply)


def safe_checks_if_any(puzzle: Puzzle, ply: int) -> list[bytes]:
    """Checks that leave no reply on the square to which they move."""
    position = Position.after(puzzle.history + b"".join(puzzle.solution[:ply]))
    safe = [
        check
        for check in _checks(puzzle, ply)
        if tokens.target(check) not in map(tokens.target, position.play(check).legal_moves())
    ]
    return safe or checks_if_any(puzzle, ply)


def _checks(puzzle: Puzzle, ply: int) -> list[bytes]:
    return [move for move in legal_moves_at(puzzle, ply) if move[-1] in (CHECK, MATE)]


def chance_of_naming(puzzle: Puzzle, name: str) -> float:
    """The chance of solving the puzzle by naming one piece and target at every turn.

    The rules supply the origin: if several such pieces can get there, one of them at random.
    """

    def named(puzzle: Puzzle, ply: int) -> list[bytes]:
        moves = legal_moves_at(puzzle, ply)
        return [move for move in moves if tokens.piece_and_target(move) == name]

    return chance(puzzle, named)
