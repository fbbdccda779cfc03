"""Proofs of mate in up to three moves, by exhaustive search.

Each depth has its own function, because Numba cannot reliably cache recursive ones. With
`checks_only` the attacker tries nothing but checks: far faster, and it misses some mates.
"""

import numpy as np

from chesslm.domains.chess.rules.board import (
    Board,
    in_check,
    is_mate,
    legal_moves,
    likely_checks,
    play,
)
from chesslm.domains.chess.rules.compiled import int64
from chesslm.domains.chess.rules.notation import NO_MOVE, read_move, write_move
from chesslm.domains.chess.rules.setups import read_setup
from chesslm.domains.chess.rules.tokens import MATE, MAX_MOVE_TOKENS
from chesslm.utils.jit import compiled

LONGEST_MATE = 3


@compiled
def _mating_move(board: Board) -> int:
    for move in likely_checks(board):
        after = play(board, move)
        if in_check(after) and is_mate(after):
            return move
    return NO_MOVE


@compiled
def _loses_in_one(board: Board) -> bool:
    replies = legal_moves(board)
    for reply in replies:
        if _mating_move(play(board, reply)) == NO_MOVE:
            return False
    return len(replies) > 0 or in_check(board)


@compiled
def _mates_in_two(board: Board, checks_only: bool) -> bool:
    for checking in (True, False):  # checks first: they succeed most often
        for move in likely_checks(board) if checking else legal_moves(board):
            after = play(board, move)
            if in_check(after) == checking and _loses_in_one(after):
                return True
        if checks_only:
            break
    return False


@compiled
def _loses_in_two(board: Board, checks_only: bool) -> bool:
    replies = legal_moves(board)
    for reply in replies:
        if not _mates_in_two(play(board, reply), checks_only):
            return False
    return len(replies) > 0 or in_check(board)


@compiled
def _winning_move(board: Board, length: int, checks_only: bool) -> tuple[int, bool]:
    """A move that forces mate within `length` moves, and whether it is the only one."""
    if length == 1:
        return _mating_move(board), True  # every mate is accepted
    found = NO_MOVE
    for move in likely_checks(board) if checks_only else legal_moves(board):
        after = play(board, move)
        if checks_only and not in_check(after):
            continue
        if _loses_in_one(after) if length == 2 else _loses_in_two(after, checks_only):
            if found != NO_MOVE:
                return found, False
            found = move
    return found, True


@compiled
def _puzzle_move(board: Board, length: int, checks_only: bool) -> int:
    """The one move that mates in `length`, if no mate is shorter."""
    move = NO_MOVE
    for depth in range(1, length + 1):
        move, alone = _winning_move(board, depth, checks_only)
        if move != NO_MOVE and not (alone and depth == length):
            return NO_MOVE
    return move


@compiled
def solve(board: Board, length: int) -> np.ndarray:
    """The tokens of a mate in exactly `length` that makes a fair puzzle; empty if there is none."""
    out, at = np.empty(2 * length * MAX_MOVE_TOKENS, np.uint8), int64(0)
    every_move = np.bool_(False)
    move = _puzzle_move(board, length, every_move)
    for left in range(length - 1, -1, -1):
        if move == NO_MOVE:
            return out[:0]
        board, at = write_move(board, move, out, at)
        for reply in legal_moves(board):
            # Only a longest defence leaves no shorter mate.
            move = _puzzle_move(play(board, reply), left, every_move)
            if move != NO_MOVE:
                board, at = write_move(board, reply, out, at)
                break
    return out[:at]


@compiled
def mates_by_checks(board: Board, length: int) -> bool:
    """A quick test of whether `solve` is worth its time."""
    return _puzzle_move(board, length, np.bool_(True)) != NO_MOVE


@compiled
def first_mate(
    game: np.ndarray, plies: int, length: int, max_history: int
) -> tuple[int, np.ndarray]:
    """A game's first puzzle of `length` moves: the tokens that lead to it, and its solution."""
    board, at = read_setup(game, int64(0))
    # A mate with quiet moves is sought only where the game did end in mate that many moves later.
    finale = board.ply + plies - (2 * length - 1) if game[-1] == MATE else -1
    while True:
        move, at = read_move(board, game, at)
        if move == NO_MOVE or at > max_history:
            return 0, game[:0]
        board = play(board, move)
        if board.ply == finale or mates_by_checks(board, length):
            solution = solve(board, length)
            if len(solution):
                return at, solution
