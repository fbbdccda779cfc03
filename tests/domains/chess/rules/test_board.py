"""The compiled rules against published move counts and against python-chess."""

import random

import chess
import numpy as np
import pytest

from chesslm.domains.chess.rules import mates
from chesslm.domains.chess.rules.board import Board, legal_moves, likely_checks, play
from chesslm.domains.chess.rules.keys import KeySet, joined, line_keys, position_key
from chesslm.domains.chess.rules.position import Position, from_uci
from chesslm.domains.chess.rules.tokens import from_text, split_moves, to_text, to_uci


def position_of(board):
    def bits(squares):
        value = sum(1 << 8 * (square % 8) + square // 8 for square in chess.SquareSet(squares))
        return value - (value >> 63 << 64)

    fields = [
        *(board.pawns, board.knights, board.bishops | board.queens, board.rooks | board.queens),
        *(board.kings, board.occupied_co[board.turn], board.occupied_co[not board.turn]),
        *(board.castling_rights, 0 if board.ep_square is None else 1 << board.ep_square),
    ]
    return Position(Board(*map(bits, fields), board.ply()))


def spelled(board, move):
    text = board.lan(move)
    if board.is_castling(move):
        return from_text(text)
    return from_text(("P" if text[0].islower() else "") + text.replace("-", ""))


def random_game(seed, plies):
    """Biased towards the rare rules: castling, en passant and promotion."""
    rng, board = random.Random(seed), chess.Board()
    while board.ply() < plies and (moves := list(board.legal_moves)):
        rare = [m for m in moves if board.is_castling(m) or board.is_en_passant(m) or m.promotion]
        board.push(rng.choice(rare if rare and rng.random() < 0.5 else moves))
    return board.move_stack


def perft(board, depth):
    moves = legal_moves(board)
    return len(moves) if depth == 1 else sum(perft(play(board, m), depth - 1) for m in moves)


# The counts are the Chess Programming Wiki's.
@pytest.mark.parametrize(
    ("fen", "depth", "count"),
    [
        (chess.STARTING_FEN, 4, 197_281),
        ("r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1", 4, 4_085_603),
        ("8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - - 0 1", 5, 674_624),
        ("r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1", 4, 422_333),
        ("rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8", 4, 2_103_487),
    ],
)
def test_perft(fen, depth, count):
    assert perft(position_of(chess.Board(fen)).board, depth) == count


def test_random_games_agree_with_python_chess():
    for seed in range(15):
        board, position, history = chess.Board(), Position(), b""
        for move in random_game(seed, 160):
            expected = {spelled(board, m): m for m in board.legal_moves}
            assert sorted(position.legal_moves()) == sorted(expected)
            for tokens, legal in list(expected.items())[seed % 3 :: 3]:
                assert position.spell([board.san(legal)]) == tokens
            history += spelled(board, move)
            position = position.play(spelled(board, move))
            board.push(move)
            assert position == position_of(board)
        uci = [move.uci() for move in board.move_stack]
        assert to_uci(history) == uci
        assert from_uci(uci) == history


@pytest.mark.parametrize(
    "fen",
    [
        "5k2/8/8/8/8/8/8/4K2R w K - 0 1",  # by castling
        "8/8/8/k2pP2R/8/8/8/4K3 w - d6 0 2",  # by removing two pawns
        "8/3P1k2/8/8/8/8/8/4K3 w - - 0 1",  # by promoting to a knight
        "4k3/8/8/8/4N3/8/8/K3R3 w - - 0 1",  # by uncovering
        "8/8/4k3/8/4K3/8/8/4R3 w - - 0 1",  # by the king's uncovering
        "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R4K1R b kq - 0 1",
    ],
)
def test_likely_checks_miss_no_check(fen):
    board = chess.Board(fen)
    ours = position_of(board).board
    moves, likely = legal_moves(ours), set(likely_checks(ours))
    checks = [text[-1] in "+#" for text in map(to_text, position_of(board).legal_moves())]
    assert sum(checks) == sum(map(board.gives_check, board.legal_moves)) > 0
    assert set(moves[checks]) <= likely <= set(moves)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Pe2e4 Pd7d5 Pe4d5", "Pe2e4 Pd7d5 Pe4xd5"),
        ("Pe2xe4# Pf7f6+ Qd1h5", "Pe2e4 Pf7f6 Qd1h5+"),
        ("Pe2e4 Ne7e5 Ng1f3", "Pe2e4"),
        ("Pe2e4 Pe2e4", "Pe2e4"),
        ("Pe2e4 <sep> Pe7e5", "Pe2e4"),
        ("Pe2e4 Pe7", "Pe2e4"),
        ("Pe2e4=Q", ""),
        ("O-O", ""),
        ("", ""),
    ],
)
def test_legal_prefix(written, kept):
    assert Position().legal_prefix(from_text(written)) == split_moves(from_text(kept))


def test_castling_has_one_spelling():
    ready = position_of(chess.Board("4k3/8/8/8/8/8/8/4K2R w K - 0 1"))
    assert ready.spell(["e1g1"]) == ready.spell(["e1h1"]) == from_text("O-O")
    assert ready.legal_prefix(from_text("Ke1g1")) == []
    rook_on_e1 = position_of(chess.Board("3k4/8/8/8/8/8/8/K3R3 w - - 0 1"))
    assert rook_on_e1.legal_prefix(from_text("O-O")) == []
    with pytest.raises(ValueError, match="Illegal"):
        rook_on_e1.spell(["O-O"])
    with pytest.raises(ValueError, match="Illegal"):
        rook_on_e1.play(from_text("Re1e2 <eos>"))


def test_keys_are_equal_just_when_placement_and_side_are():
    names = {}
    for seed in range(20):
        board, moves = chess.Board(), random_game(seed, 60)
        keys, _ = line_keys(*joined([from_uci([move.uci() for move in moves])]))
        for move, key in zip(moves, keys, strict=True):
            board.push(move)
            name = (board.board_fen(), board.turn)
            assert names.setdefault(key, name) == name
            assert key == position_key(position_of(board).board)
            assert key != position_key(position_of(board).board._replace(ply=board.ply() + 1))


def test_keys_do_not_change_between_versions():
    assert line_keys(*joined([from_uci(["e2e4"])]))[0].tolist() == [-6409893338409539505]


def test_key_set_acts_as_a_set_while_it_grows():
    rng, ours, python = np.random.default_rng(0), KeySet(), set()
    for _ in range(20):
        keys = rng.integers(2, 20_000, 700)
        assert ours.contains(keys).tolist() == [key in python for key in keys]
        for key, seen in zip(keys, ours.add(keys), strict=True):
            assert seen == (key in python)
            python.add(key)
    assert len(ours) == len(python)


@pytest.mark.parametrize(
    ("fen", "length", "line"),
    [
        ("kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1", 2, "Ra1a6"),  # a quiet key move
        ("kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1", 3, ""),  # a shorter mate exists
        ("7k/8/8/8/8/8/R7/1R4K1 w - - 0 1", 2, ""),  # two key moves
        ("k7/8/2K5/8/8/8/8/6B1 w - - 0 1", 2, ""),  # stalemate is no mate
    ],
)
def test_mate_search(fen, length, line):
    solution = mates.solve(position_of(chess.Board(fen)).board, length).tobytes()
    assert split_moves(solution)[:1] == split_moves(from_text(line))
