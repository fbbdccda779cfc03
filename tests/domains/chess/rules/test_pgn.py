"""PGN as tools write it. python-chess gives the expected moves, from the clean spelling."""

import os
import subprocess
import sys
from pathlib import Path

import chess
import numpy as np
import pytest

from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.pgn import FAULTS, read_pgn
from chesslm.domains.chess.rules.tokens import to_uci

TAGS = '[Event "x"]\n[Site "y"]\n'
MOVES = "1. e4 d5 2. e5 f5 3. exf6 Nc6 4. fxg7 Be6 5. gxh8=Q Qd7 6. Nf3 O-O-O 7. Bb5 Bf5 8. O-O"
GAME = f"{TAGS}\n{MOVES} 1-0\n\n"


def expected_moves():
    board = chess.Board()
    return [board.push_san(word).uci() for word in MOVES.split() if "." not in word]


def read(text):
    """Each game's moves, or its fault."""
    data = text if isinstance(text, bytes) else text.encode()
    tokens, records, _ = read_pgn(as_array(data), True)
    games = np.split(tokens, records[:, tags.LENGTH].cumsum())
    faults = [FAULTS[fault] for fault in records[:, tags.FAULT]]
    return [fault or to_uci(game.tobytes()) for fault, game in zip(faults, games, strict=False)]


HARMLESS = {
    "an unclosed tag": ('"y"]', '"y'),
    "a wrapped tag": ('"x"]', '"wrapped\nvalue"]'),
    "a space in a tag's name": ("[Site", "[White Rank"),
    "blank lines between tags": ("]\n[", "]\n\n["),
    "no blank lines": ("\n\n", "\n"),
    "many blank lines": ("\n", "\n\n\n"),
    "blank line in the moves": (" 4.", "\n\n4."),
    "one line": ("\n", " "),
    "no tags": (TAGS, ""),
    "no result": (" 1-0", ""),
    "no tags or result": (GAME, f"{MOVES}\n\n"),
    "two results": ("1-0", "1-0 1-0"),
    "draw": ("1-0", "½-½"),
    "CRLF": ("\n", "\r\n"),
    "CR": ("\n", "\r"),
    "byte-order marks": ("[Event", "\ufeff[Event"),
    "no-break spaces": (". ", ".\xa0"),
    "tight numbers": (". ", "."),
    "bare numbers": (". ", " "),
    "black's numbers": (" d5", "\n1... d5"),
    "spaced dots": (" d5", "\n1. ... d5"),
    "black's number with one dot": (" d5", "\n1. d5"),
    "tag over three lines": ('[Site "y"]', '[Site\n"y"\n]'),
    "ellipsis": (" d5", "\n1…d5"),
    "comment": (" d5", ' {a4 ; ( " 1-0 * [%clk 1] { % } d5'),
    "comment with a game": (" d5", ' {see\n\n[Event "z"]\n\n1. d4 d5 0-1\n\n} d5'),
    "comment after the result": ("1-0", "1-0 {resigns}"),
    "comment before the tags": ("[Event", "{from a book}\n; line\n[Event"),
    "line comment": (" d5", ' ; { ( [Event "z"] 1-0\nd5'),
    "escape line": (" d5", "\n% { ( e5 1-0\nd5"),
    "variations": (" d5", " d5 (1... c5 {)} (1... -- 2. Zz9 1-0) *)(\n1. d4)"),
    "deep variations": (" d5", " d5 " + "(e5 " * 5000 + ")" * 5000),
    "glyphs": (" d5", "!? $14 +/- ± ∞ = !! d5$1"),
    "moves in a tag": ('"y"', '"1. d4 d5 { ( ; 1-0"'),
    "quotes in a tag": ('"y"', '"the "big" \\"one\\"] [x]"'),
    "backslash ending a tag": ('"y"', '"C:\\"'),
    "spaces in a tag": ('[Site "y"]', ' [ Site  "y" ] '),
    "standard variant": ('[Site "y"]', '[Variant "standard"]'),
    "initial position": ('[Site "y"]', f'[SetUp "1"]\n[FEN "{chess.STARTING_FEN}"]'),
    "zeros": ("O", "0"),
    "small o": ("O", "o"),
    "promotion without =": ("=Q", "Q"),
    "e.p.": ("exf6", "exf6 e.p."),
    "joined e.p.": ("exf6", "exf6e.p.+"),
    "ep": ("exf6", "exf6ep"),
    "wrong marks": ("Nc6", "Nxc6#"),
    "no capture mark": ("fxg7", "fg7"),
    "needless file": ("Nc6", "Nbc6"),
    "needless rank": ("Nc6", "N8c6"),
    "long algebraic": ("Nc6 4. fxg7", "Nb8-c6 4. f6xg7"),
    "UCI": ("gxh8=Q Qd7 6. Nf3 O-O-O", "g7h8q d8d7 g1f3 e8c8"),
    "figurines": ("Nc6 4. fxg7 Be6 5. gxh8=Q Qd7 6. Nf3", "♞c6 ♙fxg7 ♝c8-e6 gxh8=♕ ♛d7 ♘f3"),
    "figurine without =": ("=Q", "♛+"),
    "figurine in text style": ("d5", "♟\ufe0ed5"),
    "king takes rook": ("O-O-O", "e8a8"),
}
FAULTY = [
    ("illegal_move", "Nc6", "Nc5"),
    ("illegal_move", "=Q", ""),
    ("illegal_move", "Qd7", "Nd8d7"),
    ("illegal_move", "8. O-O", "8. Kg1"),
    ("ambiguous_move", MOVES, "1. Nf3 a6 2. d3 a5 3. Nd2"),
    ("null_move", "Nc6", "--"),
    ("null_move", "Nc6", "Z0"),
    ("null_move", "Nc6", "0000"),
    ("unreadable_move", "Nf3", "♘ f3"),
    ("unreadable_move", "Nf3", "☃f3"),
    ("illegal_move", "Nf3", "♗f3"),
    ("illegal_move", "=Q", "=♔"),
    ("unreadable_move", "Nf3", "Sf3"),
    ("unreadable_move", "Nf3", "Nf3 oops }"),
    ("unreadable_move", " 4.", "\n[Diagram]\n4."),
    ("variant", '[Site "y"]', '[FEN "8/8 w"]\n[Variant "Atomic"]'),
    ("illegal_move", '[Site "y"]', f'[FEN "{chess.STARTING_FEN.replace("KQkq", "Kk")}"]'),
    ("set_up_position", '[Site "y"]', '[FEN "8/8/8/8/8/8/8/8 w - - 0 1"]'),
    ("broken_tag", '[Site "y"]', '[FEN "8/8'),
    ("broken_tag", '[Site "y"]', "[Variant Atomic]"),
    ("broken_tag", '[Site "y"]', '[Round 1] [Variant "Atomic"]'),
    ("broken_tag", '[Site "y"]', "[Round 1] 1. d4 d5"),
    ("broken_tag", '[Site "y"]', '[Round "1] 1. d4 d5'),
    ("set_up_position", '[Site "y"]', '[Variant "From Position"]'),
    ("variant", '[Site "y"]', '[Variant "Atomic"]\n[Site\n"y"]\n[Result "*"]'),
    ("no_moves", MOVES, ""),
    ("no_moves", f"{MOVES} 1-0", ""),
    ("too_long", MOVES, "Nf3 Nf6 Ng1 Ng8 " * 5001),
    ("unclosed_comment", " 4.", " {oops 4."),
    ("unbalanced_variation", " 4.", " (4."),
    ("unbalanced_variation", " 4.", " ) 4."),
]


