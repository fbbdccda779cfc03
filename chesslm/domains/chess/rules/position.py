"""The compiled rules for Python callers: positions, and moves as tokens."""

from dataclasses import dataclass

from chesslm.domains.chess.rules.board import START, Board
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.notation import replay, spell_legal_moves
from chesslm.domains.chess.rules.san import spell_words
from chesslm.domains.chess.rules.setups import image_of, read_fen, read_setup, setup_of
from chesslm.domains.chess.rules.tokens import split_moves, split_setup, to_text


@dataclass(frozen=True, slots=True)
class Position:
    board: Board = START

    @staticmethod
    def after(line: bytes) -> "Position":
        """A line is moves: from a set-up if it begins with one, or else from the usual start."""
        setup, moves = split_setup(line)
        start = Position(read_setup(as_array(setup), 0)[0]) if setup else Position()
        return start.play(moves) if moves else start

    @staticmethod
    def from_fen(fen: str) -> "Position":
        board, is_sound = read_fen(as_array(fen.encode(errors="replace")), 0)
        if not is_sound:
            raise ValueError(f"Not the FEN of a position of standard chess: {fen}")
        return Position(board)

    def setup(self) -> bytes:
        return setup_of(self.board).tobytes()

    def image(self, number: int) -> "Position":
        return Position(image_of(self.board, number))

    def play(self, moves: bytes) -> "Position":
        board, used, _ = replay(self.board, as_array(moves))
        if used < len(moves):
            raise ValueError(f"Illegal after {board.ply} plies: {to_text(moves[used:])}")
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
            played = len(split_moves(spelled.tobytes()))
            raise ValueError(f"Illegal after {self.board.ply + played} plies: {moves[played]}")
        return spelled.tobytes()


def from_uci(moves: list[str]) -> bytes:
    return Position().spell(moves)


def as_setup(line: bytes) -> bytes:
    """The set-up of the position that a line reaches."""
    setup, moves = split_setup(line)
    return setup if setup and not moves else Position.after(line).setup()
