"""PGN to shards, against the Rust reader, pgn-extract and python-chess.

Each reader starts from the same file, plain and then as zstd. chesslm is timed over its whole
command, to hashed shards on disk, once it is imported and compiled. The Rust reader needs its text
cut into games, and its results are thrown away; `rust_parse_only` leaves out the reading too.
"""

import importlib.metadata
import io
import itertools
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chess.pgn
import pyarrow as pa
import rust_pgn_reader_python_binding as rust_reader
import zstandard

from chesslm import commands
from chesslm.domains.chess.games.build_corpus import prepare_games
from chesslm.domains.chess.puzzles.build_set import prepare_puzzles
from chesslm.store.writer import write_folder

GAMES, PUZZLES, ROUNDS = 200_000, 100_000, 5
_EXPORT = "games/lichess-export-with-clocks.pgn.zst"
_PYTHON_CHESS_GAMES = 400
_GAME_START = re.compile(rb"\n\[Event ")
# The child reports its own peak: what `wait` reports includes its parent's memory at the fork.
_PEAK_MEMORY = """
import sys; from chesslm import cli
cli.run(sys.argv[1:]); print(open("/proc/self/status").read())
"""


def run() -> dict[str, Any]:
    if "CHESSLM_TEST_DATA" not in os.environ:
        sys.exit(f"Set CHESSLM_TEST_DATA to a folder that holds {_EXPORT}.")
    export = Path(os.environ["CHESSLM_TEST_DATA"]) / _EXPORT
    logging.getLogger("chesslm").setLevel(logging.ERROR)
    with zstandard.open(export, "rt", encoding="utf-8") as file:
        text = file.read()
    games = text.count("[Event ")
    repeats, cores = GAMES // games, sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        plain, packed, tenfold = work / "once.pgn", work / "once.pgn.zst", work / "tenfold.pgn.zst"
        with plain.open("w", encoding="utf-8") as file:
            file.writelines([text] * repeats)
        packed.write_bytes(export.read_bytes() * repeats)  # zstd frames may be joined
        tenfold.write_bytes(export.read_bytes() * repeats * 10)
        puzzles, held_out = _held_out_puzzles(work)
        _command(prepare_games, "games", input=export, out=work / "warm", exclude=puzzles)

        def ours(path: Path, workers: int = 1, **keys: Any) -> float:
            shutil.rmtree(work / "out", ignore_errors=True)
            os.sched_setaffinity(0, cores[:workers])
            values = {"input": path, "out": work / "out", "workers": workers} | keys
            return _seconds(lambda: _command(prepare_games, "games", **values))

        rounds = []
        for _ in range(ROUNDS):
            row = {"chesslm": ours(plain), "chesslm_exclude": ours(plain, exclude=puzzles)}
            row["rust_reader"], row["rust_parse_only"] = _rust_reader(plain)
            row |= {"chesslm_zstd": ours(packed), "rust_reader_zstd": _rust_reader(packed)[0]}
            rounds.append(row | ({"chesslm_two_cores": ours(plain, 2)} if len(cores) > 1 else {}))
        speeds = {key: games * repeats / min(row[key] for row in rounds) for key in rounds[0]}
        os.sched_setaffinity(0, cores[:1])
        speeds["python_chess"] = _PYTHON_CHESS_GAMES / _python_chess(text)
        if shutil.which("pgn-extract"):
            speeds["pgn_extract"] = games / _pgn_extract(text, work)
        os.sched_setaffinity(0, cores[:2])
        memory = [_peak_megabytes(path, work / f"{path.name}.out") for path in (packed, tenfold)]
        os.sched_setaffinity(0, cores)
    peers = ("rust_reader", "rust_parse_only", "pgn_extract", "python_chess")
    two_cores = speeds.get("chesslm_two_cores")
    return {
        "games": games * repeats,
        "games_per_second": speeds,
        "ratios": {peer: speeds["chesslm"] / speeds[peer] for peer in peers if peer in speeds}
        | {"rust_reader_zstd": speeds["chesslm_zstd"] / speeds["rust_reader_zstd"]},
        "two_core_speedup": two_cores and two_cores / speeds["chesslm"],
        "exclude_puzzles": held_out,
        "exclude_extra_time": speeds["chesslm"] / speeds["chesslm_exclude"] - 1,
        "peak_megabytes": {"once": memory[0], "tenfold": memory[1]},
        "versions": _versions(),
    }


def _command(function: Any, name: str, **keys: Any) -> dict[str, Any]:
    settings = commands.get(name).with_keys(keys)
    return write_folder(name, settings, function) or {}


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _held_out_puzzles(work: Path) -> tuple[Path, int]:
    """Mined from self-play, so that hardly a game is dropped and none of the writing is saved."""
    games, puzzles = work / "selfplay", work / "puzzles"
    shares = {"val_share": 0, "mine_share": 1}
    _command(prepare_games, "games", source="selfplay", games=PUZZLES * 1.4, out=games, **shares)
    keys = {"mined": PUZZLES, "mate_shares": [1], "val_share": 0, "test_share": 1}
    return puzzles, _command(prepare_puzzles, "puzzles", mine=games, out=puzzles, **keys)["test"]


def _rust_reader(path: Path) -> tuple[float, float]:
    """Seconds in all, and in the parser. It gets small pieces: it keeps a board for every move."""
    start, parsing, rest = time.perf_counter(), 0.0, b""
    with path.open("rb") if path.suffix == ".pgn" else zstandard.open(path, "rb") as file:
        while block := file.read(1 << 21):
            text = rest + block
            offsets = [0, *(match.start() for match in _GAME_START.finditer(text))]
            rest = text[offsets[-1] :]
            buffers = [None, pa.array(offsets, pa.int32()).buffers()[1], pa.py_buffer(text)]
            games = pa.chunked_array(
                [pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)]
            )
            before = time.perf_counter()
            rust_reader.parse_games(games, num_threads=1)
            parsing += time.perf_counter() - before
    rust_reader.parse_game(rest.decode())
    return time.perf_counter() - start, parsing


def _python_chess(text: str) -> float:
    file = io.StringIO(text)
    logging.getLogger("chess.pgn").setLevel(logging.CRITICAL)
    boards = iter(lambda: chess.pgn.read_game(file, Visitor=chess.pgn.BoardBuilder), None)
    return _seconds(lambda: list(itertools.islice(boards, _PYTHON_CHESS_GAMES)))


def _pgn_extract(text: str, work: Path) -> float:
    (work / "plain.pgn").write_text(text, encoding="utf-8")
    command = ["pgn-extract", "-s", "-C", "-N", "-V", "-Wuci", "-o", os.devnull, "plain.pgn"]
    return _seconds(lambda: subprocess.run(command, cwd=work, capture_output=True, check=True))


def _peak_megabytes(path: Path, out: Path) -> float:
    command = [sys.executable, "-c", _PEAK_MEMORY, "games", f"input={path}", f"out={out}"]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def _versions() -> dict[str, str]:
    names = ("rust-pgn-reader-python-binding", "chess", "numba")
    versions = {name: importlib.metadata.version(name) for name in names}
    if shutil.which("pgn-extract"):
        answer = subprocess.run(["pgn-extract", "--version"], capture_output=True, text=True)
        versions["pgn-extract"] = (answer.stdout + answer.stderr).split()[-1]
    return versions
