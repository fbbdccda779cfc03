"""A stored response, taken apart for a reader: its thinking, its moves, and why it ended so.

The verdict itself is the referee's, in task.py.
"""

import re

import chess

from chesslm.domains.chess.puzzles.diagram import draw_position
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.illegal import as_move, why_illegal
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import CALL_ENV, END_THINK, EOS, MOVE
from chesslm.tasks.domain import Explanation
from chesslm.tasks.protocol import Stop

_IDS = {name: token for token, name in enumerate(tokens.VOCABULARY)}
_TOKEN = re.compile("|".join(map(re.escape, sorted(_IDS, key=len, reverse=True))))
_WITHOUT_THINKING = ("base", "answer", "marked_answer")  # asking a task could import torch
_FORM = "A move is a piece, its square and a target, as in Ng1f3."


def from_text(text: str) -> bytes:
    return bytes(_IDS[name] for name in _TOKEN.findall(text))


def puzzle_in(prompt: str) -> Puzzle:
    """All that a prompt tells: the position, without its solution."""
    history = b"".join(tokens.split_moves(from_text(prompt)))
    return Puzzle("", "train", "", None, (), history, ())


def explain(puzzle: Puzzle, response: str, stop: Stop, style: str | None) -> Explanation:
    thinks = style not in _WITHOUT_THINKING if style else "</T>" in response
    trace, answer = b"", from_text(response)
    if thinks:
        trace, closed, answer = answer.partition(bytes([END_THINK]))
        if not closed or CALL_ENV in trace or EOS in trace:
            start = draw_position(board_after(puzzle.history), _solution_move(puzzle, 0))
            return Explanation(response, "", _why_no_answer(trace), start)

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
    return Explanation(tokens.to_text(trace), " ".join([*moves, word]).strip(), reason, drawing)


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
            reply = _spell(after, move)  # a mark beyond its true spelling is the model's
            after.push(move)
        board, earlier = after, [*earlier, words[0], reply]
        answer = answer[match.start(2) + len(from_text(reply)) :]
    return board, earlier, answer


def _spell(board: chess.Board, move: chess.Move) -> str:
    """As the model writes it: python-chess's long notation, with a P for a pawn and no dash."""
    text = board.lan(move)
    if board.is_castling(move):
        return text
    return ("" if text[0].isupper() else "P") + text.replace("-", "")


def _why_no_answer(trace: bytes) -> str:
    if CALL_ENV in trace:
        return "It asked for the opponent's reply (<call_env>) before it had closed its thinking."
    if EOS in trace:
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
    mark = _spell(board, move)[-1]
    if stop == "solved":
        return "It gives mate." if mark == "#" else "It completes the solution."
    claim = ", and not the mate that its # claims" if word.endswith("#") else ""
    instead = f" The solution plays {_spell(board, right)}." if right else ""
    return f"The move is legal, but not the solution{claim}.{instead}"
