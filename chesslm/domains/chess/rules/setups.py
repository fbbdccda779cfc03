"""Positions as tokens, in compiled code. `tokens.py` describes a set-up."""

import numpy as np

from chesslm.domains.chess.rules.board import (
    E1,
    RANKS,
    START,
    Board,
    attackers,
    is_legal,
    pieces_of,
)
from chesslm.domains.chess.rules.compiled import int64, trailing_zeros
from chesslm.domains.chess.rules.tokens import (
    BISHOP,
    BLACK,
    CAPTURE,
    CASTLE_LONG,
    CASTLE_SHORT,
    END_SETUP,
    FIRST_SQUARE,
    IMAGES,
    KING,
    KNIGHT,
    MAX_SETUP_TOKENS,
    PAWN,
    QUEEN,
    ROOK,
    WHITE,
)
from chesslm.utils.jit import called, compiled, inlined

IMAGE_OF_TOKEN = np.array([list(table) for table in IMAGES], np.uint8)
_FEN_PIECES = np.array([b"...kqrbnp".find(c | 32) for c in range(256)])
_MOST_PIECES = 16  # of a side. More could overflow a list of moves
_SLASH, _SPACE, _DASH, _WHITE, _BLACK, _ZERO, _A, _ONE = b"/ -wb0a1"


@inlined
def _corner(is_black: int, is_short: bool) -> int:
    return 1 << 56 * int64(is_short) + 7 * is_black


@inlined
def _with_piece(board: Board, piece: int, square: int, is_ours: bool) -> Board:
    bit = 1 << square
    return Board(
        board.pawns | bit * (piece == PAWN),
        board.knights | bit * (piece == KNIGHT),
        board.diagonal | bit * (piece in (BISHOP, QUEEN)),
        board.straight | bit * (piece in (ROOK, QUEEN)),
        board.kings | bit * (piece == KING),
        board.ours | bit * is_ours,
        board.theirs | bit * (not is_ours),
        board.castling,
        board.passant,
        board.ply,
    )


@inlined
def _with_rights(board: Board, castling: int, passant: int, is_black: int) -> Board:
    return Board(*board[:7], castling, passant, is_black)


@inlined
def _empty() -> Board:
    zero = int64(0)
    return Board(zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)


@compiled
def _can_take_en_passant(board: Board) -> bool:
    if not board.passant:
        return False
    target = trailing_zeros(board.passant)
    pawns = attackers(board, target) & board.pawns & board.ours
    while pawns:
        origin = trailing_zeros(pawns)
        pawns ^= 1 << origin
        if is_legal(board, origin | target << 6):
            return True
    return False


@compiled
def write_setup(board: Board, out: np.ndarray, at: int) -> int:
    """Spell a position at `out[at]`. Returns its end."""
    for is_ours in range(2):
        side, is_black = board.ours if is_ours else board.theirs, (board.ply + is_ours + 1) & 1
        out[at] = WHITE + is_black
        at += 1
        for castle in (CASTLE_SHORT, CASTLE_LONG):
            if board.castling & _corner(is_black, castle == CASTLE_SHORT):
                out[at] = castle
                at += 1
        if is_ours and _can_take_en_passant(board):
            out[at], out[at + 1] = CAPTURE, FIRST_SQUARE + trailing_zeros(board.passant)
            at += 2
        for piece in range(KING, PAWN + 1):
            squares = pieces_of(board, piece) & side
            while squares:
                out[at], out[at + 1] = piece, FIRST_SQUARE + trailing_zeros(squares)
                squares &= ~(1 << trailing_zeros(squares))
                at += 2
    out[at] = END_SETUP
    return at + 1


