"""Data for `prompt=position`: rows of games, puzzles without a game, and generated ones."""

import json
from collections import Counter

import chess
import pytest

from chesslm.data.shards import Corpus
from chesslm.domains.chess.puzzles.puzzle import SPLITS, load_puzzles
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import BOS, EOS
from chesslm.utils.errors import UserError
from tests.domains.chess.rules.test_setups import images_by_python_chess

BACK_RANK = "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
BEFORE_IT = "7k/5ppp/8/8/8/8/8/R3K3 b - - 0 1"
IN_TWO = "kbK5/pp6/1P6/8/8/8/8/R7 w - -"  # Morphy's: a quiet first move


def canonical(board):
    return min(image.epd() for image in images_by_python_chess(board))


def steps_of(board):
    """Each position that a move was made in, whichever image of it this is."""
    while board.move_stack:
        board.pop()
        yield canonical(board)


def rows_of(folder, split):
    rows = (bytes(row).translate(None, bytes([BOS, EOS])) for row in Corpus(folder, split))
    return list(map(board_after, rows))


def test_rows_hold_every_move_once_and_only_training_has_images(chesslm, show, pgn, tmp_path):
    chesslm("games", input=pgn, prompt="position", val_share=0.1, mine_share=0.7, out=tmp_path)
    for split, has_images in (("train", True), ("val", False)):
        positions, exact = Counter(), set()
        for game in (game for game in show(tmp_path) if game["split"] == split):
            board = chess.Board()
            for move in game["moves"].split():
                exact.add(board.epd())
                board.push_uci(move)
            positions.update(steps_of(board))
        rows = rows_of(tmp_path, split)
        assert any(row.root().epd() not in exact for row in rows) == has_images
        assert all(row.root().is_valid() and 0 < len(row.move_stack) <= 10 for row in rows)
        assert Counter(step for row in rows for step in steps_of(row)) == positions


def test_a_game_with_a_fen_serves_only_positions(chesslm, show, tmp_path):
    (tmp_path / "games.pgn").write_text(
        f'[Event "a"]\n[FEN "{BEFORE_IT}"]\n\n1... Kg8 2. Ra8# 1-0\n\n'
        '[Event "b"]\n[Variant "From Position"]\n\n1. d4 d5 *\n\n'
        '[Event "c"]\n[FEN "8/8/8/8/8/8/8/K7 w - - 0 1"]\n\n1. Kb1 *\n\n'
        '[Event "d"]\n\n1. e4 e5 *\n'
    )
    keys = {"input": tmp_path / "games.pgn", "val_share": 0, "mine_share": 0}
    result = chesslm("games", **keys, prompt="position", out=tmp_path / "position")
    assert result["skipped"] == {"set_up_position": 2}
    first, second = show(tmp_path / "position")
    assert (first["fen"], first["moves"], second["moves"]) == (BEFORE_IT, "h8g8 a1a8", "e2e4 e7e5")
    assert chesslm("games", **keys, out=tmp_path / "history")["skipped"] == {"set_up_position": 3}
    again = {"input": tmp_path / "position"}
    assert chesslm("games", **again, out=tmp_path / "same")["prompt"] == "position"
    assert chesslm("games", **again, prompt="history", out=tmp_path / "back")["games"] == 1


