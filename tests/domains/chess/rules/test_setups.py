"""Positions as tokens, and their images, against python-chess."""

import chess
import pytest

from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules import pychess, tokens
from chesslm.domains.chess.rules.keys import final_key, image_keys
from chesslm.domains.chess.rules.position import Position, from_uci
from tests.domains.chess.rules.test_board import random_game


@pytest.fixture(scope="module")
def positions():
    """Each with the line that leads to it."""
    found = []
    for seed in range(40):
        board = chess.Board()
        for move in random_game(seed, 70):
            board.push(move)
            if board.ep_square or board.ply() % 5 == seed % 5:
                found.append((board.copy(), from_uci([each.uci() for each in board.move_stack])))
    assert sum(board.has_legal_en_passant() for board, _ in found) > 10
    assert len({board.castling_xfen() for board, _ in found}) > 12
    return found


def images_by_python_chess(board):
    """It calls flipping the colours `mirror`."""
    both = [board, board.mirror()]
    return both + [
        each.transform(chess.flip_horizontal) for each in both if not board.castling_rights
    ]


def test_a_setup_is_spelt_as_documented():
    position = Position.from_fen("4k2r/8/8/3pP3/8/8/8/R3K3 w Qk d6 0 2")
    assert tokens.to_text(position.setup()) == "... O-O Ke8 Rh8 Pd5 . O-O-O xd6 Ke1 Ra1 Pe5 ="


def test_a_setup_holds_the_position_with_its_rights(positions):
    for board, line in positions:
        setup = Position.after(line).setup()
        assert setup == pychess.setup_of(board) == tokens.from_text(tokens.to_text(setup))
        assert setup == Position.from_fen(board.fen(en_passant="fen")).setup()
        assert pychess.board_after(setup).epd() == board.epd()
        assert tokens.is_black_after(setup) == (board.turn == chess.BLACK)
        assert final_key(setup) == final_key(line)
        legal = {tokens.to_uci(setup + move)[0] for move in Position.after(setup).legal_moves()}
        assert legal == {move.uci() for move in board.legal_moves}


def test_images_are_python_chesss_and_keep_the_solution(positions):
    for board, line in positions:
        solution = tuple(Position.after(line).legal_moves()[-1:])
        images = Puzzle("", "train", "", None, (), line, solution).images()
        boards = [pychess.board_after(image.history) for image in images]
        assert [x.epd() for x in boards] == [x.epd() for x in images_by_python_chess(board)]
        for image, own in zip(images, boards, strict=True):
            assert set(image_keys([image.history])[0]) == set(image_keys([line])[0])
            for move in image.solution:
                as_played = pychess.spell(own, own.parse_uci(image.solution_in_uci()[0]))
                assert as_played == tokens.to_text(move)


@pytest.mark.parametrize(
    "fen",
    [
        "8/8/8/8/8/8/8/K7 w - -",  # one king
        "kk6/8/8/8/8/8/8/K7 w - -",
        "k6R/8/8/8/8/8/8/K7 w - -",  # the king could be taken
        "k6P/8/8/8/8/8/8/K7 w - -",
        "k8/8/8/8/8/8/8/K7 w - -",
        "k7/8/8/8/8/8/K7 w - -",
        "k7/8/8/8/8/8/8/K7",
        "k7/8/8/8/8/8/8/K6R w H -",  # Chess960
        "k7/pp6/8/8/QQQQQQQQ/QQQQQQQQ/8/K7 w - -",
        "",
    ],
)
def test_a_fen_that_the_rules_cannot_play_is_refused(fen):
    with pytest.raises(ValueError, match="Not the FEN"):
        Position.from_fen(fen)


def test_rights_that_the_pieces_belie_are_dropped():
    fen = "r3k3/8/8/4P3/8/8/8/3K3R w KQkq d6 0 1"
    assert pychess.board_after(Position.from_fen(fen).setup()).epd() == f"{fen.split()[0]} w q -"
