"""Other trace formats for positions, which scored below `board_notes`. Each is one function.

Copy this file into your working directory, and give `traces format=trace_formats:guards`.
"""

import chess


def guards(puzzle):
    """The king's square, then each open square around it with the pieces that attack that."""
    board = chess.Board(puzzle["fen"])
    king = board.king(not board.turn)
    words = [chess.square_name(king)]
    for square in _open_squares(board, king):
        kinds = sorted({board.piece_type_at(each) for each in board.attackers(board.turn, square)})
        words += [chess.square_name(square), *(chess.piece_symbol(kind).upper() for kind in kinds)]
    return words


def target(puzzle):
    """Notes, then the square on which the answer lands."""
    return [*_notes(chess.Board(puzzle["fen"])), "<sep>", puzzle["solution"][2:4]]


def checks(puzzle):
    """Notes, then every move that gives check."""
    board = chess.Board(puzzle["fen"])
    return [*_notes(board), "<checks>", *_checks(board)]


def search(puzzle):
    """Notes, then checks in a fixed order, each with a reply, as far as the answer."""
    board = chess.Board(puzzle["fen"])
    words = [*_notes(board), "<checks>"]
    for written, move in _checks(board).items():
        if move.uci() == puzzle["solution"].split()[0]:
            return [*words, written, "<right>"]
        board.push(move)
        replies = sorted(_spell(board, reply) for reply in board.legal_moves)
        words += [written, "<wrong>", replies[0]] if replies else [written, "<right>"]
        board.pop()
    return words


def _notes(board):
    king = board.king(not board.turn)
    free = [x for x in _open_squares(board, king) if not board.is_attacked_by(board.turn, x)]
    return [chess.square_name(square) for square in (king, *free)]


def _open_squares(board, king):
    around = chess.BB_KING_ATTACKS[king] & ~board.occupied_co[not board.turn]
    return sorted(chess.SquareSet(around), key=chess.square_name)


def _checks(board):
    found = {_spell(board, move): move for move in board.legal_moves if board.gives_check(move)}
    return dict(sorted(found.items()))


def _spell(board, move):
    """Without the + or # that would give the answer away."""
    text = board.lan(move).rstrip("+#")
    if board.is_castling(move):
        return text
    return ("" if text[0].isupper() else "P") + text.replace("-", "")