def test_no_image_of_a_test_position_reaches_training(chesslm, tmp_path):
    (tmp_path / "test.csv").write_text(f"fen,answer\n{BACK_RANK},Ra8#\n")
    images = images_by_python_chess(chess.Board(BACK_RANK))[1:]
    mates = [next(m for m in x.legal_moves if x.san(m).endswith("#")) for x in images]
    rows = [f"{x.fen()},{move}" for x, move in zip(images, mates, strict=True)]
    (tmp_path / "train.csv").write_text("\n".join(["fen,answer", *rows, f"{IN_TWO},Ra6"]))
    tables = {"input": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
    result = chesslm("puzzles", **tables, val_share=0, test_share=0, out=tmp_path / "puzzles")
    assert (result["train"], result["skipped"]) == (1, {"duplicate_position": 3})

    games = [f'[FEN "{x.fen()}"]\n\n{move} *\n\n' for x, move in zip(images, mates, strict=True)]
    (tmp_path / "games.pgn").write_text("".join(games) + '[Event "x"]\n\n1. e4 *\n')
    keys = {"input": tmp_path / "games.pgn", "prompt": "position", "mine_share": 0}
    result = chesslm("games", **keys, exclude=tmp_path / "puzzles", out=tmp_path / "games")
    assert (result["games"], result["skipped"]) == (1, {"reaches_puzzle": 3})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", f"PuzzleId,FEN,Moves,Rating\nx,{BEFORE_IT},h8g8 a1a8,NA"),
        ("a.csv", f"fen;Best move\r\n{BACK_RANK};1. Ra8#\r\n"),
        ("a.csv", f"FEN,Moves\n{BACK_RANK},a1a8"),
        ("a.csv", f"{BACK_RANK},Ra8"),
        ("a.json", json.dumps([{"fen": BACK_RANK, "solution": ["a1a8"]}], indent=1)),
        ("a.jsonl", json.dumps({"user": {"id": 1}, "puzzle": {"fen": BACK_RANK, "answer": "Ra8"}})),
        ("a.epd", '6k1/5ppp/8/8/8/8/8/R3K3 w - - bm Ra8#; id "one";'),
        ("a.EPD", f"\ufeff# mates\r\n\r\n{BACK_RANK} dm 1;\r\n"),
        ("a.pgn", f'[Event "x"]\n[FEN "{BACK_RANK}"]\n\n1. Ra8# (1. Ra7 h6) {{mate}} 1-0'),
        ("a.pgn", f'[FEN "{BEFORE_IT}"]\n\n1... Kg8 2. Ra8# *'),
        ("a.pgn", f'[Event "{{;"][FEN "{BACK_RANK}"]\n\n1. Ra8# {{see [FEN "{IN_TWO}"]}} 1-0'),
    ],
)
def test_puzzles_need_no_game(name, text, chesslm, show, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    result = chesslm("puzzles", input=tmp_path / name, out=tmp_path / "out")
    (puzzle,) = show(tmp_path / "out")
    assert chess.Board(puzzle["fen"]).epd() == chess.Board(BACK_RANK).epd()
    assert (puzzle["solution"], puzzle["history"], puzzle["rating"]) == ("a1a8", None, None)
    assert result["without_history"] == 1 and not result["synthetic"]


def test_a_game_and_its_answer_and_a_users_own_columns(chesslm, show, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"input": "1. f3 e5 2. g4", "target": "Qh4#"}')
    (tmp_path / "b.csv").write_text("so far,key,answer\nf3 e5 g4,d8h4,yes")
    chesslm("puzzles", input=tmp_path / "a.jsonl", out=tmp_path / "a")
    chesslm(
        "puzzles", input=tmp_path / "b.csv", columns="{PGN:so_far,answer:key}", out=tmp_path / "b"
    )
    (puzzle,) = show(tmp_path / "a")
    assert (puzzle["history"], puzzle["solution"]) == ("f2f3 e7e5 g2g4", "d8h4")
    assert show(tmp_path / "b") == [puzzle]
    with pytest.raises(UserError, match="columns= has FENN"):
        chesslm("puzzles", input=tmp_path / "b.csv", columns="{FENN:key}", out=tmp_path / "c")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.epd", f"{IN_TWO} dm 2; bm Ra6; pv Ra6;"),
        ("a.pgn", f'[FEN "{IN_TWO} 0 1"]\n\n1. ♖a6\n\nbxa6 2. b7# *'),
        ("a.pgn", f'[FEN "{IN_TWO}"]\n[Result "1-0"]\nRa6 Bc7 1-0\n[FEN "{IN_TWO}"]\nRa6 bxa6 b7#'),
    ],
)
def test_a_solution_is_neither_cut_short_nor_given_to_the_loser(
    name, text, chesslm, show, tmp_path
):
    (tmp_path / name).write_bytes(text.encode())
    chesslm("puzzles", input=tmp_path / name, out=tmp_path / "out")
    (puzzle,) = show(tmp_path / "out")
    assert puzzle["solution"].startswith("a1a6") and len(puzzle["solution"].split()) == 3


