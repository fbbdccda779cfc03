"""Games as people publish them: tables, and lines of moves. python-chess wrote the games."""

import csv
import datetime
import gzip
import json
import textwrap
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from chesslm import commands
from chesslm.data import tables
from chesslm.domains.chess import chess_nodes
from chesslm.domains.chess.games import readers
from chesslm.domains.chess.games.sources import sources_at
from chesslm.domains.chess.rules.tokens import to_uci
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError
from tests.nodes import run_node


@pytest.fixture
def some(games):
    return games[:40]


def bare(game):
    return " ".join(word for word in game["san"].split() if "." not in word)


def batches_at(path, start=0, **keys):
    return [batch for source in sources_at(path, 1, **keys) for batch in source(start)]


def moves_in(batches):
    return [" ".join(to_uci(moves)) for batch in batches for moves in batch.moves()]


def info_in(batches):
    return [game for batch in batches for game in batch.info.tolist()]


def skipped_in(batches):
    return [each for batch in batches for each in batch.skipped.examples.items()]


def moves_of(games):
    return [game["moves"] for game in games]


TEXTS = {
    "UCI": lambda game: game["moves"] + "\n",
    "SAN": lambda game: bare(game) + "\n",
    "numbered": lambda game: game["san"] + "\n",
    "CRLF and blank lines": lambda game: bare(game) + "\r\n\r\n",
    "CR": lambda game: bare(game) + "\r",
    "semicolons": lambda game: ";" + game["san"].replace(". ", ".") + "\n",
    "semicolons in one line": lambda game: ";" + game["moves"],
    "wrapped, with results": lambda game: textwrap.fill(f"{game['moves']} *", 40) + "\n",
    "wrapped, with numbers": lambda game: textwrap.fill(game["san"], 40) + "\n",
    "wrapped, with blank lines": lambda game: textwrap.fill(game["moves"], 40) + "\n\n",
    "a move a line": lambda game: game["moves"].replace(" ", "\n") + "\n\n",
    "line comments": lambda game: f"; a game\n{game['san']} ; or so\n",
}


@pytest.mark.parametrize("block", [300, 1 << 16])
@pytest.mark.parametrize("layout", TEXTS)
def test_text_without_tags(some, tmp_path, monkeypatch, caplog, layout, block):
    monkeypatch.setattr(readers, "BLOCK_BYTES", block)
    (tmp_path / "in.txt").write_bytes("".join(map(TEXTS[layout], some)).encode("utf-8-sig"))
    batches = batches_at(tmp_path / "in.txt")
    assert moves_in(batches) == moves_of(some)
    assert not skipped_in(batches) and not caplog.text


def test_lines_that_could_be_one_game_are_several_with_a_warning(tmp_path, caplog):
    lines = ["c2c4 c7c5", "b1c3 g8f6", "g2g3 d7d5"]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    assert moves_in(batches_at(tmp_path / "in.txt")) == lines
    assert "each line is a game, but could also mean" in caplog.text


@pytest.mark.parametrize("bad", ["My games", "e4 e4", "e4 {open", "e4 (d4", "17. Nf3 Nf6"])
def test_a_bad_line_costs_only_itself(some, tmp_path, bad):
    lines = moves_of(some)
    (tmp_path / "in.txt").write_text("\n".join([*lines[:3], bad, *lines[3:]]))
    batches = batches_at(tmp_path / "in.txt")
    assert moves_in(batches) == lines
    assert [where for _, where in skipped_in(batches)] == [f"{tmp_path / 'in.txt'}:4"]


def test_a_wrapped_game_with_a_fault_does_not_leave_its_first_line(tmp_path):
    (tmp_path / "in.txt").write_text("e4 e5 Nf3 Nc6\nBb5 a6 Ba4 Qh1\nO-O *\n")
    assert moves_in(batches_at(tmp_path / "in.txt")) == []


