"""Baselines and probabilities of puzzles, against python-chess and transformers."""

import functools
import math
from types import SimpleNamespace

import chess
import numpy as np
import pytest
import torch

from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.domains.chess.solution_odds import solution_likelihoods
from chesslm.eval.answer_counts import AnswerCounts
from chesslm.model.huggingface import to_transformers
from chesslm.tasks.policy import RolloutGroup
from tests.puzzles import LEGAL, chess_task, make_puzzle

SCHOLARS = make_puzzle("e2e4 e7e5 d1h5 b8c6 f1c4 g8f6", "h5f7")
FOOLS = make_puzzle("f2f3 e7e5 g2g4", "d8h4")
# Bd3g6 mates too.
TWO_MATES = make_puzzle("e2e3 f7f6 f1d3 h7h5 d1g4 a7a6", "g4g6")
# Either knight can go to d2.
TWO_KNIGHTS = make_puzzle("d2d4 d7d5 g1f3 g8f6", "b1d2")


def board_of(puzzle, plies=0):
    board = chess.Board()
    for move in [*tokens.to_uci(puzzle.history), *puzzle.solution_in_uci()[:plies]]:
        board.push_uci(move)
    return board


def text_of(board, move):
    """Without marks."""
    if board.is_castling(move):
        return board.san(move).rstrip("+#")
    return board.piece_at(move.from_square).symbol().upper() + move.uci()


@pytest.fixture
def chance(tiny_model):
    """Of a text after a context, by transformers."""
    qwen3 = to_transformers(tiny_model)

    @functools.cache
    def next_chances(context):
        with torch.no_grad():
            return qwen3(torch.tensor([list(context)])).logits[0, -1].double().softmax(0)

    def of(puzzle, before, text):
        context, written = bytes([tokens.BOS]) + puzzle.history + from_text(before), from_text(text)
        return math.prod(
            float(next_chances(context + written[:i])[t]) for i, t in enumerate(written)
        )

    return of


@pytest.fixture
def likelihood(tiny_model, cpu):
    def of(style, puzzle, responses=("",), max_new_tokens=100):
        task = chess_task(style)
        rollouts = [SimpleNamespace(token_T=np.array([*from_text(text)])) for text in responses]
        group = RolloutGroup(puzzle, task.prompt(puzzle), rollouts, [])
        policy = SimpleNamespace(task=task, model=tiny_model, runtime=cpu)
        return solution_likelihoods(policy, [group, group], max_new_tokens)[1]

    return of


def turns(move, endings=(" <call_env>", "+ <call_env>", "# <call_env>")):
    return [move[:3] + x + move[3:] + ending for x in ("", "x") for ending in endings]


def test_every_mate_counts_in_every_spelling(chance, likelihood):
    board = board_of(TWO_MATES)
    mates = [text_of(board, move) for move in board.legal_moves if board.san(move).endswith("#")]
    assert len(mates) == 2
    expected = sum(chance(TWO_MATES, "", turn) for move in mates for turn in turns(move))
    found = likelihood("answer", TWO_MATES)
    assert found["solution_logprob"] == pytest.approx(math.log(expected), abs=1e-4)
    assert found["logprob_case"] == "exact"


@pytest.mark.parametrize(
    ("style", "spell", "reply"),
    [("answer", turns, "Ke8e7"), ("base", lambda move: turns(move, [""]), "+ Ke8e7")],
)
def test_a_second_move_follows_the_first_as_it_was_written(chance, likelihood, style, spell, reply):
    expected = sum(
        chance(LEGAL, "", first) * chance(LEGAL, first + reply, second)
        for first in spell("Bc4f7")
        for second in spell("Nc3d5")
    )
    found = likelihood(style, LEGAL)
    assert found["solution_logprob"] == pytest.approx(math.log(expected), abs=1e-4)


