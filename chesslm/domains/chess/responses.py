"""A stored response, taken apart for a reader: its thinking, its moves, and why it ended so.

The verdict itself is the referee's, in task.py and judging.py.
"""

import re

import chess

from chesslm.domains.chess.puzzles.diagram import draw_position
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.illegal import as_move, why_illegal
from chesslm.domains.chess.rules.pychess import board_after, spell
from chesslm.domains.chess.rules.tokens import BOS, CALL_ENV, END_THINK, EOS, MOVE, THINK, from_text
from chesslm.tasks.domain import Explanation
from chesslm.tasks.protocol import Stop

_WITHOUT_THINKING = ("base", "answer", "marked_answer")  # asking a task could import torch
_FORM = "A move is a piece, its square and a target, as in Ng1f3."


def puzzle_in(prompt: str, stored: Puzzle | None = None) -> Puzzle:
    """Without the stored puzzle, a prompt tells the position, but not its solution."""
    history = from_text(prompt).translate(None, bytes([BOS, THINK, END_THINK]))
    if stored is None:
        return Puzzle("", "train", "", None, (), history, ())
    images = stored.images() if tokens.split_setup(history)[0] else []
    return next((image for image in images if image.history == history), stored)


def explain(puzzle: Puzzle, response: str, stop: Stop, style: str | None) -> Explanation:
    thinks = style not in _WITHOUT_THINKING if style else "</T>" in response
    trace, closed, rest = response.partition("</T>") if thinks else ("", "", response)
    if thinks and (not closed or "<call_env>" in trace or "<eos>" in trace):
        start = draw_position(board_after(puzzle.history), _solution_move(puzzle, 0))
        return Explanation(response, "", _why_no_answer(trace), start)

    # A format's own tokens are not known here, and no answer may hold one.
    answer = from_text(re.sub(r"<[^\s<>]+>", _known_or_unk, rest))
    board, earlier, written = _last_turn(board_after(puzzle.history), answer, style == "base")
    right = _solution_move(puzzle, len(earlier))
    word = tokens.to_text(written.removesuffix(bytes([CALL_ENV])))
    if stop == "malformed":
        reason = _why_malformed(written)
    elif stop == "truncated":
        reason = "It ran out of tokens before it had finished its turn."
    else:
        reason = _about_move(board, word, stop, right)
    moves = [f"({move})" if ply % 2 else move for ply, move in enumerate(earlier)]
    played = None if stop in ("malformed", "truncated") else as_move(board, word)
    drawing = draw_position(board, right, played, is_solved=stop == "solved")
    return Explanation(trace.strip(), " ".join([*moves, word]).strip(), reason, drawing)


def _solution_move(puzzle: Puzzle, ply: int) -> chess.Move | None:
    is_known = ply < len(puzzle.solution)
    return chess.Move.from_uci(puzzle.solution_in_uci()[ply]) if is_known else None


def _last_turn(
    board: chess.Board, answer: bytes, is_base: bool
) -> tuple[chess.Board, list[str], bytes]:
    """The board on which the model last moved, the moves and replies up to it, and the rest."""
    call = b"" if is_base else bytes([CALL_ENV])
    move_and_reply = re.compile(b"(%b)%b(%b)" % (MOVE.pattern, re.escape(call), MOVE.pattern))
    earlier: list[str] = []
    while match := move_and_reply.match(answer):
        after, words = board.copy(), [tokens.to_text(move) for move in match.groups()]
        for word in words:
            if why_illegal(after, word) or not (move := as_move(after, word)):
                return board, earlier, answer
            reply = spell(after, move)  # a mark beyond its true spelling is the model's
            after.push(move)
        board, earlier = after, [*earlier, words[0], reply]
        answer = answer[match.start(2) + len(from_text(reply)) :]
    return board, earlier, answer


def _known_or_unk(name: re.Match[str]) -> str:
    return name[0] if name[0] in tokens.VOCABULARY else "<unk>"


def _why_no_answer(trace: str) -> str:
    if "<call_env>" in trace:
        return "It asked for the opponent's reply (<call_env>) before it had closed its thinking."
    if "<eos>" in trace:
        return "It ended its text (<eos>) before it had closed its thinking."
    return "It ran out of tokens while it was still thinking."


def _why_malformed(written: bytes) -> str:
    text = written.rstrip(bytes([CALL_ENV, EOS]))
    if not text:
        return "It ended its turn without writing a move."
    if MOVE.fullmatch(text) and written[-1] == EOS:
        return "After its move it ended its text (<eos>), where it must write <call_env>."
    if match := MOVE.match(text):
        rest = tokens.to_text(text[match.end() :])
        return f"A turn is one move, but it went on with “{rest}”."
    return f"“{tokens.to_text(text)}” is not a move. {_FORM}"


def _about_move(board: chess.Board, word: str, stop: Stop, right: chess.Move | None) -> str:
    move = as_move(board, word)
    if move is None:
        return ""
    if broken_rule := why_illegal(board, word):
        return broken_rule
    mark = spell(board, move)[-1]
    if stop == "solved":
        return "It gives mate." if mark == "#" else "It completes the solution."
    claim = ", and not the mate that its # claims" if word.endswith("#") else ""
    instead = f" The solution plays {spell(board, right)}." if right else ""
    return f"The move is legal, but not the solution{claim}.{instead}"
