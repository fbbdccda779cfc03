"""Downloads, against a loopback server that behaves as Lichess's documentation says."""

import contextlib
import csv
import hashlib
import io
import itertools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import zstandard

from chesslm import commands
from chesslm.domains.chess import lichess
from chesslm.domains.chess.games import build_corpus as games_module
from chesslm.domains.chess.games import readers
from chesslm.store.contract import read_result
from chesslm.study.graph import Graph
from chesslm.utils.errors import UserError
from tests.nodes import run_node

DUMP = "/standard/lichess_db_standard_rated_{}.pgn.zst"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers["Range"]))
        if self.path not in site.files:
            return self.answer(404)
        data, asked = site.files[self.path], self.headers["Range"]
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked and site.ranges else 0
        if start >= len(data):
            return self.answer(416)
        cut = site.cuts.pop(0) if site.cuts and self.path.endswith(".zst") else None
        return self.answer(206 if start else 200, data[start:], cut)

    def do_POST(self):
        site = self.server
        ids = self.rfile.read(int(self.headers["Content-Length"])).decode().split(",")
        site.requests.append((self.path, ids))
        if status := site.statuses and site.statuses.pop(0):
            return self.answer(status)
        if not self.path.startswith("/api/games/export/_ids"):
            return self.answer(404)
        known = sorted((site.games[name] for name in ids[:300] if name in site.games), reverse=True)
        return self.answer(200, "".join(known).encode())

    def answer(self, status, body=b"", cut=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(games, puzzles, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.requests, server.cuts, server.statuses, server.waits, server.ranges = (
        [],
        [],
        [],
        [],
        True,
    )
    server.games = {game["id"]: game["pgn"] for game in games[:-1]}
    server.files = {
        DUMP.format(month): zstandard.compress("".join(game["pgn"] for game in part).encode())
        for month, part in [("2021-12", games[:150]), ("2022-01", games[150:])]
    }
    sums = [
        f"{hashlib.sha256(data).hexdigest()}  {name[10:]}\n" for name, data in server.files.items()
    ]
    server.files["/standard/sha256sums.txt"] = "".join(sums).encode()
    table = io.StringIO()
    unknown = [puzzles[0] | {"GameUrl": f"https://lichess.org/lost{n:04}"} for n in range(400)]
    writer = csv.DictWriter(table, list(puzzles[0])[:-1], extrasaction="ignore")
    writer.writeheader()
    writer.writerows(puzzles + unknown)
    server.files["/lichess_db_puzzle.csv.zst"] = zstandard.compress(table.getvalue().encode())
    monkeypatch.setattr(lichess, "sleep", server.waits.append)
    monkeypatch.setattr(lichess, "_CHUNK_BYTES", 500)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def download(chesslm, site, tmp_path):
    keys = {"source": "lichess", "months": "2021-12..2022-01", "database_url": site.url}
    return lambda **more: chesslm("games", **keys | more, out=tmp_path)


@pytest.mark.parametrize("ranges", [True, False])
def test_months_survive_broken_connections(download, site, show, games, tmp_path, ranges):
    site.cuts, site.ranges = [1200, 0, 2100], ranges
    download()
    assert [game["moves"] for game in show(tmp_path)] == [game["moves"] for game in games]
    assert site.requests[2][1].startswith("bytes=1") and len(site.waits) == 3


def test_a_wrong_checksum_discards_that_month_only(
    download, site, show, games, tmp_path, monkeypatch
):
    monkeypatch.setattr(readers, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(games_module, "SHARD_TOKENS", 1)
    name, right = DUMP.format("2022-01"), site.files[DUMP.format("2022-01")]
    site.files[name] = zstandard.compress("".join(game["pgn"] for game in games * 8).encode(), 1)
    with pytest.raises(UserError, match="checksum"):
        download()
    site.files[name] = right
    download()
    assert [game["moves"] for game in show(tmp_path)] == [game["moves"] for game in games]


@pytest.fixture
def short_job(download, site, monkeypatch):
    """A Slurm job that is killed after five chunks, or as soon as a month has come in."""
    whole = lichess._download

    def cut_off(*arguments):
        chunks = list(itertools.islice(whole(*arguments), 5))
        yield from chunks
        if chunks:
            raise KeyboardInterrupt

    def run(**keys):
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setenv("SLURM_JOB_ID", "1")
            patch.setattr(lichess, "_download", cut_off)
            return download(**keys)

    return run


def test_a_month_too_slow_for_one_job_is_downloaded_once(
    short_job, site, show, games, tmp_path, monkeypatch
):
    monkeypatch.setattr(readers, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(games_module, "SHARD_TOKENS", 4000)
    monkeypatch.setattr(lichess, "_CHUNK_BYTES", len(site.files[DUMP.format("2022-01")]) // 8)
    assert any(short_job() for _ in range(10))
    assert [game["moves"] for game in show(tmp_path)] == [game["moves"] for game in games]
    from_zero = [path for path, start in site.requests if path.endswith(".zst") and not start]
    assert from_zero == [DUMP.format("2021-12"), DUMP.format("2022-01")]
    assert not list(tmp_path.rglob("*.zst"))


def test_a_kept_download_that_was_damaged_is_dropped(short_job, download, tmp_path):
    short_job(keep_download=False)
    assert not list(tmp_path.rglob("*.zst"))
    short_job()
    [kept] = tmp_path.rglob("*.zst")
    kept.write_bytes(kept.read_bytes()[:-100] + bytes(100))
    with pytest.raises(UserError, match="Run again"):
        download()
    assert download()["games"]


def test_a_budget_stops_the_download(download, site):
    assert 1000 <= download(tokens=1000)["train_tokens"] < 1200
    assert DUMP.format("2022-01") not in dict(site.requests)


def test_an_unknown_month_is_refused_before_any_download(download, site):
    with pytest.raises(UserError, match="no dump for 2022-02"):
        download(months="[2021-12,2022-02]")
    assert len(site.requests) == 1


def test_puzzles_are_fetched_within_the_limits_and_once(chesslm, site, puzzles, tmp_path):
    keys = {"source": "lichess", "database_url": site.url, "api_url": site.url, "out": tmp_path}
    site.statuses = [429, None, *[503] * 7]
    with pytest.raises(UserError, match="503"):
        chesslm("puzzles", **keys)
    assert site.waits == [60, 1, 2, 4, 8, 16, 32]
    first_call, site.requests = site.requests[1], []
    result = chesslm("puzzles", **keys)
    assert len(first_call[1]) == 300 and first_call not in site.requests and len(site.requests) == 2
    assert result["skipped"] == {"duplicate_position": 400} and result["without_history"] == 1
    assert result["train"] + result["val"] + result["test"] == len(puzzles)


def test_only_chosen_puzzles_games_are_fetched(chesslm, site, tmp_path):
    keys = {"source": "lichess", "database_url": site.url, "api_url": site.url}
    chesslm("puzzles", **keys, keep=25, out=tmp_path)
    assert [len(ids) for _, ids in site.requests[1:]] == [25]


def test_only_the_games_that_history_lacks_are_fetched(chesslm, site, games, puzzles, tmp_path):
    (tmp_path / "in.pgn").write_text("".join(game["pgn"] for game in games[:150]))
    keys = {"source": "lichess", "database_url": site.url, "api_url": site.url}
    keys |= {"history": tmp_path / "in.pgn", "fetch_missing": True}
    result = chesslm("puzzles", **keys, out=tmp_path / "out")
    assert (
        sum(result["sources"]["lichess"].values()) == len(puzzles) > result["without_history"] == 1
    )
    asked = {name for path, ids in site.requests if "export" in path for name in ids}
    assert not asked & {game["id"] for game in games[:150]}


def test_the_paper_study_makes_its_data_from_an_empty_disk(site, chesslm, tmp_path):
    words = ["study=paper", "corpus.months=2021-12..2022-01", f"out={tmp_path}"]
    words += [f"{section}.database_url='{site.url}'" for section in ("corpus", "puzzle_set")]
    words += [f"puzzle_set.api_url='{site.url}'", "puzzle_set.test_share=0.2"]
    words += ["puzzle_set.fetch_missing=true"]
    graph = Graph(commands.parse("study", words))
    for node in graph.nodes.values():
        if node.command in ("games", "puzzles"):
            run_node(node)
    puzzles, clean = (read_result(tmp_path / name) for name in ("puzzles", "games/clean"))
    assert puzzles["train"] > 0 and clean["train"] > 0
    assert puzzles["without_history"] == 1  # the game that the site has lost
    # The others' games were not in the corpus: they had failed its filters.
    assert 0 < clean["skipped"]["reaches_puzzle"] < puzzles["val"] + puzzles["test"]
