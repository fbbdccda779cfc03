"""python-chess's boards, for wherever speed does not matter."""

import chess

from chesslm.domains.chess.rules import tokens

# By piece type: none, pawn, knight, bishop, rook, queen and king.
_VALUES = (0, 1, 3, 3, 5, 9, 99)
_COLOURS = {".": chess.WHITE, "...": chess.BLACK}
_RIGHTS = {"O-O": "k", "O-O-O": "q"}


def board_after(line: bytes) -> chess.Board:
    setup = tokens.split_setup(line)[0]
    board = _board_of(setup) if setup else chess.Board()
    for move in tokens.to_uci(line):
        board.push(chess.Move.from_uci(move))
    return board


def _board_of(setup: bytes) -> chess.Board:
    board, rights = chess.Board(None), ""
    for word in tokens.to_text(setup).split()[:-1]:
        if word in _COLOURS:
            board.turn = _COLOURS[word]
        elif word in _RIGHTS:
            rights += _RIGHTS[word].upper() if board.turn else _RIGHTS[word]
        elif word.startswith("x"):
            board.ep_square = chess.parse_square(word[1:])
        else:
            piece = chess.Piece.from_symbol(word[0] if board.turn else word[0].lower())
            board.set_piece_at(chess.parse_square(word[1:]), piece)
    board.set_castling_fen("".join(sorted(rights)) or "-")
    return board


def setup_of(board: chess.Board) -> bytes:
    """As `Position.setup`, with nothing to compile first."""
    words = []
    for side in (not board.turn, board.turn):
        words += ["." if side else "..."]
        words += ["O-O"] if board.has_kingside_castling_rights(side) else []
        words += ["O-O-O"] if board.has_queenside_castling_rights(side) else []
        if side == board.turn and board.ep_square and board.has_legal_en_passant():
            words += ["x", chess.square_name(board.ep_square)]
        for piece in reversed(chess.PIECE_TYPES):
            squares = sorted(map(chess.square_name, board.pieces(piece, side)))
            words += [chess.piece_symbol(piece).upper() + square for square in squares]
    return tokens.from_text(" ".join([*words, "="]))


def spell(board: chess.Board, move: chess.Move) -> str:
    """As a model writes it: python-chess's long notation, with a P for a pawn and no dash."""
    text = board.lan(move)
    if board.is_castling(move):
        return text
    return ("" if text[0].isupper() else "P") + text.replace("-", "")


def line_of(board: chess.Board) -> bytes:
    """The moves that a board remembers, after a set-up unless they start as a game does."""
    replay = board.root()
    line = b"" if replay.epd() == chess.Board().epd() else setup_of(replay)
    for move in board.move_stack:
        line += tokens.from_text(spell(replay, move))
        replay.push(move)
    return line


def value_at(board: chess.Board, square: chess.Square) -> int:
    return _VALUES[board.piece_type_at(square) or 0]


def material(board: chess.Board, side: chess.Color) -> int:
    return sum(
        _VALUES[piece] * (len(board.pieces(piece, side)) - len(board.pieces(piece, not side)))
        for piece in chess.PIECE_TYPES
    )