def test_a_cut_line_is_not_a_game(tmp_path):
    (tmp_path / "in.txt").write_text("e4 e5\nd4 d5\ne4 c5 Nf3")
    batches = batches_at(tmp_path / "in.txt", partial=True)
    assert moves_in(batches) == ["e2e4 e7e5", "d2d4 d7d5"]
    assert [reason for reason, _ in skipped_in(batches)] == ["cut_short"]


def write_csv(path, rows, **dialect):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)


def write_json_lines(path, rows):
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))


def flat(game, **moves):
    ratings = {"white_rating": game["elo"], "Black Elo": float(game["elo"])}
    return {"id": game["id"], "date": game["date"], "time_control": game["clock"]} | ratings | moves


def as_the_api_does(game):
    day = datetime.datetime.strptime(f"{game['date']} 23 +0000", "%Y.%m.%d %H %z")
    initial, _, increment = game["clock"].partition("+")
    clock = {"clock": {"initial": int(initial), "increment": int(increment)}} if increment else {}
    player = {"user": {"id": "somebody"}, "rating": game["elo"]}
    return clock | {
        "id": game["id"],
        "variant": "standard",
        "speed": "blitz" if clock else "correspondence",
        "createdAt": int(day.timestamp()) * 1000,
        "players": {"white": player, "black": player},
        "opening": {"moves": "e4", "fen": "8/8 w"},
        "moves": bare(game),
    }


def as_pandas_flattens_it(game):
    row = as_the_api_does(game)
    clock = {key: row.get("clock", {}).get(key) for key in ("initial", "increment")}
    return (
        {key: row[key] for key in ("id", "speed", "moves")}
        | {f"clock.{key}": "" if value is None else float(value) for key, value in clock.items()}
        | {f"players.{side}.rating": game["elo"] for side in ("white", "black")}
        | {"createdAt": row["createdAt"] / 1000}
    )


TABLES = {
    "CSV": (write_csv, lambda game: flat(game, moves=bare(game))),
    "transcript": (write_csv, lambda game: flat(game, Transcript=f";{game['san']}")),
    "whole PGN": (write_csv, lambda game: {"n": 1, "pgn": game["pgn"]}),
    "a list in CSV": (write_csv, lambda game: flat(game, moves=bare(game).split())),
    "commas": (write_csv, lambda game: flat(game, moves=game["moves"].replace(" ", ","))),
    "TSV": (
        lambda path, rows: write_csv(path, rows, delimiter="\t"),
        lambda game: flat(game, uci=game["moves"], white_rating=f"{game['elo']:,}"),
    ),
    "a list in Parquet": (write_parquet, lambda game: flat(game, moves_uci=game["moves"].split())),
    "a list in JSON": (write_json_lines, lambda game: flat(game, moves=game["moves"].split())),
    "API": (write_json_lines, as_the_api_does),
    "API through pandas": (write_csv, as_pandas_flattens_it),
    "API in Parquet": (write_parquet, lambda game: {"clock": None} | as_the_api_does(game)),
}


@pytest.mark.parametrize("layout", TABLES)
def test_a_table_gives_what_its_pgn_gives(some, pgn, tmp_path, layout):
    write, row_of = TABLES[layout]
    write(tmp_path / "table", [row_of(game) for game in some])
    batches = batches_at(tmp_path / "table")
    assert moves_in(batches) == moves_of(some)
    assert info_in(batches) == info_in(batches_at(pgn))[: len(some)]


def test_a_bad_row_costs_only_itself(tmp_path):
    rows = [
        {"moves": "e4 {open"},
        {"moves": "d4 d5}", "url": 'a "quoted"\nline'},
        {"moves": "e4 e5", "variant": "kingOfTheHill"},
        {"moves": "e4 e5", "initialFen": "8/4p3/8/8/8/8/4P3/4K3 w - - 0 1"},
        {"moves": None},
        {"moves": ";1.c4 e5;1.f4"},
    ]
    write_json_lines(tmp_path / "in", rows)
    batches = batches_at(tmp_path / "in")
    assert moves_in(batches) == ["d2d4 d7d5", "c2c4 e7e5", "f2f4"]
    lines = {reason: where[-1] for reason, where in skipped_in(batches)}
    assert lines == {
        "unclosed_comment": "1",
        "variant": "3",
        "set_up_position": "4",
        "no_moves": "5",
    }


