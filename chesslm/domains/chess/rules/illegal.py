"""Why a move is illegal, in words."""

import re

import chess

_PARTS = re.compile(r"([KQRBNP])([a-h][1-8])x?([a-h][1-8])(?:=([QRBN]))?[+#]?")


def as_move(board: chess.Board, written: str) -> chess.Move | None:
    """The move that one word such as Ng1f3 or O-O asks for, legal or not."""
    if written.rstrip("+#") in ("O-O", "O-O-O"):
        rank = 0 if board.turn else 7
        file = 2 if written.startswith("O-O-O") else 6
        return chess.Move(chess.square(4, rank), chess.square(file, rank))
    if not (parts := _PARTS.fullmatch(written)):
        return None
    promotion = _piece_type(parts[4]) if parts[4] else None
    return chess.Move(chess.parse_square(parts[2]), chess.parse_square(parts[3]), promotion)


def why_illegal(board: chess.Board, written: str) -> str | None:
    """The first rule that a well-formed move breaks, or None if it is legal."""
    move = as_move(board, written)
    assert move is not None
    if written.startswith("O-O"):
        return _against_castling(board, move)
    origin, name = chess.square_name(move.from_square), chess.piece_name(_piece_type(written[0]))
    found = board.piece_at(move.from_square)
    if found is None:
        return f"There is no {name} on {origin}: the square is empty."
    if found.color != board.turn:
        owner = f"{_side(found.color)}'s {chess.piece_name(found.piece_type)}"
        return f"On {origin} stands {owner}, and {_side(board.turn)} is to move."
    if chess.piece_name(found.piece_type) != name:
        return f"On {origin} stands a {chess.piece_name(found.piece_type)}, not a {name}."
    if not (ways := _ways(board, move)):
        return _against_path(board, move)
    if move not in ways:
        return "Only a pawn on the last rank is promoted, and it must say what it becomes: =Q."
    return _against_king_safety(board, move)


def _piece_type(letter: str) -> chess.PieceType:
    return chess.Piece.from_symbol(letter).piece_type


def _ways(board: chess.Board, move: chess.Move) -> list[chess.Move]:
    """The moves between its two squares, whether or not they leave the king safe."""
    origin, target = chess.BB_SQUARES[move.from_square], chess.BB_SQUARES[move.to_square]
    return list(board.generate_pseudo_legal_moves(origin, target & ~board.occupied_co[board.turn]))


def _side(colour: chess.Color) -> str:
    return chess.COLOR_NAMES[colour].title()


def _on(board: chess.Board, square: chess.Square) -> str:
    """As in "the knight on f3"."""
    piece = board.piece_type_at(square)
    assert piece is not None
    return f"the {chess.piece_name(piece)} on {chess.square_name(square)}"


def _blocked(board: chess.Board, move: chess.Move, path: chess.Bitboard) -> str | None:
    blockers = chess.SquareSet(path & board.occupied)
    if not blockers:
        return None
    nearest = min(blockers, key=lambda square: chess.square_distance(square, move.from_square))
    return f"The way is blocked by {_on(board, nearest)}."


def _against_path(board: chess.Board, move: chess.Move) -> str | None:
    origin, target = move.from_square, move.to_square
    alone = chess.Board(None)
    alone.turn = board.turn
    alone.set_piece_at(origin, board.piece_at(origin))
    if _ways(alone, move) or (target in board.attacks(origin) and board.piece_at(target)):
        return _blocked(board, move, chess.between(origin, target) | chess.BB_SQUARES[target])
    is_home = origin == (chess.E1 if board.turn else chess.E8)
    hint = " Castling is written O-O or O-O-O." if is_home and board.is_castling(move) else ""
    if target in board.attacks(origin):
        hint = " A pawn goes diagonally only to capture."
    return f"{_on(board, origin).capitalize()} cannot go to {chess.square_name(target)}.{hint}"


def _against_king_safety(board: chess.Board, move: chess.Move) -> str | None:
    after = board.copy(stack=False)
    after.push(move)
    king = after.king(board.turn)
    assert king is not None
    attackers = after.attackers(after.turn, king)
    if not attackers:
        return None
    if king == move.to_square:
        return f"The king would be in check from {_on(after, min(attackers))}."
    if checkers := attackers & board.checkers():
        return f"The king is in check from {_on(after, min(checkers))}, and would stay so."
    return f"It would expose the king to {_on(after, min(attackers))}."


def _against_castling(board: chess.Board, move: chess.Move) -> str | None:
    king, is_short = move.from_square, move.to_square > move.from_square
    rook = king + 3 if is_short else king - 4
    if not board.clean_castling_rights() & chess.BB_SQUARES[rook]:
        return f"{_side(board.turn)} has lost the right to castle on that side."
    if blocked := _blocked(board, move, chess.between(king, rook)):
        return blocked
    if board.is_check():
        return f"The king is in check from {_on(board, min(board.checkers()))}, so cannot castle."
    for square in ((king + move.to_square) // 2, move.to_square):
        if attackers := board.attackers(not board.turn, square):
            name = chess.square_name(square)
            return f"The king needs {name}, which {_on(board, min(attackers))} attacks."
    return None
