"""Notes on the board: the defending king's square, and the squares that it could step to.

<T> g8 f8 h8 </T>    answer
"""

import functools
from collections.abc import Iterator, Sequence

import chess

from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.domains.chess.task import ChessTask, after_thinking
from chesslm.tasks.protocol import Response
from chesslm.tasks.settings import TracesSettings


class NotesTask(ChessTask):
    def demonstrate(self, problems: list[Puzzle], settings: TracesSettings) -> Iterator[Response]:
        return (after_thinking(puzzle, [notes(puzzle.history)]) for puzzle in problems)

    def statements(self, problem: Puzzle, response: Sequence[int]) -> list[bool]:
        """The king's square, and each square that is listed or free: to omit one is false too."""
        if (said := self.first_turn(response)[0]) is None:
            return []
        true = notes(problem.history)
        listed, free = set(said[1:]), set(true[1:])
        return [said[:1] == true[:1], *(each in listed & free for each in sorted(listed | free))]


@functools.lru_cache(maxsize=1024)  # each of a puzzle's rollouts asks
def notes(history: bytes) -> bytes:
    board = board_after(history)
    defender = not board.turn
    (king,) = board.pieces(chess.KING, defender)
    steps = chess.SquareSet(chess.BB_KING_ATTACKS[king] & ~board.occupied_co[defender])
    free = [square for square in steps if not board.is_attacked_by(board.turn, square)]
    return from_text(" ".join([chess.square_name(king), *sorted(map(chess.square_name, free))]))
