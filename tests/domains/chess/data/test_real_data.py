"""Real files. Each large one is compared with python-chess up to CHESSLM_TEST_GAMES games."""

import csv
import io
import itertools
import os
import re

import chess.pgn
import pytest
import zstandard

from chesslm.domains.chess.games.readers import parse
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.tokens import to_uci
from chesslm.utils.errors import UserError

GAMES = int(os.environ.get("CHESSLM_TEST_GAMES", "300"))


class MainLine(chess.pgn.BaseVisitor):
    """A game's moves, or None where chesslm is meant to skip it."""

    def begin_game(self):
        self.moves, self.is_usable = [], True

    def visit_board(self, board):
        if not board.move_stack:
            self.is_usable &= type(board) is chess.Board and not board.chess960

    def begin_variation(self):
        return chess.pgn.SKIP

    def visit_move(self, board, move):
        self.is_usable &= bool(move)
        self.moves.append(move.uci())

    def handle_error(self, error):
        self.is_usable = False

    def result(self):
        return self.moves if self.is_usable else []


def text_of(path):
    with (zstandard.open if path.suffix == ".zst" else open)(path, "rb") as file:
        return file.read()


def test_games_agree_with_python_chess(real_data):
    for path in [*real_data.glob("games/*.zst"), *real_data.glob("pgn-samples/*.pgn")]:
        text = b"".join(re.split(rb"(?<=\n)(?=\[Event )", text_of(path))[:GAMES])
        file = io.StringIO(text.decode("utf-8-sig", "replace"))
        theirs = list(iter(lambda: chess.pgn.read_game(file, Visitor=MainLine), None))  # noqa: B023
        batch, _ = parse(as_array(text), True, str)
        assert [to_uci(moves) for moves in batch.moves()] == list(filter(None, theirs)), path
        assert batch.skipped.counts.total() == theirs.count([]), path


@pytest.mark.parametrize("name", ["lichess-puzzles-with-pgn", "study-test-puzzles"])
def test_tables_agree_with_python_chess(chesslm, show, real_data, tmp_path, name):
    path = real_data / "puzzles" / f"{name}.csv.zst"
    rows = {row["PuzzleId"]: row for row in csv.DictReader(io.StringIO(text_of(path).decode()))}
    assert chesslm("puzzles", test=path, out=tmp_path)["test"] == len(rows)
    for puzzle in itertools.islice(show(tmp_path), GAMES):
        *before, set_up = puzzle["history"].split()
        board = chess.Board()
        for move in before:
            board.push_uci(move)
        assert board.epd() == chess.Board(rows[puzzle["id"]]["FEN"]).epd()
        assert f"{set_up} {puzzle['solution']}" == rows[puzzle["id"]]["Moves"]


def test_the_join_and_its_contamination(chesslm, real_data, tmp_path):
    games, puzzles, clean = tmp_path / "games", tmp_path / "puzzles", tmp_path / "clean"
    chesslm("games", input=real_data / "games", out=games)
    table = real_data / "puzzles" / "lichess-puzzles.csv.zst"
    result = chesslm("puzzles", input=table, history=games, out=puzzles)
    kept = sum(result["sources"]["lichess"].values())
    assert kept + sum(result["skipped"].values()) == 20_000 and kept > 19_950
    assert 1250 < kept - result["without_history"] <= 1258
    with pytest.raises(UserError, match="1 of the checks"):
        chesslm("verify", input=games, puzzles=puzzles)
    chesslm("games", input=games, exclude=puzzles, out=clean)
    chesslm("verify", input=clean)
