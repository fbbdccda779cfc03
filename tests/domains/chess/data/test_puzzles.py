import csv
import gzip
import json
import shutil
from collections import Counter

import chess
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chesslm.domains.chess.puzzles.puzzle import load_puzzles
from chesslm.utils.errors import UserError

STOCKFISH = shutil.which("stockfish") or shutil.which("/usr/games/stockfish")


def write(path, rows, columns=None, header=True, above="", **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(above)
        writer = csv.DictWriter(file, columns or rows[0], extrasaction="ignore", **dialect)
        if header:
            writer.writeheader()
        writer.writerows(rows)
    return path


def board_after(moves):
    board = chess.Board()
    for move in moves.split():
        board.push_uci(move)
    return board


def places(moves):
    board = chess.Board()
    return {(board.push_uci(move) and board.board_fen(), board.turn) for move in moves.split()}


def row_for(name, history, line, game=""):
    fen = board_after(history).fen()
    return {"PuzzleId": name, "FEN": fen, "Moves": line, "PGN": history, "GameUrl": game}


def with_history(rows, cut):
    """The PGN column ends `cut` plies after the FEN's position."""
    games = [(row, row["PGN"].split("\n\n")[1].split()[:-1]) for row in rows]
    plies = [(row, [word for word in words if "." not in word]) for row, words in games]
    return [row | {"PGN": " ".join(words[: len(words) - 4 + cut])} for row, words in plies]


def json_lines(path, rows):
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n\n" for row in rows).encode()))


def hugging_face(path, rows):
    rows = [
        {key: row[key] for key in ("PuzzleId", "FEN", "Moves", "Rating")}
        | {"Themes": row["Themes"].split(), "GameId": row["GameUrl"][20:], "movetext": row["PGN"]}
        | {"moves": "a column of the game's, not the puzzle's"}
        for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def as_the_paper_does(path, rows):
    """A file for each rating bin. The prompt goes through the set-up move."""
    path.mkdir()
    rows = [
        {"prompt": f"{row['PGN']} <T>", "reward_model": {"ground_truth": "[]"}, "difficulty": 0}
        | {
            "extra_info": {
                key: row[key] for key in ("FEN", "Moves", "PuzzleId", "Rating", "Themes")
            }
        }
        for row in with_history(rows, 1)
    ]
    for n in range(5):
        pq.write_table(pa.Table.from_pylist(rows[n::5]), path / f"test_B{n + 1}_multi_turn.parquet")


LAYOUTS = {
    "official": write,
    "before the set-up move": lambda path, rows: write(path, with_history(rows, 0)),
    "after the set-up move": lambda path, rows: write(path, with_history(rows, 1)),
    "no header": lambda path, rows: write(path, rows, header=False),
    "tabs": lambda path, rows: write(path, rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "spreadsheet": lambda path, rows: write(
        path,
        [
            {},
            *(
                {key.upper(): row[key] for key in row} | {"RATING": f"{row['Rating']:,}"}
                for row in rows
            ),
            {},
        ],
        ["NOTES", *(key.upper() for key in reversed(rows[0]))],
        above="sep=;\r\nMy puzzles, 2024;;\r\n\r\n",
        delimiter=";",
    ),
    "json lines": json_lines,
    "hugging face": hugging_face,
    "the paper's": as_the_paper_does,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(chesslm, show, games, puzzles, tmp_path, layout):
    LAYOUTS[layout](tmp_path / "table", puzzles)
    assert chesslm("puzzles", input=tmp_path / "table", out=tmp_path / "out")["skipped"] == {}
    found, moves = show(tmp_path / "out"), {game["id"]: game["moves"].split() for game in games}
    assert {p["id"]: (p["history"], p["solution"], p["rating"], p["themes"]) for p in found} == {
        row["PuzzleId"]: (
            " ".join(game[:-3]),
            " ".join(game[-3:]),
            row["Rating"],
            row["Themes"].split(),
        )
        for row in puzzles
        for game in [moves[row["GameUrl"][20:28]]]
    }


def test_a_newer_address_joins_an_older_one_whatever_the_prompt(chesslm, puzzles, tmp_path):
    (tmp_path / "in.pgn").write_text(puzzles[0]["PGN"].replace(".org/", ".org/game/"))
    row = puzzles[0] | {"prompt": "Find the best move."}
    table = write(tmp_path / "in.csv", [row], [key for key in row if key != "PGN"])
    result = chesslm("puzzles", test=table, history=tmp_path / "in.pgn", out=tmp_path / "out")
    assert result["test"] == 1


def test_joining_gives_what_a_pgn_column_gives(chesslm, digest, pgn, puzzles, tmp_path):
    chesslm("puzzles", input=write(tmp_path / "full.csv", puzzles), out=tmp_path / "full")
    lost = puzzles[0] | {"GameUrl": "https://lichess.org/notThere#3"}
    bare = write(tmp_path / "bare.csv", [*puzzles, lost], list(puzzles[0])[:-1])
    assert chesslm("puzzles", input=bare, out=tmp_path / "bare")["without_history"] == len(puzzles)
    (tmp_path / "other.pgn").write_text("1. e4 *")
    with pytest.raises(UserError, match="leave history= out"):
        chesslm("puzzles", input=bare, history=tmp_path / "other.pgn", out=tmp_path / "raw")
    chesslm("games", input=pgn, out=tmp_path / "games")
    for name, history in [("raw", pgn), ("folder", tmp_path / "games")]:
        result = chesslm("puzzles", input=bare, history=history, out=tmp_path / name)
        assert result["skipped"] == {"duplicate_position": 1}
        assert digest(tmp_path / name) == digest(tmp_path / "full")


@pytest.mark.parametrize("header", [True, False])
def test_deepminds_layout(chesslm, puzzles, tmp_path, header):
    columns = ["PuzzleId", "Rating", "PGN", "Solution", "FEN", "Moves"]
    table = write(tmp_path / "table.csv", with_history(puzzles, 0), columns, header)
    assert chesslm("puzzles", test=table, out=tmp_path / "out")["test"] == len(puzzles)


def test_bad_rows_are_counted_by_reason(chesslm, tmp_path):
    good = row_for("good", "f2f3 e7e5", "g2g4 d8h4") | {"Themes": "mate"}
    changes = {
        "unreadable_fen": {"FEN": "8/8 w"},
        "history_misses_position": {"FEN": good["FEN"].replace(" w ", " b ")},
        "history_illegal_move": {"PGN": "1. f3 e4"},
        "illegal_solution": {"Moves": "g2g4 d8h5"},
        "solution_ends_on_reply": {"Moves": "g2g4 d8e7 a2a3"},
        "mate_not_reached": {"Moves": "g2g3 d8h4"},
        "duplicate_position": {"PuzzleId": "again"},
    }
    table = write(tmp_path / "table.csv", [good, *(good | change for change in changes.values())])
    result = chesslm("puzzles", input=table, out=tmp_path / "out")
    assert result["skipped"] == dict.fromkeys(changes, 1)
    assert result["skipped_examples"]["illegal_solution"] == f"{table}:6"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "cut short"),
        (lambda text: text[: text.rindex(",https")], "8 cells, under 11 columns"),
        (lambda text: text.replace("Moves", "Line"), "no column Moves"),
        (lambda text: text.replace("NbPlays", "Rating"), "2 columns named Rating"),
        (lambda text: text.replace(",735,", ",high,"), "Rating is 'high'"),
        (lambda text: text.splitlines()[0], "input is empty"),
    ],
)
def test_a_damaged_table_is_refused(chesslm, puzzles, tmp_path, damage, message):
    table = write(tmp_path / "table.csv", puzzles[:4])
    table.write_text(damage(table.read_text()))
    with pytest.raises(UserError, match=message):
        chesslm("puzzles", input=table, out=tmp_path / "out")


def test_a_repeated_position_is_taken_at_the_fens_move(chesslm, show, tmp_path):
    shuffle = "g1f3 g8f6 f3g1 f6g8 "
    row = row_for("a", f"e2e4 e7e5 {shuffle}", "d2d4 e5d4") | {"PGN": f"e2e4 e7e5 {shuffle * 3}"}
    chesslm("puzzles", input=write(tmp_path / "table.csv", [row]), out=tmp_path / "out")
    assert show(tmp_path / "out")[0]["history"] == f"e2e4 e7e5 {shuffle}d2d4"


def test_nothing_leaks_from_the_test_table(chesslm, show, tmp_path):
    url = "https://lichess.org/sameGame#4"
    test = [row_for("test", "e2e4 e7e5 g1f3", "b8c6 f1b5", url)]
    train = [
        row_for("transposed", "g1f3 b8c6 e2e4", "e7e5 d2d4"),
        row_for("history", "g1f3 b8c6 e2e4 e7e5 a2a3", "a7a6 b2b3"),
        row_for("solution", "g1f3", "b8c6 e2e4 e7e5 h2h3"),
        row_for("earlier in the game", "e2e4", "e7e5 d2d4"),
        row_for("same game", "a2a4 a7a5", "b2b3 b7b6", url),
        row_for("clean", "d2d4 d7d5", "c2c4 d5c4"),
    ]
    tables = {"input": write(tmp_path / "a.csv", train), "test": write(tmp_path / "b.csv", test)}
    result = chesslm("puzzles", **tables, val_share=0, test_share=0, out=tmp_path / "out")
    assert [(p["id"], p["split"]) for p in show(tmp_path / "out")] == [
        ("clean", "train"),
        ("test", "test"),
    ]
    assert result["sources"]["test_table"] == {"train": 0, "val": 0, "test": 1}


def test_filter_rating_mix_and_theme_balance(chesslm, show, puzzles, tmp_path):
    table = write(tmp_path / "table.csv", puzzles)

    def chosen(name, **keys):
        chesslm("puzzles", input=table, **keys, out=tmp_path / name)
        return show(tmp_path / name)

    assert {p["id"] for p in chosen("study", filter="study")} == {
        row["PuzzleId"]
        for row in puzzles
        if row["Rating"] > 800 and row["RatingDeviation"] <= 100
        if row["Popularity"] >= 0 and row["NbPlays"] >= 50
    }
    mixed = chosen("mix", keep=40, rating_shares="[0.5,0.25,0,0,0.25]")
    assert Counter(min((p["rating"] - 801) // 400, 4) for p in mixed) == {0: 20, 1: 10, 4: 10}
    assert sum("rare" in p["themes"] for p in chosen("even", keep=40, balance_themes=True)) == 20
    assert chosen("one", keep=40, seed=1) != chosen("two", keep=40, seed=2)


def mates(board, move, length):
    """Whether `move` forces mate within `length` moves: the slow, obvious search."""
    board.push(move)
    try:
        if length == 1 or board.is_checkmate():
            return board.is_checkmate()
        replies = list(board.legal_moves)
        return bool(replies) and all(loses(board, reply, length - 1) for reply in replies)
    finally:
        board.pop()


def loses(board, reply, length):
    board.push(reply)
    lost = any(mates(board, move, length) for move in list(board.legal_moves))
    board.pop()
    return lost


@pytest.fixture(scope="module")
def played(chesslm, tmp_path_factory):
    out = tmp_path_factory.mktemp("played")
    chesslm("games", source="selfplay", games=600, mine_share=0.5, out=out)
    return out


def test_no_piece_and_square_solves_more_than_its_share(chesslm, show, played, tmp_path):
    def commonest(name, **keys):
        chesslm(
            "puzzles", mine=played, mate_shares="[1]", balanced_share=0, **keys, out=tmp_path / name
        )
        return commonest_of(show(tmp_path / name))

    def commonest_of(found):
        """How many puzzles one answer solves, of how many."""
        solved = Counter()
        for board in (board_after(puzzle["history"]) for puzzle in found):
            right = [move for move in list(board.legal_moves) if mates(board, move, 1)]
            solved.update(
                {(board.piece_at(m.from_square), m.to_square, m.promotion) for m in right}
            )
        return max(solved.values()), len(found)

    most, puzzles = commonest("balanced", max_answer_share=0.015)
    assert (
        most <= 0.015 * puzzles + 1 < commonest("natural", max_answer_share="null")[0]
        and puzzles > 100
    )

    chesslm("puzzles", like=tmp_path / "balanced", balanced_share=0.5, out=tmp_path / "both")
    both = show(tmp_path / "both")
    by_source = {
        source: [puzzle for puzzle in both if puzzle["source"] == source]
        for source in ("balanced", "mined")
    }
    most, puzzles = commonest_of(by_source["balanced"])
    assert most <= 0.015 * puzzles + 1 < commonest_of(by_source["mined"])[0] and puzzles > 40


def test_mined_mates_are_shortest_and_unique(chesslm, show, played, tmp_path):
    chesslm("puzzles", mine=played, mined=50, mate_shares="[0.5,0.44,0.06]", out=tmp_path)
    found = show(tmp_path)
    assert Counter(p["themes"][1] for p in found) == {"mateIn1": 25, "mateIn2": 22, "mateIn3": 3}
    for puzzle in found:
        board, line = board_after(puzzle["history"]), puzzle["solution"].split()
        assert puzzle["themes"] == ["mate", f"mateIn{len(line) // 2 + 1}"]
        for ply, move in enumerate(line):
            left, legal = (len(line) - ply + 1) // 2, list(board.legal_moves)
            if ply % 2 == 0 and left > 1:
                assert [m.uci() for m in legal if mates(board, m, left)] == [move]
                assert not mates(board, chess.Move.from_uci(move), left - 1)
            board.push_uci(move)
        assert board.is_checkmate()


def test_mined_splits_are_apart_and_repeatable(chesslm, show, digest, played, tmp_path):
    keys = {"mine": played, "mined": 220, "mate_shares": "[0.7,0.3]", "max_history_tokens": 250}
    keys |= {"val_share": 0.25, "test_share": 0.25}
    assert chesslm("puzzles", **keys, workers=1, out=tmp_path / "a")["synthetic"]
    chesslm("puzzles", **keys, workers=3, out=tmp_path / "b")
    assert digest(tmp_path / "a") == digest(tmp_path / "b")
    assert max(len(p.history) for p in load_puzzles(tmp_path / "a", "train")) <= 250
    found, mine = show(tmp_path / "a"), [game["moves"] for game in show(played, split="mine")]
    owners = {}
    for puzzle in found:
        game = next(moves for moves in mine if moves.startswith(puzzle["history"]))
        assert owners.setdefault(game, puzzle["split"]) == puzzle["split"]
    assert len(owners) < len(found) and len(set(owners.values())) == 3


def test_exclude_drops_just_the_games_that_reach_a_held_out_position(
    chesslm, show, digest, games, pgn, puzzles, tmp_path
):
    rows = [*puzzles[::5], *(row_for(move, "e2e3", f"{move} a2a3") for move in ("a7a6", "b8c6"))]
    held, table = tmp_path / "held", write(tmp_path / "table.csv", rows)
    chesslm("puzzles", input=table, val_share=0.3, test_share=0.3, out=held)
    boards = [board_after(p["history"]) for p in show(held) if p["split"] != "train"]
    positions = {(board.board_fen(), board.turn) for board in boards}
    clean = [game["moves"] for game in games if not places(game["moves"]) & positions]
    result = chesslm("games", input=pgn, exclude=held, out=tmp_path / "clean")
    assert [game["moves"] for game in show(tmp_path / "clean")] == clean
    assert result["skipped"] == {"reaches_puzzle": len(games) - len(clean)}
    assert chesslm("games", input=tmp_path / "clean", out=tmp_path / "a")["excluded"] == [
        digest(held)
    ]
    assert (
        chesslm("games", input=f"[{tmp_path / 'clean'},{pgn}]", out=tmp_path / "b")["excluded"]
        == []
    )


@pytest.mark.skipif(not STOCKFISH, reason="needs Stockfish")
def test_an_engine_finds_a_fork_but_no_recapture(chesslm, show, tmp_path):
    (tmp_path / "in.pgn").write_text(
        "1. e4 e5 2. d3 d6 3. Nf3 Nf6 4. Nxe5 dxe5 *\n1. e4 c6 2. Nf3 e6 3. d3 h6 4. Ne5 Qa5+ *\n"
        "1. e4 e5 2. d4 d5 3. dxe5 dxe4 4. Qxd8+ Kxd8 *\n1. e4 c6 2. d3 e6 3. Bg5 Qxg5 *"
    )
    chesslm("games", input=tmp_path / "in.pgn", val_share=0, mine_share=1, out=tmp_path / "games")
    keys = {"mine": tmp_path / "games", "tactic_share": 1, "workers": 2, "out": tmp_path / "out"}
    with pytest.raises(UserError, match="not found"):
        chesslm("puzzles", engine="no-such-engine", **keys)
    chesslm("puzzles", engine=STOCKFISH, **keys)
    solutions = {
        puzzle["solution"].split()[0]: puzzle["solution"] for puzzle in show(tmp_path / "out")
    }
    assert solutions["d8g5"] == "d8g5" and solutions["d8a5"].endswith("a5e5")
    assert "e8d8" not in solutions
