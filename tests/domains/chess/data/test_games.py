import bz2
import functools
import gzip
import io
import lzma
import os
import sys
import zipfile
from collections import Counter
from pathlib import Path

import chess
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from chesslm.data.shards import Corpus, ShardWriter
from chesslm.domains.chess.games import build_corpus as games_module
from chesslm.domains.chess.games import readers
from chesslm.domains.chess.games.game_batch import stored_batches
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json


def zstd_in_frames(data):
    """As Lichess writes it: many frames, each after a skippable one."""
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0"
    compress = zstandard.ZstdCompressor(write_checksum=True).compress
    return b"".join(skippable + compress(data[at : at + 9000]) for at in range(0, len(data), 9000))


def zipped(data):
    middle, buffer = data.index(b"[Event", len(data) // 2), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.pgn", data[:middle])
        archive.writestr("more/b.PGN", data[middle:])
        archive.writestr("readme.txt", "1. e4 *")
        archive.writestr("__MACOSX/._a.pgn", "1. e4 *")
    return buffer.getvalue()


PACKERS = {
    "zst": zstd_in_frames,
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
}


def moves_of(records):
    return [record["moves"] for record in records]


@functools.cache
def is_mate(moves):
    board = chess.Board()
    for move in moves.split():
        board.push(chess.Move.from_uci(move))
    return board.is_checkmate()


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(readers, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(games_module, "SHARD_TOKENS", 1500)


def test_tokens_are_the_papers(chesslm, tmp_path):
    (tmp_path / "one game é.pgn").write_text("1. e4 e5 2. Bc4 a6 3. Qf3 a5 4. Qxf7# 1-0")
    out = tmp_path / "out"
    result = chesslm("games", input=tmp_path / "one game é.pgn", val_share=0, mine_share=0, out=out)
    (tokens,) = Corpus(out, "train").read([0])
    assert tokens[:4].tolist() == [0, 8, 42, 44]
    assert tokens[-6:].tolist() == [4, 51, 73, 55, 76, 1]
    assert (result["games"], result["tokens"]) == (1, len(tokens))
    assert len(Corpus(out, "val")) == 0


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_are_read_whole_or_refused(chesslm, show, games, pgn, tmp_path, suffix):
    data, path = PACKERS[suffix](pgn.read_bytes()), tmp_path / f"games.pgn.{suffix}"
    flipped = bytearray(data)
    flipped[len(data) // 3] ^= 0x55
    for bad in (data[: len(data) * 2 // 3], data[:-3], flipped):
        path.write_bytes(bad)
        with pytest.raises(UserError, match=r"cut short|damaged|cannot be unzipped"):
            chesslm("games", input=path, out=tmp_path / "out")
    path.write_bytes(data)  # the failures left the folder free
    chesslm("games", input=path, out=tmp_path / "out")
    assert moves_of(show(tmp_path / "out")) == moves_of(games)


@pytest.mark.parametrize("pack", [zstd_in_frames, gzip.compress, bytes])
def test_a_prefix_loses_only_its_cut_game(chesslm, show, games, pgn, tmp_path, pack):
    (tmp_path / "cut").write_bytes(pack(pgn.read_bytes())[:-1500])
    result = chesslm("games", input=tmp_path / "cut", partial=True, out=tmp_path / "out")
    assert 200 < result["games"] < len(games)
    assert result["skipped"] == {"cut_short": 1}
    assert moves_of(show(tmp_path / "out")) == moves_of(games[: result["games"]])


def test_standard_input_folders_and_parquet(chesslm, show, games, pgn, tmp_path, monkeypatch):
    piped = io.BufferedReader(io.BytesIO(gzip.compress(pgn.read_bytes())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    chesslm("games", input="-", out=tmp_path / "piped")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "notes.md").write_text("1. e4 *")
    rows = [
        {"Site": f"https://lichess.org/{g['id']}", "WhiteElo": g["elo"], "BlackElo": g["elo"]}
        | {"movetext": g["san"]}
        for g in games
    ]
    rows[5:5] = [{"movetext": "1. e5"}, {"movetext": None}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in" / "games.parquet")
    result = chesslm("games", input=tmp_path / "in", out=tmp_path / "table")
    assert show(tmp_path / "table") == show(tmp_path / "piped")
    assert result["skipped"] == {"illegal_move": 1, "no_moves": 1}
    assert result["skipped_examples"]["illegal_move"].endswith("games.parquet, row 6")


@pytest.mark.parametrize("block", [50, 333, 4096])
def test_where_blocks_are_cut_does_not_matter(chesslm, show, games, tmp_path, monkeypatch, block):
    quoted = '{as in\n\n[Event "other"]\n\n1. d4 d5 *\n\n} 2.'
    texts = [
        g["pgn"].replace("2. ", quoted, n % 2).replace("*", "*" * (n % 3))
        for n, g in enumerate(games[:60])
    ]
    before = "".join(texts[:40])
    path = tmp_path / "in.pgn"
    path.write_text(before + '[Event "bad"]\n\n1. e5 *\n\n' + "".join(texts[40:]))
    monkeypatch.setattr(readers, "BLOCK_BYTES", block)
    result = chesslm("games", input=path, workers=3, out=tmp_path / "out")
    assert moves_of(show(tmp_path / "out")) == moves_of(games[:60])
    assert result["skipped_examples"] == {"illegal_move": f"{path}:{before.count(chr(10)) + 1}"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "No usable game.*empty"),
        (b"1. e5 *", r"1 illegal_move \(first at .*in.pgn:1\)"),
        ("1. e4 *".encode("utf-16"), "UTF-16"),
        (zstandard.compress(b"\n1. e4 {" + b"a" * 30_000_000), "in.pgn:2: a game of over 16 MiB"),
    ],
    ids=["empty", "illegal", "utf-16", "endless"],
)
def test_unusable_input_is_named(chesslm, tmp_path, data, message):
    (tmp_path / "in.pgn").write_bytes(data)
    with pytest.raises(UserError, match=message):
        chesslm("games", input=tmp_path / "in.pgn", out=tmp_path / "out")


@pytest.mark.parametrize("kind", ["pgn", "zip", "folder", "selfplay", "mates"])
def test_workers_and_resuming_change_nothing(
    chesslm, show, digest, pgn, tmp_path, monkeypatch, small_shards, kind
):
    path = tmp_path / "input"
    if kind == "folder":
        chesslm("games", input=pgn, out=path)
    else:
        path.write_bytes((zipped if kind == "zip" else bytes)(pgn.read_bytes() * 2))
    keys = {"input": path, "unique": "moves", "games_per_elo_bin": 70}
    keys = {"source": "selfplay", "games": 2200} if kind == "selfplay" else keys
    if kind == "mates":  # each is read twice, and may be dropped the first time only
        chesslm("games", source="selfplay", games=150, out=tmp_path / "played")
        path.write_text(
            "".join(f'[Event ""]\n\n{x} *\n\n' for x in moves_of(show(tmp_path / "played"))) * 2
        )
        keys = {"input": path, "unique": "moves", "mate_share": 0.4}
    add, added, stop_at = games_module._Store.add, [], None

    def add_or_stop(store, batch, source):
        add(store, batch, source)
        added.append(batch)
        if len(added) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(games_module._Store, "add", add_or_stop)
    whole = chesslm("games", **keys, workers=1, out=tmp_path / "whole")
    batches = len(added)
    stop_at = batches + batches * 2 // 3
    with pytest.raises(KeyboardInterrupt):
        chesslm("games", **keys, workers=2, out=tmp_path / "resumed")
    resumed = chesslm("games", **keys, workers=3, out=tmp_path / "resumed")
    assert len(added) - stop_at < batches  # it did not start again
    assert resumed == whole
    assert digest(tmp_path / "resumed") == digest(tmp_path / "whole")


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"min_elo": 1000, "max_elo": 1400}, lambda g: 1000 <= g["elo"] <= 1400),
        ({"speeds": "[bullet,correspondence]"}, lambda g: g["clock"] in ("60+0", "120+1", "-")),
        ({"min_date": "2022-03-15", "max_date": "2022-05-14"}, lambda g: g["date"][6] in "34"),
        ({"min_plies": 8, "max_plies": 9}, lambda g: len(g["moves"].split()) in (8, 9)),
        (
            {"filter": "study"},
            lambda g: (
                g["clock"] in ("120+2", "600+0")
                and g["elo"] >= 800
                and len(g["moves"].split()) >= 10
            ),
        ),
    ],
)
def test_filters(chesslm, show, games, pgn, tmp_path, keys, wanted):
    result = chesslm("games", input=pgn, **keys, out=tmp_path)
    assert moves_of(show(tmp_path)) == moves_of(filter(wanted, games))
    assert result["games"] + sum(result["skipped"].values()) == len(games)


def test_duplicates_balance_and_budget(chesslm, show, games, pgn, tmp_path):
    renamed = tmp_path / "renamed.pgn"
    renamed.write_text(pgn.read_text().replace("/game", "/copy"))
    thrice = f"[{pgn},{pgn},{renamed}]"
    assert chesslm("games", input=thrice, unique="id", out=tmp_path / "a")["games"] == 640
    assert chesslm("games", input=thrice, unique="moves", out=tmp_path / "b")["games"] == 320
    chesslm("games", input=pgn, games_per_elo_bin=20, out=tmp_path / "c")
    assert Counter(g["elo"] // 200 for g in show(tmp_path / "c")) == dict.fromkeys(range(3, 9), 20)
    chesslm("games", input=pgn, tokens="2e3", out=tmp_path / "d")
    lengths = Corpus(tmp_path / "d", "train").lengths
    assert lengths[:-1].sum() < 2000 <= lengths.sum()


def test_a_game_keeps_its_split(chesslm, show, pgn, tmp_path):
    shares = {"val_share": 0.2, "mine_share": 0.3}
    first = chesslm("games", input=pgn, **shares, out=tmp_path / "a")
    assert 40 < first["val"] < 90 and 70 < first["mine"] < 125
    chesslm("games", input=pgn, **shares, seed=5, min_elo=1000, out=tmp_path / "b")
    chesslm("games", input=tmp_path / "a", min_elo=1000, out=tmp_path / "c")
    expected = [game for game in show(tmp_path / "a") if game["elo"] >= 1000]
    assert show(tmp_path / "b") == expected
    assert sorted(show(tmp_path / "c"), key=lambda game: game["id"]) == expected


def test_mixes_and_a_shared_validation_set(chesslm, show, pgn, tmp_path):
    real, played, mix = tmp_path / "real", tmp_path / "played", tmp_path / "mix"
    chesslm("games", input=pgn, val_share=0.2, out=real)
    chesslm("games", source="selfplay", games=1000, out=played)
    result = chesslm("games", input=f"[{real},{played}]", weights="[1,3]", val=real, out=mix)
    assert result["synthetic"]
    assert show(mix, split="val") == show(real, split="val")
    is_real = [game["id"] is not None for game in show(mix, split="train")]
    assert Corpus(mix, "train").lengths[is_real].sum() / result["train_tokens"] == pytest.approx(
        0.25, abs=0.03
    )
    with pytest.raises(UserError, match="at most"):
        chesslm(
            "games", input=f"[{real},{played}]", weights="[1,3]", tokens=1e6, out=tmp_path / "x"
        )
    chesslm("games", input=pgn, val=real, min_elo=1500, unique="id", out=tmp_path / "strong")
    assert show(tmp_path / "strong", split="val") == show(real, split="val")
    assert not set(moves_of(show(tmp_path / "strong", split="train"))) & set(
        moves_of(show(real, split="val"))
    )


def test_selfplay_games_are_legal_distinct_and_mostly_end_in_mate(chesslm, show, tmp_path):
    chesslm("games", source="selfplay", games=1200, out=tmp_path / "a")
    chesslm("games", source="selfplay", games=10, seed=1, out=tmp_path / "b")
    played = moves_of(show(tmp_path / "a"))
    assert len({*played, *moves_of(show(tmp_path / "b"))}) == 1210
    mates = 0
    for moves in played[:100]:
        board = chess.Board()
        for move in moves.split():
            board.push_uci(move)
        mates += board.is_checkmate()
    assert mates > 60


def test_selfplay_for_positions_is_distinct_endgames_that_end_in_mate(chesslm, show, tmp_path):
    chesslm("games", source="selfplay", prompt="position", games=300, out=tmp_path)
    games = show(tmp_path)
    assert len({(game["fen"], str(game["moves"])) for game in games}) == 300
    for game, moves in zip(games, moves_of(games), strict=True):
        board = chess.Board(game["fen"])
        assert board.is_valid() and 4 <= len(board.piece_map()) <= 6
        for move in moves.split():
            board.push_uci(move)
        assert board.is_checkmate()


@pytest.mark.parametrize("share", [None, 0, 0.3, 0.95, 1])
def test_a_share_of_whole_games_end_in_mate(chesslm, show, all_games, tmp_path, share):
    keys = {"input": all_games, "mate_share": "null" if share is None else share}
    result = chesslm("games", **keys, out=tmp_path)
    kept, offered = (moves_of(show(path, split="train")) for path in (tmp_path, all_games))
    mates, all_mates = sum(map(is_mate, kept)), sum(map(is_mate, offered))
    assert set(kept) <= set(offered) and result["mate_share"] == mates / len(kept)
    assert sum(each.ends_in_mate.sum() for each in stored_batches(tmp_path, ["train"])) == mates
    if share is not None:
        assert abs(mates - share * len(kept)) <= (4 if 0 < share < 1 else 0)
    # Of the scarcer kind, hardly any are lost.
    assert max(mates / all_mates, (len(kept) - mates) / (len(offered) - all_mates)) > 0.97
    assert all(show(tmp_path, split=x) == show(all_games, split=x) for x in ("val", "mine"))


def test_a_study_varies_the_share_of_mates_on_one_validation_set(
    chesslm, preset, in_this_process, tmp_path
):
    keys = ["budgets=[4000]", "sweep.corpus.mate_share=[0,null,0.95]", "eval.coverage_k=null"]
    rows = chesslm("study", preset, *keys, "rl.steps=1", out=tmp_path)["runs"]
    assert (
        len({row["val_set"] for row in rows}) == 1 and len({row["val_loss"] for row in rows}) == 3
    )
    shares = sorted({read_json(x)["mate_share"] for x in tmp_path.glob("games/clean*/result.json")})
    assert shares[0] == 0 and 0.6 < shares[1] < 0.9 and shares[-1] == pytest.approx(0.95, abs=0.02)


def test_summary(chesslm, games, pgn, tmp_path, capsys):
    chesslm("games", input=pgn, min_elo=1600, out=tmp_path)
    capsys.readouterr()
    chesslm("show", input=tmp_path, summary=True)
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    strong = sum(game["elo"] >= 1600 for game in games)
    assert ["1600", str(strong)] in lines and ["elo", str(len(games) - strong)] in lines


def test_shards_hold_any_vocabulary_and_keep_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr("chesslm.data.shards._OPEN_SHARDS", 4)
    rng = np.random.default_rng(0)
    sequences = [rng.integers(100_278, size=rng.integers(1, 9)) for _ in range(40)]
    writer = ShardWriter(tmp_path, ["train"], 100_278)
    for number, sequence in enumerate(sequences):
        writer.append("train", sequence, np.array([len(sequence)]))
        for _ in range(number % 3):  # some shards stay empty
            writer.next_shard()
    writer.finish()
    corpus, order, before = (
        Corpus(tmp_path, "train"),
        rng.permutation(40),
        len(list(Path("/dev/fd").iterdir())),
    )
    read = corpus.read(order)
    assert [each.tolist() for each in read] == [sequences[index].tolist() for index in order]
    assert len(list(Path("/dev/fd").iterdir())) <= before + 4
    os.truncate(tmp_path / "train-00000.tokens", 4)
    with pytest.raises(UserError, match="damaged"):
        Corpus(tmp_path, "train")
