"""The words that explain a response, against the referee that judged it."""

import random

import chess
import pytest

from chesslm.domains.chess.responses import explain, puzzle_in
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.illegal import why_illegal
from chesslm.domains.chess.rules.position import Position, from_uci
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.tasks import domains
from tests.puzzles import LEGAL, chess_task


def test_a_move_has_a_reason_exactly_when_the_rules_refuse_it():
    rng, board, refused = random.Random(0), chess.Board(), 0
    for _ in range(150):
        history = from_uci([move.uci() for move in board.move_stack])
        legal = set(map(tokens.without_marks, Position.after(history).legal_moves()))
        words = ["O-O", "O-O-O"]
        for move in [*board.pseudo_legal_moves]:
            piece, text = board.piece_at(move.from_square).symbol().upper(), move.uci()[:4]
            elsewhere = f"{piece}{text[:2]}{rng.choice(tokens.SQUARES)}"
            words += [piece + text, elsewhere, rng.choice([f"{piece}{text}=Q", f"N{text}"])]
        for word in words:
            reason = why_illegal(board, word)
            assert (reason is None) == (from_text(word) in legal), (board.fen(), word, reason)
            refused += reason is not None
        board.push(rng.choice([*board.legal_moves]))
        board = chess.Board() if board.is_game_over() else board
    assert refused > 1000


@pytest.mark.parametrize(
    ("fen", "word", "reason"),
    [
        ("4r1k1/8/8/8/8/8/4N3/4K3 w - -", "Ne2c3", "expose the king to the rook on e8"),
        ("4r1k1/8/8/8/8/8/P7/4K3 w - -", "Pa2a3", "in check from the rook on e8"),
        ("5rk1/8/8/8/8/8/8/4K2R w K -", "O-O", "needs f1, which the rook on f8 attacks"),
        ("6k1/8/8/8/8/8/8/4K2R w - -", "O-O", "lost the right"),
        ("6k1/8/8/8/8/8/8/4K2R w K -", "Ke1g1", "Castling is written O-O"),
        ("6k1/P7/8/8/8/8/8/4K3 w - -", "Pa7a8", "must say what it becomes"),
        ("6k1/8/8/8/8/8/8/4K3 w - -", "Kg8g7", "Black's king, and White is to move"),
    ],
)
def test_the_reason_names_the_rule(fen, word, reason):
    assert reason in why_illegal(chess.Board(fen), word)


@pytest.mark.parametrize(
    ("style", "response", "answer", "reason"),
    [
        (
            "tree",
            "Pa2a3 </T> Bc4xf7+ <call_env> Ke8e7 Nc3d5# <call_env>",
            "Bc4xf7+ (Ke8e7) Nc3d5#",
            "mate",
        ),
        ("base", "Bc4xf7+ Ke8e7 Nc3d5", "Bc4xf7+ (Ke8e7) Nc3d5", "mate"),
        (
            "answer",
            "Bc4xf7+ <call_env> Ke8e7 Bc4d5 <call_env>",
            "Bc4xf7+ (Ke8e7) Bc4d5",
            "c4: the square is empty",
        ),
        ("answer", "Ke1xd1# <call_env>", "Ke1xd1#", "not the mate that its # claims"),
        ("answer", "Bc4xf7+ <eos>", "Bc4xf7+ <eos>", "must write <call_env>"),
        ("answer", "Pa2a3 Pa7a6 <call_env>", "Pa2a3 Pa7a6", "went on with “Pa7a6”"),
        ("tree", "Bc4xf7+ <call_env>", "", "before it had closed its thinking"),
        ("tree", "Bc4xf7+ <sep>", "", "still thinking"),
    ],
)
def test_a_response_is_taken_apart(style, response, answer, reason):
    task = chess_task(style)
    stop = task.judge(LEGAL, from_text(response)).stop
    for puzzle in (LEGAL, puzzle_in(task.decode(task.prompt(LEGAL)))):
        explained = explain(puzzle, response, stop, style)
        assert explained.answer == answer and reason in explained.reason


@pytest.mark.parametrize("style", domains.get("chess").styles)
def test_whatever_a_model_writes_has_a_reason(style):
    rng, task = random.Random(0), chess_task(style)
    words = [*LEGAL.solution, *map(from_text, ["Pa2a3", "Qd1d8", "O-O", "e4", "N", "+", "<eos>"])]
    words += [from_text("<call_env>")] * 4 + [from_text("</T>")] * 3
    for _ in range(30):
        response, reply = b"", b""
        for token in b"".join(rng.choices(words, k=4)):
            response += bytes([token])
            if token in task.pause_tokens:
                if (reply := task.reply(LEGAL, response)) is None:
                    break
                response += reply
        stop = task.judge(LEGAL, response).stop
        reason = explain(LEGAL, task.decode(response), stop, style).reason
        assert reason and ("The move is legal" in reason) == (stop == "wrong"), task.decode(
            response
        )