def test_column_settles_a_doubt(chesslm, show, tmp_path):
    (tmp_path / "in.csv").write_text("moves,pgn,line\n2,1. e4 c5,d4\n")
    keys = {"input": tmp_path / "in.csv", "out": tmp_path / "out"}
    with pytest.raises(UserError, match=r"2 columns named moves and pgn.*column="):
        chesslm("games", **keys)
    with pytest.raises(UserError, match=r"no column game\. Found 'moves, pgn, line'"):
        chesslm("games", **keys, column="game")
    chesslm("games", **keys, column="line")
    assert moves_of(show(tmp_path / "out")) == ["d2d4"]


@pytest.mark.parametrize("kind", ["lines", "csv", "parquet"])
def test_reading_resumes_after_any_batch(some, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(readers, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(tables, "BATCH_ROWS", 16)
    path = tmp_path / "in"
    if kind == "lines":
        path.write_text("\n".join(moves_of(some)))
    else:
        (write_csv if kind == "csv" else write_parquet)(path, [{"uci": x} for x in moves_of(some)])
    batches = batches_at(path)
    assert len(batches) > 2
    for done, batch in enumerate(batches, 1):
        assert moves_in(batches[:done] + batches_at(path, batch.resume_at)) == moves_of(some)


PAGE = b"<!DOCTYPE html>\n<style>\n* { margin: 0 }\nh3 { color: red }\n</style>\n<p>Gone</p>\n"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0a1b\nsize 12\n"


@pytest.mark.parametrize(
    ("name", "data", "shown"),
    [
        ("in.pgn", PAGE, "<!DOCTYPE html>"),
        ("in.pgn.zst", POINTER, "version https://git-lfs"),
        ("in.pgn.zst", zstandard.compress(PAGE), "<!DOCTYPE html>"),
        ("in.parquet", POINTER, "version https://git-lfs"),
        ("in.pgn", b'{"error": "Not found"}', "Found 'error'"),
        ("in.pgn", b"; only a remark", "only a remark"),
        ("in.pgn", b'[Event "x"]\n\n1. e4 e5 2. Sf3 Sc6 *', "'Sf3 Sc6"),
        ("in.pgn", b"\x1b[2Jcleared", r"'\\x1b|'\[2J"),
        ("in.csv", b"white,black\nme,you\n", "Found 'white, black'"),
        ("in.jsonl", b'{"moves": "e4"}\n{"moves": "d', r'in.jsonl:2 .*{"moves": "d'),
        ("in.csv", "moves\ne4\n".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_shows_what_was_found(chesslm, tmp_path, name, data, shown):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=shown):
        chesslm("games", input=tmp_path / name, out=tmp_path / "out")


def test_unique_ids_say_when_they_go_by_moves(chesslm, tmp_path, caplog):
    sites = ["lichess.org/game/abcd0001", "lichess.org/abcd0001", "lichess.org/game/abcd0002", "?"]
    (tmp_path / "in.pgn").write_text("".join(f'[Site "https://{x}"]\n\n1. e4 *\n\n' for x in sites))
    result = chesslm("games", input=tmp_path / "in.pgn", unique="id", out=tmp_path / "out")
    assert (result["games"], result["skipped"]) == (3, {"duplicate": 1})
    assert "moves of 1 games that have no Lichess id" in caplog.text


@pytest.mark.parametrize(("suffix", "pattern"), [("pgn", ""), ("pgn", "*"), ("txt", "")])
def test_a_study_passes_over_notes_beside_its_dumps(
    chesslm, tmp_path, monkeypatch, caplog, suffix, pattern
):
    dumps, out = tmp_path / "dumps", tmp_path / "out"
    dumps.mkdir()
    (dumps / f"a.{suffix}").write_text("1. e4 e5 *")
    (dumps / f"z.{suffix}").write_text("1. d4 d5 *")
    (dumps / "README.md").write_text("# Games\n\nTwo of them.\n")
    (dumps / "sha256sums.txt").write_text(f"{'e4' * 32}  a.pgn\n")
    monkeypatch.setattr(chess_nodes, "PARALLEL_BYTES", 1)
    graph = Graph(commands.parse("study", [f"games={dumps / pattern}", f"out={out}"]))
    assert "README.md, sha256sums.txt" in caplog.text
    for name in (*graph.nodes["games/all"].after, "games/all"):
        run_node(graph.nodes[name])
    assert len(graph.nodes["games/all"].after) == 2
    for path in (out / "games/all", dumps / pattern):  # as a large folder is read, and a small one
        assert sorted(moves_in(batches_at(path))) == ["d2d4 d7d5", "e2e4 e7e5"]


def test_tables_in_a_folder_or_zip_are_read_unless_it_holds_pgn(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("moves\ne4\n")
    (tmp_path / "b.jsonl").write_text('{"moves": "d4"}\n')
    assert moves_in(batches_at(tmp_path)) == ["e2e4", "d2d4"]
    (tmp_path / "c.pgn").write_text("1. c4 *")
    assert moves_in(batches_at(tmp_path)) == ["c2c4"] and "a.csv, b.jsonl" in caplog.text
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.write(tmp_path / "a.csv", "a.csv")
    assert moves_in(batches_at(tmp_path / "d.zip")) == ["e2e4"]


AFTER_E4 = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPPPPPP/RNBQKBNR b KQkq - 0 1"


@pytest.mark.parametrize(
    ("name", "text", "keys", "skipped"),
    [
        ("a.csv", "Variant,Moves\nStandard,e4\nFrom Position,d4", {}, {"set_up_position": 1}),
        ("a.jsonl", json.dumps({"pgn": '[Event "x"]\n\n1. e4 *', "fen": AFTER_E4}), {}, {}),
        ("a.csv", f"moves,initial_setup,fen\ne4,,{AFTER_E4}", {}, {}),
        ("a.csv", "increment_code,moves\n5+3,e4\n1+0,d4", {"speeds": "blitz"}, {"speed": 1}),
        ("a.csv", "time_class,moves\nblitz,e4\nNA,d4", {"speeds": "blitz"}, {"unknown_clock": 1}),
        ("a.csv", 'transcript\n"[White Rank ""GM""]\n\n1. e4"', {}, {}),
        ("a.json", json.dumps([{"moves": "e4"}], indent=1), {}, {}),
        ("a.jsonl", json.dumps({"game": {"moves": "e4"}, "user": {"id": "x"}}), {}, {}),
        (
            "a.csv",
            "w,b,line\n1500,1500,e4\n900,900,d4",
            {"columns": "{WhiteElo:w,BlackElo:b,moves:line}", "min_elo": 1000},
            {"elo": 1},
        ),
    ],
)
def test_tables_as_sites_and_people_write_them(chesslm, show, tmp_path, name, text, keys, skipped):
    (tmp_path / name).write_text(text)
    result = chesslm("games", input=tmp_path / name, **keys, out=tmp_path / "out")
    assert [game["moves"] for game in show(tmp_path / "out")] == ["e2e4"]
    assert result["skipped"] == skipped


def test_a_date_that_cannot_be_read_is_shown_with_the_form_it_needs(chesslm, tmp_path):
    (tmp_path / "a.csv").write_text("Date,Moves\n31/12/2022,e4")
    with pytest.raises(UserError, match=r"a.csv:2.*31/12/2022.*as in 2022-12-31"):
        chesslm("games", input=tmp_path / "a.csv", min_date="2022-01-01", out=tmp_path / "out")