@called
def read_setup(tokens: np.ndarray, at: int) -> tuple[Board, int]:
    """The position that a line starts from, and where its moves begin. It is not checked."""
    if at >= len(tokens) or not WHITE <= tokens[at] <= BLACK:
        return START, at
    board, sides = _empty(), 0
    castling = passant = is_black = int64(0)
    while at + 1 < len(tokens) and tokens[at] != END_SETUP:
        token, square = int64(tokens[at]), int64(tokens[at + 1]) - FIRST_SQUARE
        if token >= WHITE:
            sides, is_black = sides + 1, token - WHITE
        elif token >= CASTLE_SHORT:
            castling |= _corner(is_black, token == CASTLE_SHORT)
        elif token == CAPTURE:
            passant = 1 << square
        else:
            board = _with_piece(board, token, square, sides == 2)
        at += 1 if token >= CASTLE_SHORT else 2
    return _with_rights(board, castling, passant, is_black), at + 1


@compiled
def setup_of(board: Board) -> np.ndarray:
    out = np.empty(MAX_SETUP_TOKENS, np.uint8)
    return out[: write_setup(board, out, int64(0))]


@compiled
def image_of(board: Board, image: int) -> Board:
    """Castling rights survive a mirror image here, though no game could then use them."""
    return read_setup(IMAGE_OF_TOKEN[image][setup_of(board)], int64(0))[0]


@compiled
def is_sound(board: Board) -> bool:
    """Whether the rules can go on from here, be it reachable in a game or not."""
    for side in (board.ours, board.theirs):
        king, pieces = board.kings & side, 0
        for square in range(64):
            pieces += side >> square & 1
        if not king or king != 1 << trailing_zeros(king) or pieces > _MOST_PIECES:
            return False
    can_take_king = attackers(board, trailing_zeros(board.kings & board.theirs)) & board.ours
    return not (can_take_king or board.pawns & (RANKS[0] | RANKS[7]))


@inlined
def _letter(text: np.ndarray, at: int) -> int:
    return int64(text[at]) if at < len(text) else 0


@inlined
def _next_field(text: np.ndarray, at: int) -> int:
    while _letter(text, at) == _SPACE:
        at += 1
    return at


@compiled
def read_fen(text: np.ndarray, at: int) -> tuple[Board, bool]:
    """The FEN at `text[at]`, and whether it is sound. Rights that its pieces belie are dropped."""
    board, at = _empty(), _next_field(text, at)
    for rank in range(7, -1, -1):
        file = 0
        while file < 8:
            letter = _letter(text, at)
            if _FEN_PIECES[letter] >= KING:
                board = _with_piece(board, _FEN_PIECES[letter], 8 * file + rank, letter & 32 == 0)
            elif not 1 <= letter - _ZERO <= 8 - file:
                return START, False
            file, at = file + (1 if _FEN_PIECES[letter] >= KING else letter - _ZERO), at + 1
        if _letter(text, at) != (_SLASH if rank else _SPACE):
            return START, False
        at += 1
    at = _next_field(text, at)
    if _letter(text, at) | 32 not in (_WHITE, _BLACK):
        return START, False
    is_black, at = int64(_letter(text, at) | 32 == _BLACK), _next_field(text, at + 1)
    castling = passant = int64(0)
    while _letter(text, at) >= _DASH:
        piece, owner = _FEN_PIECES[_letter(text, at)], _letter(text, at) >> 5 & 1
        if piece in (KING, QUEEN):
            own = board.theirs if owner else board.ours
            is_home = (board.kings & own) >> E1 + 7 * owner & 1
            castling |= _corner(owner, piece == KING) & pieces_of(board, ROOK) & own & -is_home
        elif _letter(text, at) != _DASH:  # as in Chess960
            return START, False
        at += 1
    if is_black:
        kinds = board.pawns, board.knights, board.diagonal, board.straight, board.kings
        board = Board(*kinds, board.theirs, board.ours, castling, passant, is_black)
    at = _next_field(text, at)
    file, rank = _letter(text, at) - _A, _letter(text, at + 1) - _ONE
    if 0 <= file < 8 and rank == 5 - 3 * is_black:
        has_passed = (board.pawns & board.theirs) >> 8 * file + 4 - is_black & 1
        passant = has_passed << 8 * file + rank & ~(board.ours | board.theirs)
    board = _with_rights(board, castling, passant, is_black)
    return board, is_sound(board)
