"""Notes traces: the defending king's square, and the squares that it could step to.

<T> g8 f8 h8 </T>    answer
"""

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
        said, true = self.first_turn(response)[0] or b"", notes(problem.history)
        return [
            said[:1] == true[:1],
            *((x in said[1:]) == (x in true[1:]) for x in {*said[1:], *true[1:]}),
        ]


def notes(history: bytes) -> bytes:
    board = board_after(history)
    side = not board.turn
    king = board.king(side)
    board.remove_piece_at(king)
    around = chess.SquareSet(chess.BB_KING_ATTACKS[king] & ~board.occupied_co[side])
    free = sorted(chess.square_name(s) for s in around if not board.is_attacked_by(not side, s))
    return from_text(" ".join([chess.square_name(king), *free]))
