import chess
import numpy as np
import pytest

from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.position import from_uci
from chesslm.domains.chess.rules.tokens import from_text, to_uci
from chesslm.domains.chess.traces import search_tree as chess_traces
from chesslm.tasks import rewards
from tests.puzzles import LEGAL, chess_task, make_puzzle

BLACK_CASTLES = make_puzzle("e2e4 e7e5 g1f3 g8f6 f1c4 f8c5 d2d3", "e8g8")
ONE_MATE = make_puzzle("e2e4 e7e5 d1f3 a7a6 f1c4 a6a5 g1h3 a5a4 h3g5 a4a3", "f3f7")
PROMOTES = make_puzzle("a2a4 b7b5 a4b5 a7a6 b5a6 c8b7 a6b7 b8c6", "b7a8q")
SLOW_MATE = make_puzzle("e2e4 e7e5 d1f3 a7a6 f1c4 a6a5 g1h3 a5a4 h3g5 a4a3", "b2a3 h7h6 f3f7")


def judge(style, puzzle, text):
    return chess_task(style).judge(puzzle, from_text(text))


@pytest.mark.parametrize(
    ("puzzle", "text", "stop"),
    [
        (LEGAL, "Bc4xf7+ <call_env> Ke8e7 Nc3d5# <call_env>", "solved"),
        (LEGAL, "Bc4f7 <call_env> Ke8e7 Nc3xd5+ <call_env>", "solved"),  # marks only comment
        (LEGAL, "Bc4xf7+ <call_env> Ke8e7 Nc3b5 <call_env>", "wrong"),
        (LEGAL, "Qc4xf7+ <call_env>", "illegal"),  # the wrong piece letter
        (LEGAL, "Bc4c5 <call_env>", "illegal"),
        (LEGAL, "c4xf7+ <call_env>", "malformed"),
        (LEGAL, "<call_env>", "malformed"),
        (LEGAL, "Bc4xf7+ Ke8e7 <call_env>", "malformed"),
        (LEGAL, "Bc4xf7+ <eos>", "malformed"),
        (LEGAL, "Bc4xf7+ <call_env> Ke8e7 Nc3", "truncated"),
        (BLACK_CASTLES, "O-O <call_env>", "solved"),
        (BLACK_CASTLES, "O-O-O <call_env>", "illegal"),
        (ONE_MATE, "Bc4xf7+ <call_env>", "wrong"),
        (SLOW_MATE, "Qf3xf7# <call_env>", "solved"),  # a mate that is not listed
        (PROMOTES, "Pb7xa8=Q <call_env>", "solved"),
        (PROMOTES, "Pb7xa8=R <call_env>", "wrong"),
        (PROMOTES, "Pb7xa8 <call_env>", "illegal"),
    ],
)
def test_verdicts(puzzle, text, stop):
    assert judge("answer", puzzle, text).stop == stop
    assert judge("tree", puzzle, f"Pa2a3 <sep> </T> {text}").stop == stop
    assert rewards.solved(judge("answer", puzzle, text)) == (stop == "solved")


def test_a_thinking_model_must_close_its_trace():
    assert judge("tree", BLACK_CASTLES, "O-O <call_env>").stop == "malformed"
    assert judge("tree", BLACK_CASTLES, "O-O").stop == "truncated"


def test_replies_are_scripted_and_stop_at_a_wrong_move():
    def reply(text):
        return chess_task("answer").reply(LEGAL, from_text(text))

    assert reply("Bc4xf7+ <call_env>") == from_text("Ke8e7")
    assert reply("Ke1xd1 <call_env>") is None
    assert reply("Bc4xf7+ <call_env> Ke8e7 Nc3d5# <call_env>") is None
    assert (
        rewards.progress(judge("answer", LEGAL, "Bc4xf7+ <call_env> Ke8e7 Pa2a3 <call_env>")) == 0.5
    )


def test_a_base_model_plays_without_calling():
    task = chess_task("base")
    assert task.reply(LEGAL, from_text("Bc4x")) == b""
    assert task.reply(LEGAL, from_text("Bc4xf7")) == from_text("+ Ke8e7")
    assert judge("base", LEGAL, "Bc4xf7+ Ke8e7 Nc3d5").stop == "solved"
    assert task.reply(PROMOTES, from_text("Pb7xa8")) == b""
    assert judge("base", PROMOTES, "Pb7xa8=Q").stop == "solved"
    assert judge("base", LEGAL, "x x x x x x x x").stop == "malformed"


