"""The rules of chess, on bitboards.

Squares are numbered as their tokens are, 8 × file + rank, and pieces are their token ids. A move
is origin | target << 6 | promotion << 12; castling is the king's move. Bitboards are signed and
meet only bit operations, because Numba leaves signed overflow undefined.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chesslm.rules.compiled import compiled, inlined, leading_zeros, trailing_zeros
from chesslm.rules.tokens import BISHOP, KING, KNIGHT, PAWN, QUEEN, ROOK

MAX_MOVES = 256
E1 = 32


class Board(NamedTuple):
    pawns: int
    knights: int
    diagonal: int  # bishops and queens
    straight: int  # rooks and queens
    kings: int
    ours: int  # the side to move
    theirs: int
    castling: int  # rooks that may still castle
    passant: int  # the square that a pawn has just passed
    ply: int  # even when White is to move
    clock: int  # plies since a capture or a pawn move


def _bits(squares: Iterable[tuple[int, int]]) -> int:
    bits = sum(1 << 8 * file + rank for file, rank in squares if 0 <= file < 8 and 0 <= rank < 8)
    return bits - (bits >> 63 << 64)


def _steps(steps: list[tuple[int, int]]) -> list[int]:
    return [_bits((square // 8 + x, square % 8 + y) for x, y in steps) for square in range(64)]


def _rays(x: int, y: int) -> list[int]:
    """One entry a square, and an empty 65th for a ray that nothing blocks."""
    return [*_steps([(x * distance, y * distance) for distance in range(1, 8)]), 0]


def _back_ranks(files: str) -> int:
    return _bits(("abcdefgh".index(file), rank) for file in files for rank in (0, 7))


_LINES = [(0, 1), (1, 0), (1, 1), (1, -1)]
_UP = np.array([_rays(x, y) for x, y in _LINES])
_DOWN = np.array([_rays(-x, -y) for x, y in _LINES])
_DOWN_FROM_TOP = np.array([[*rays[63::-1], 0] for rays in _DOWN])
_ALIGNED = np.bitwise_or.reduce(_UP | _DOWN)
_AROUND = [(x, y) for x in range(-2, 3) for y in range(-2, 3)]
KING_STEPS = np.array(_steps([(x, y) for x, y in _AROUND if max(abs(x), abs(y)) == 1]))
_KNIGHT_STEPS = np.array(_steps([(x, y) for x, y in _AROUND if abs(x * y) == 2]))
_PAWN_CAPTURES = np.array([_steps([(-1, y), (1, y)]) for y in (1, -1)])
FILES = np.array([_bits((file, rank) for rank in range(8)) for file in range(8)])
RANKS = np.array([_bits((file, rank) for file in range(8)) for rank in range(8)])

START = Board(
    pawns=int(RANKS[1] | RANKS[6]),
    knights=_back_ranks("bg"),
    diagonal=_back_ranks("cdf"),
    straight=_back_ranks("adh"),
    kings=_back_ranks("e"),
    ours=int(RANKS[0] | RANKS[1]),
    theirs=int(RANKS[6] | RANKS[7]),
    castling=_back_ranks("ah"),
    passant=0,
    ply=0,
    clock=0,
)


@inlined
def piece_at(board: Board, square: int) -> int:
    """The piece of either colour on a square, or 0."""
    bit = 1 << square
    if board.pawns & bit:
        return PAWN
    if board.knights & bit:
        return KNIGHT
    if board.diagonal & bit:
        return QUEEN if board.straight & bit else BISHOP
    if board.straight & bit:
        return ROOK
    return KING if board.kings & bit else 0


@inlined
def _slides(square: int, occupied: int, diagonal: bool) -> int:
    reached = 0
    for line in range(2 * diagonal, 2 * diagonal + 2):
        up, down = _UP[line, square], _DOWN[line, square]
        reached |= up ^ _UP[line, trailing_zeros(up & occupied)]
        reached |= down ^ _DOWN_FROM_TOP[line, leading_zeros(down & occupied)]
    return reached


@inlined
def attackers(board: Board, square: int) -> int:
    """The pieces of both colours that attack a square."""
    occupied, black = board.ours | board.theirs, board.ply & 1
    pawns = _PAWN_CAPTURES[black, square] & board.theirs
    pawns |= _PAWN_CAPTURES[1 - black, square] & board.ours
    return (
        pawns & board.pawns
        | _KNIGHT_STEPS[square] & board.knights
        | KING_STEPS[square] & board.kings
        | _slides(square, occupied, False) & board.straight
        | _slides(square, occupied, True) & board.diagonal
    )


@inlined
def in_check(board: Board) -> bool:
    return attackers(board, trailing_zeros(board.kings & board.ours)) & board.theirs != 0


@inlined
def is_castling(board: Board, move: int) -> bool:
    return board.kings >> (move & 63) & 1 != 0 and abs((move >> 6 & 63) - (move & 63)) == 16


@inlined
def play(board: Board, move: int) -> Board:
    """The board after a move, which is not checked."""
    origin, target = move & 63, move >> 6 & 63
    source, landing = 1 << origin, 1 << target
    piece = piece_at(board, origin)
    placed = move >> 12 if move >> 12 else piece
    taken, rook, passant, castling = landing, 0, 0, board.castling & ~(source | landing)
    if piece == PAWN:
        if landing == board.passant:
            taken = 1 << (target & 56 | origin & 7)
        elif abs(target - origin) == 2:
            passant = 1 << (origin + target >> 1)
    elif piece == KING:
        castling &= ~RANKS[7 * (board.ply & 1)]
        if abs(target - origin) == 16:
            rook = 1 << (origin + 24 if target > origin else origin - 32)
            rook |= 1 << (origin + target >> 1)
    kept = ~(source | taken)
    return Board(
        board.pawns & kept | (landing if placed == PAWN else 0),
        board.knights & kept | (landing if placed == KNIGHT else 0),
        board.diagonal & kept | (landing if placed in (BISHOP, QUEEN) else 0),
        (board.straight & kept | (landing if placed in (ROOK, QUEEN) else 0)) ^ rook,
        board.kings & kept | (landing if placed == KING else 0),
        board.theirs & kept,
        board.ours ^ source ^ landing ^ rook,
        castling,
        passant,
        board.ply + 1,
        0 if piece == PAWN or board.theirs & taken else board.clock + 1,
    )


@compiled
def _castling_targets(board: Board, king: int) -> int:
    rooks = board.castling & board.ours & _slides(king, board.ours | board.theirs, False)
    if not rooks or in_check(board):
        return 0
    targets = 0
    for corner, step in ((king + 24, 8), (king - 32, -8)):
        if rooks >> corner & 1 and not attackers(board, king + step) & board.theirs:
            targets |= 1 << king + 2 * step
    return targets


@inlined
def _targets(board: Board, origin: int) -> int:
    """Where a piece could go if its king's safety afterwards did not matter."""
    bit, occupied = 1 << origin, board.ours | board.theirs
    if board.pawns & bit:
        black = board.ply & 1
        step = 1 - 2 * black
        pushes = 1 << origin + step & ~occupied
        if pushes and origin & 7 == 1 + 5 * black:
            pushes |= 1 << origin + 2 * step & ~occupied
        return pushes | _PAWN_CAPTURES[black, origin] & (board.theirs | board.passant)
    targets = _KNIGHT_STEPS[origin] if board.knights & bit else 0
    if board.diagonal & bit:
        targets |= _slides(origin, occupied, True)
    if board.straight & bit:
        targets |= _slides(origin, occupied, False)
    if board.kings & bit:
        targets = KING_STEPS[origin] | _castling_targets(board, origin)
    return targets & ~board.ours