@pytest.mark.parametrize("name", HARMLESS)
def test_spelling_does_not_matter(name):
    old, new = HARMLESS[name]
    assert old in GAME
    assert read(GAME.replace(old, new) * 2) == [expected_moves()] * 2


def test_names_need_not_be_utf8():
    assert read(GAME.replace('"x"', '"Réti ÿ"').encode("latin-1")) == [expected_moves()]


@pytest.mark.parametrize(("fault", "old", "new"), FAULTY, ids=lambda text: text[:20])
@pytest.mark.parametrize("neighbour", [GAME, GAME.replace("d5", "d5 {good}")], ids=["", "comments"])
def test_a_faulty_game_is_skipped_whole_and_alone(fault, old, new, neighbour):
    games = read(neighbour + GAME.replace(old, new) + neighbour)
    assert games == [expected_moves(), fault, expected_moves()]


def test_the_tail_of_a_game_is_not_a_game():
    assert read("23. Nf3 Nf6 1-0\n\n" + GAME) == ["unreadable_move", expected_moves()]


def test_tag_values():
    header = (
        '[Site "https://lichess.org/abcdEFGH/black"][UTCDate "2022.03.04"][Date "2021.??.??"]\n'
        '[WhiteElo "1500"][BlackElo "?"][TimeControl "180+2"]\n'
    )
    (record,) = read_pgn(as_array(f"{header}1. e4 *".encode()), True)[1]
    assert record[tags.GAME_ID].tobytes() == b"abcdEFGH"
    assert record[tags.WHITE_ELO :].tolist() == [1500, 0, 20220304, 260]


@pytest.mark.parametrize("event", [r"a\\", r"a\"] [b", r"a\\\"] [b"])
def test_an_escape_hides_no_later_tag_and_a_sandclock_is_a_clock(event):
    text = f'[Event "{event}"] [WhiteElo "2000"] [TimeControl "*180"]\n1. e4 *'
    (record,) = read_pgn(as_array(text.encode()), True)[1]
    assert record[[tags.FAULT, tags.WHITE_ELO, tags.SECONDS]].tolist() == [0, 2000, 180]


@pytest.mark.parametrize("path", ["", "game/", "game/export/", "embed/game/"])
def test_the_id_in_each_form_of_address(path):
    text = f'[Site "https://lichess.org/{path}gameEFGH"]\n1. e4 *'
    assert read_pgn(as_array(text.encode()), True)[1][0, tags.GAME_ID].tobytes() == b"gameEFGH"


def test_fuzzing_with_bounds_checks():
    command = [sys.executable, Path(__file__).with_name("fuzz_pgn.py"), "10000"]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 20