def test_first_moves_and_baselines_agree_with_python_chess(puzzles):
    task = chess_task("answer")
    for puzzle in load_puzzles(puzzles, "train")[:60]:
        history = to_uci(puzzle.history)
        solution = to_uci(puzzle.history + b"".join(puzzle.solution))[len(history) :]
        board = chess.Board()
        for move in history:
            board.push_uci(move)
        for move in board.legal_moves:
            written = from_uci([*history, move.uci()])[len(puzzle.history) :]
            stop = task.judge(puzzle, [*written, tokens.CALL_ENV]).stop
            going_on = "truncated" if move.uci() == solution[0] else "wrong"
            assert stop == ("solved" if mates(board, move) else going_on)
        assert task.baselines(puzzle) == pytest.approx(
            {
                "random_legal_move": chance(board.copy(), solution, any_move),
                "random_check": chance(board.copy(), solution, any_check),
                "safe_check": chance(board.copy(), solution, safe_check),
            }
        )


def mates(board, move):
    after = board.copy(stack=False)
    after.push(move)
    return after.is_checkmate()


def any_move(board):
    return list(board.legal_moves)


def any_check(board):
    return list(filter(board.gives_check, board.legal_moves)) or any_move(board)


def safe_check(board):
    def can_be_taken(move):
        after = board.copy(stack=False)
        after.push(move)
        return any(reply.to_square == move.to_square for reply in after.legal_moves)

    checks = filter(board.gives_check, board.legal_moves)
    return [move for move in checks if not can_be_taken(move)] or any_check(board)


def chance(board, solution, shortlist):
    moves = shortlist(board)
    total = sum(mates(board, move) for move in moves)
    if len(solution) > 1 and chess.Move.from_uci(solution[0]) in moves:
        board.push_uci(solution[0])
        board.push_uci(solution[1])
        total += chance(board, solution[2:], shortlist)
    return total / len(moves)


@pytest.mark.parametrize("style", ["base", "answer"])
def test_any_response_is_judged_within_the_token_limit(style):
    task, rng = chess_task(style), np.random.default_rng(0)
    for _ in range(300):
        response = rng.integers(85, size=int(task.token_limit(BLACK_CASTLES))).tolist()
        assert task.judge(BLACK_CASTLES, response).stop != "truncated"


@pytest.mark.parametrize(("rating", "name"), [(800, "B0"), (801, "B1"), (1200, "B1"), (2401, "B5")])
def test_rating_bins_are_the_papers(rating, name):
    assert chess_task("base").labels(make_puzzle("e2e4", "e7e5", rating))["rating_bin"] == [name]


def test_a_tree_is_written_depth_first_one_line_a_leaf():
    a, b, c, d = (bytes([n]) for n in range(4))
    lines = [(b, c), (a,), (b, d, a), (b, c, d), (b, c), (), (a,)]
    assert chess_traces.leaves(lines) == [(b, c, d), (b, d, a), (a,)]


def test_a_trace_reads_as_the_paper_spells_it_and_earns_the_reward():
    lines = [tuple(tokens.split_moves(from_text("Ke1xd1 Pd6xe5"))), LEGAL.solution]
    parts = chess_traces.tree(LEGAL, lines)
    assert [(tokens.to_text(part), is_supervised) for part, is_supervised in parts] == [
        ("Ke1xd1 Pd6xe5 <sep> Bc4xf7+ Ke8e7 Nc3d5# </T>", True),
        ("Bc4xf7+ <call_env>", True),
        ("Ke8e7", False),
        ("Nc3d5# <call_env>", True),
        ("<eos>", True),
    ]
    assert chess_task("tree").judge(LEGAL, b"".join(part for part, _ in parts)).stop == "solved"
    bare = chess_traces.tree(LEGAL, lines, has_marks=False)
    assert tokens.to_text(bare[0][0]) == "Ke1d1 Pd6e5 <sep> Bc4f7 Ke8e7 Nc3d5 </T>"
    assert bare[1:] == parts[1:]