def test_a_thinking_models_chance_is_averaged_over_its_rollouts(chance, likelihood, monkeypatch):
    def after(trace):
        first = sum(chance(LEGAL, f"<T> {trace} </T>", turn) for turn in turns("Bc4f7"))
        played = f"<T> {trace} </T> Bc4xf7+ <call_env> Ke8e7"
        return first * sum(chance(LEGAL, played, turn) for turn in turns("Nc3d5"))

    responses = ["Pa2a3 </T> Pa2a3 <call_env>", "Pa2a3 </T>", "Pa2a4 Pa7a6 </T>", "Pa2a3 Pa2a3"]
    expected = math.log((2 * after("Pa2a3") + after("Pa2a4 Pa7a6") + 0) / 4)
    for tokens_per_tree in (512, 4):
        monkeypatch.setattr(
            "chesslm.domains.chess.solution_odds._TRACE_TOKENS_PER_TREE", tokens_per_tree
        )
        found = likelihood("tree", LEGAL, responses)
        assert found["solution_logprob"] == pytest.approx(expected, abs=1e-4)
        assert found["logprob_case"] == "estimate"


def test_what_does_not_fit_in_the_token_limit_has_no_chance(chance, likelihood):
    shortest = math.log(chance(FOOLS, "", "Qd8h4 <call_env>"))
    found = likelihood("answer", FOOLS, max_new_tokens=4)
    assert found["solution_logprob"] == pytest.approx(shortest, abs=1e-4)
    for found in (
        likelihood("answer", FOOLS, max_new_tokens=3),
        likelihood("tree", FOOLS, ["Qd8"]),
    ):
        assert (found["solution_logprob"], found["logprob_case"]) == (-4 * math.log(85), "floor")


@pytest.mark.parametrize(("style", "opening"), [("answer", ""), ("tree", "<T> Pa2a3 </T>")])
def test_the_likeliest_legal_move_must_be_right_at_every_turn(chance, likelihood, style, opening):
    start = make_puzzle("e2e4 e7e5", "g1f3")

    def ranked(board, before):
        def of(move):
            return sum(chance(start, before, x) for x in turns(text_of(board, move), [""]))

        return sorted(board.legal_moves, key=of, reverse=True)

    def solves(*line):
        puzzle = make_puzzle("e2e4 e7e5", " ".join(map(str, line)))
        return likelihood(style, puzzle, [opening.removeprefix("<T>")])["legal_move_solves"]

    board = board_of(start)
    best, second = ranked(board, opening)[:2]
    played = f"{opening} {text_of(board, best)} <call_env> Ph7h6"
    board.push(best)
    board.push_uci("h7h6")
    then, otherwise = ranked(board, played)[:2]
    assert solves(best) and solves(best, "h7h6", then)
    assert not solves(second) and not solves(best, "h7h6", otherwise)


def test_a_fixed_answer_names_a_piece_and_a_target_for_each_side():
    answers = chess_task("answer").answers
    assert answers(TWO_MATES) == ({"Qg6": 1.0, "Bg6": 1.0}, "white")
    assert answers(TWO_KNIGHTS) == ({"Nd2": 0.5}, "white")
    assert answers(LEGAL) == ({"Bf7": 0.0}, "white")  # it is right only at the first turn
    recapture = make_puzzle("e2e4 d7d5 b1c3 a7a6", "e4d5 d8d5 c3d5")
    again = make_puzzle("e2e4 d7d5 c2c4 a7a6", "e4d5 d8d5 c4d5")
    assert answers(recapture).chances == {"Pd5": 0} and answers(again).chances == {"Pd5": 0.5}

    training = [*[LEGAL] * 190, *[TWO_KNIGHTS] * 5, *[SCHOLARS] * 3, FOOLS, TWO_MATES]
    counts = AnswerCounts(map(answers, training))
    assert counts.fixed == {"white": "Qf7", "black": "Qh4"}
    assert [counts.fixed_chance(answers(p)) for p in (SCHOLARS, FOOLS, LEGAL)] == [1, 1, 0]
    assert [counts.is_rare(answers(p)) for p in (SCHOLARS, FOOLS, LEGAL)] == [False, True, False]
