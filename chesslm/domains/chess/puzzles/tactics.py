"""Puzzles that win material, as judged by a UCI engine. Unlike the mates, they are not proved."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import chess
import chess.engine

from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.pychess import board_after, material
from chesslm.domains.chess.rules.tokens import split_moves, split_setup, to_uci
from chesslm.utils.errors import UserError

# Limits of depth, on one thread with a fresh table each game, make the search repeatable.
_GLANCE, _DEEP = chess.engine.Limit(depth=5), chess.engine.Limit(depth=13)
# In centipawns: the best move must win, and the second best must not.
_WINNING, _NOT_WINNING = 250, 75
_PAWNS_TO_WIN, _MAX_SOLVER_MOVES = 2, 3


@contextmanager
def tactic_finder(
    command: str, max_history: int
) -> Iterator[Callable[[bytes], tuple[bytes, bytes]]]:
    """A function from a game to its first tactic's history and solution. Threads may share it."""
    if not shutil.which(command):
        raise UserError(f"tactic_share needs a UCI engine, and engine={command} was not found.")
    local = threading.local()

    def find(moves: bytes) -> tuple[bytes, bytes]:
        if not hasattr(local, "engine"):
            local.engine = engines.enter_context(chess.engine.SimpleEngine.popen_uci(command))
        return _first_tactic(local.engine, moves, max_history)

    try:
        with ExitStack() as engines:
            yield find
    except (chess.engine.EngineError, TimeoutError) as error:
        raise UserError(f"engine={command} failed: {str(error) or 'no answer'}.") from None


def _first_tactic(
    engine: chess.engine.SimpleEngine, moves: bytes, max_history: int
) -> tuple[bytes, bytes]:
    history, game = split_setup(moves)[0], object()
    board = board_after(history)

    def clear_line(board: chess.Board, limit: chess.engine.Limit) -> list[chess.Move]:
        """The best move and its reply, if no other move wins and it is not a matter of mate."""
        lines = engine.analyse(board, limit, multipv=2, game=game)
        if len(lines) < 2 or lines[0]["score"].is_mate():
            return []
        best, second = (line["score"].relative.score(mate_score=10_000) for line in lines)
        return lines[0]["pv"][:2] if best >= _WINNING and second <= _NOT_WINNING else []

    for tokens, move in zip(split_moves(moves), to_uci(moves), strict=True):
        solver = not board.turn
        # Counted from before the set-up move too, so that a plain recapture is no puzzle.
        before = material(board, solver)
        board.push_uci(move)
        history += tokens
        if len(history) > max_history or board.is_game_over():
            break
        if not clear_line(board, _GLANCE):
            continue
        goal, line = max(before, material(board, solver)) + _PAWNS_TO_WIN, board.copy()
        for _ in range(_MAX_SOLVER_MOVES):
            if line.is_game_over() or len(pair := clear_line(line, _DEEP)) < 2:
                break
            for step in pair:
                line.push(step)
            if material(line, solver) >= goal:
                solution = [move.uci() for move in line.move_stack[len(board.move_stack) : -1]]
                return history, Position.after(history).spell(solution)
    return b"", b""