@compiled
def _is_safe(board: Board, move: int) -> bool:
    after = play(board, move)
    return attackers(after, trailing_zeros(after.kings & after.theirs)) & after.ours == 0


@inlined
def _promotes(board: Board, origin: int) -> bool:
    return board.pawns >> origin & 1 != 0 and origin & 7 == 6 - 5 * (board.ply & 1)


@compiled
def is_legal(board: Board, move: int) -> bool:
    origin, target, promotion = move & 63, move >> 6 & 63, move >> 12
    if not board.ours >> origin & 1 or not _targets(board, origin) >> target & 1:
        return False
    fits = QUEEN <= promotion <= KNIGHT if _promotes(board, origin) else promotion == 0
    return fits and _is_safe(board, move)


@compiled
def _generate(board: Board, first_only: bool) -> np.ndarray:
    moves, count = np.empty(MAX_MOVES, np.int64), 0
    king = board.kings & board.ours
    # Out of check, only a piece in line with its king can expose it, or a capture en passant.
    risky = -1 if board.passant or in_check(board) else king | _ALIGNED[trailing_zeros(king)]
    pieces = board.ours
    while pieces and not (first_only and count):
        origin = trailing_zeros(king if pieces & king else pieces)
        pieces ^= 1 << origin
        targets = _targets(board, origin)
        while targets:
            target = trailing_zeros(targets)
            targets ^= 1 << target
            move = origin | target << 6
            if risky >> origin & 1 and not _is_safe(board, move):
                continue
            if _promotes(board, origin):
                for piece in range(QUEEN, KNIGHT + 1):
                    moves[count] = move | piece << 12
                    count += 1
            else:
                moves[count] = move
                count += 1
    return moves[:count]


@compiled
def legal_moves(board: Board) -> np.ndarray:
    return _generate(board, np.bool_(False))  # a literal would get a compilation of its own


@compiled
def is_mate(board: Board) -> bool:
    return in_check(board) and len(_generate(board, np.bool_(True))) == 0
