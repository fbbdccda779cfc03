"""The compiled rules for Python callers: positions, and moves as tokens."""

import re
from dataclasses import dataclass

from chesslm.rules import tokens as vocabulary
from chesslm.rules.board import START, Board
from chesslm.rules.compiled import as_array
from chesslm.rules.notation import replay, spell_legal_moves
from chesslm.rules.san import spell_words
from chesslm.rules.tokens import CASTLE_LONG, CASTLE_SHORT, PAWN, SQUARES, split_moves, to_text

_UCI_PARTS = [name.lower() if name in (*SQUARES, *"QRBN") else "" for name in vocabulary.VOCABULARY]
_CASTLING_UCI = {CASTLE_SHORT: ("e1g1", "e8g8"), CASTLE_LONG: ("e1c1", "e8c8")}
_CORNERS = {"K": "h1", "Q": "a1", "k": "h8", "q": "a8"}


@dataclass(frozen=True, slots=True)
class Position:
    board: Board = START

    @staticmethod
    def after(moves: bytes) -> "Position":
        return Position().play(moves)

    def play(self, moves: bytes) -> "Position":
        board, used, _ = replay(self.board, as_array(moves))
        if used < len(moves):
            raise ValueError(f"Illegal in {Position(board).fen()}: {to_text(moves[used:])}")
        return Position(board)

    def legal_moves(self) -> list[bytes]:
        return split_moves(spell_legal_moves(self.board).tobytes())

    def legal_prefix(self, tokens: bytes) -> list[bytes]:
        """The moves before the first malformed or illegal one, with their true x, + and #."""
        return split_moves(replay(self.board, as_array(tokens))[2].tobytes())

    def spell(self, moves: list[str]) -> bytes:
        """The tokens of a line in UCI or algebraic notation."""
        text = "".join(f"{move} " for move in moves).encode()
        spelled, legal = spell_words(self.board, as_array(text))
        if not legal:
            raise ValueError(f"Illegal in {self.fen()}: {' '.join(moves)}")
        return spelled.tobytes()

    def fen(self) -> str:
        board = self.board
        white = board.theirs if board.ply % 2 else board.ours
        queens = board.diagonal & board.straight
        kinds = (board.pawns, board.knights, board.diagonal, board.straight, queens, board.kings)
        cells = ["1"] * 64
        for letter, bits in zip("pnbrqk", kinds, strict=True):
            for square in _squares(bits):
                cells[square] = letter.upper() if white >> square & 1 else letter
        rows = "/".join("".join(cells[rank::8]) for rank in reversed(range(8)))
        rights = [c for c, name in _CORNERS.items() if board.castling >> SQUARES.index(name) & 1]
        fields = (
            re.sub("11+", lambda run: str(len(run[0])), rows),
            "wb"[board.ply % 2],
            "".join(rights) or "-",
            self._passant_square(),
            board.clock,
            board.ply // 2 + 1,
        )
        return " ".join(map(str, fields))

    def _passant_square(self) -> str:
        for square in _squares(self.board.passant):
            target = vocabulary.FIRST_SQUARE + square
            if any(move[0] == PAWN and target in move for move in self.legal_moves()):
                return SQUARES[square]
        return "-"


def _squares(bits: int) -> list[int]:
    bits, squares = bits % 2**64, []
    while bits:
        squares.append(bits.bit_length() - 1)
        bits ^= 1 << squares[-1]
    return squares


def to_uci(moves: bytes, is_black: bool = False) -> list[str]:
    """`is_black` says who plays the first of the moves."""
    return [
        _CASTLING_UCI[move[0]][ply % 2]
        if move[0] in _CASTLING_UCI
        else "".join([_UCI_PARTS[token] for token in move[1:]])
        for ply, move in enumerate(split_moves(moves), is_black)
    ]


def from_uci(moves: list[str]) -> bytes:
    return Position().spell(moves)