def test_an_epds_mate_is_worked_out_and_a_doubtful_one_is_skipped(chesslm, show, tmp_path):
    lines = [f"{IN_TWO} dm 2; bm Ra6;", f"{IN_TWO} dm 1;", f"{IN_TWO} bm Ra6 Ra5;", "nonsense"]
    (tmp_path / "a.epd").write_text("\n".join([*lines, f"{IN_TWO} am Ra5;"]))
    result = chesslm("puzzles", input=tmp_path / "a.epd", out=tmp_path / "out")
    reasons = ("no_single_mate", "several_best_moves", "unreadable_epd", "no_solution")
    assert result["skipped"] == dict.fromkeys(reasons, 1)
    (puzzle,) = show(tmp_path / "out")
    board = chess.Board(puzzle["fen"])
    for move in puzzle["solution"].split():
        board.push_uci(move)
    assert board.is_checkmate() and board.ply() == 3 and "mateIn2" in puzzle["themes"]


def mates_within(board, moves):
    """By python-chess, and by brute force."""

    def loses(moves):
        if not (replies := list(board.legal_moves)):
            return board.is_check()
        return moves > 0 and all(
            after(reply, lambda: mates_within(board, moves)) for reply in replies
        )

    def after(move, test):
        board.push(move)
        found = test()
        board.pop()
        return found

    return any(after(move, lambda: loses(moves - 1)) for move in list(board.legal_moves))


def test_generated_puzzles_are_forced_mates_of_their_length(chesslm, digest, tmp_path):
    keys = {"generated": 40, "mate_shares": "[0.8,0.15,0.05]", "min_pieces": 4, "max_pieces": 5}
    result = chesslm("puzzles", **keys, workers=1, out=tmp_path / "a")
    chesslm("puzzles", **keys, workers=2, out=tmp_path / "b")
    assert result["synthetic"] and digest(tmp_path / "a") == digest(tmp_path / "b")
    puzzles = [puzzle for split in SPLITS for puzzle in load_puzzles(tmp_path / "a", split)]
    assert Counter(len(puzzle.solution) for puzzle in puzzles) == {1: 32, 3: 6, 5: 2}
    boards = [board_after(puzzle.history) for puzzle in puzzles]
    assert len(set(map(canonical, boards))) == 40
    assert {(len(x.piece_map()), x.turn) for x in boards} == {
        (n, t) for n in (4, 5) for t in (0, 1)
    }
    for puzzle, board in zip(puzzles, boards, strict=True):
        length = len(puzzle.solution) // 2 + 1
        assert board.is_valid() and (length == 1 or not mates_within(board, length - 1))
        board.push_uci(puzzle.solution_in_uci()[0])
        for reply in list(board.legal_moves):
            board.push(reply)
            assert mates_within(board, length - 1)
            board.pop()
        assert board_after(puzzle.history + b"".join(puzzle.solution)).is_checkmate()


@pytest.mark.parametrize("tag", ['[Event "the "big" one; final"] ', '[Event "a "b" {c"]\n'])
def test_a_quote_in_another_tag_does_not_hide_a_puzzles_fen(chesslm, tag, tmp_path):
    (tmp_path / "a.pgn").write_text(f'{tag}[FEN "{BACK_RANK}"]\n\n1. Ra8# {{mate}} 1-0\n')
    result = chesslm("puzzles", test=tmp_path / "a.pgn", out=tmp_path / "out")
    assert not result["skipped"] and len(load_puzzles(tmp_path / "out", "test")) == 1
