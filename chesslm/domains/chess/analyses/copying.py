"""Does a model choose among its trace's candidates, or copy the one whose line ends in #?"""

from statistics import fmean

from chesslm.domains.chess.judging import starts_right
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.tokens import MATE, MOVE, SEPARATOR, without_marks


def copying(puzzle: Puzzle, trace: bytes, answer: bytes | None) -> dict[str, float | None]:
    """The model's first move, beside that of a rule that knows no chess.

    The rule picks at random among the candidates with a line that ends in #, or else among all.
    """
    lines = [(MOVE.match(line), line) for line in trace.split(bytes([SEPARATOR]))]
    ends = [(without_marks(first[0]), line[-1]) for first, line in lines if first]
    is_right = {move: starts_right(puzzle, move) for move, _ in ends}
    marked = {move for move, last in ends if last == MATE}
    by_model = float(starts_right(puzzle, answer))
    by_mark = fmean(is_right[move] for move in marked or is_right) if is_right else 0.0
    has_choice = len(set(is_right.values())) == 2  # a right candidate and a wrong one
    mark_decides = len(marked) == 1 and len(is_right) > 1
    return {
        "first_move_accuracy": by_model,
        "first_move_by_mark": by_mark,
        "copies_mark": without_marks(answer or b"") in marked if mark_decides else None,
        "choice_accuracy": by_model if has_choice else None,
        "choice_by_mark": by_mark if has_choice else None,
        "choice_at_random": fmean(is_right.values()) if has_choice else None,
    }
