"""Downloads from Lichess: the monthly dumps, the puzzle table, and games by id."""

import functools
import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import sleep
from typing import Any

import requests
from tqdm import tqdm

from chesslm.data import streams
from chesslm.domains.chess.games.game_batch import GameBatch
from chesslm.domains.chess.games.readers import Source, pgn_batches
from chesslm.domains.chess.settings import GamesSettings
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.version import VERSION

IDS_PER_CALL = 300
_RATE_LIMIT_SECONDS = 60  # the API asks for a full minute after a 429
_ATTEMPTS = 7
_NOTHING_IN_RANGE = 416  # the answer to a request for what follows the last byte
_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60
_HEADERS = {"User-Agent": f"chesslm/{VERSION}", "Accept-Encoding": "identity"}

log = logging.getLogger(__name__)


class WrongChecksum(UserError):
    """Nothing read from this download can be trusted."""


class _Stopped(UserError):
    """The download cannot go on, but nothing is wrong with what has come so far."""


def month_sources(settings: GamesSettings, cache: Path) -> list[Source]:
    base = f"{settings.database_url.rstrip('/')}/standard"
    listing = _fetch("GET", f"{base}/sha256sums.txt").decode(errors="replace")
    lines = [line.split() for line in listing.splitlines()]
    checksums = {line[1].lstrip("*"): line[0] for line in lines if len(line) == 2}
    sources: list[Source] = []
    for month in settings.months:
        name = f"lichess_db_standard_rated_{month}.pgn.zst"
        if name not in checksums:
            raise UserError(f"{base} has no dump for {month}.")
        checksum = checksums[name]
        copy = cache / f"{month}-{files.sha256_of_json(checksum)[:12]}.pgn.zst"
        sources.append(functools.partial(_month, f"{base}/{name}", checksum, copy, settings))
    return sources


def discard_months(months: Sequence[str], cache: Path) -> None:
    for month in months:
        for path in cache.glob(f"{month}-*.pgn.zst"):
            path.unlink()


def _month(
    url: str, checksum: str, copy: Path, settings: GamesSettings, start: int
) -> Iterator[GameBatch]:
    """`copy` holds the first bytes of the dump, if an earlier run kept them."""
    keeps = settings.keep_download
    if keeps is None:  # a job has a time limit, and may never get through a month in one go
        keeps = "SLURM_JOB_ID" in os.environ

    def checked() -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in _continued(url, copy, keeps):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != checksum:
            raise UserError(f"{url} does not match its published checksum.")

    def text() -> Iterator[bytes]:
        try:
            yield from streams.decompress(streams.as_file(checked()), url)
        except _Stopped:
            raise
        except UserError as error:
            copy.unlink(missing_ok=True)
            raise WrongChecksum(f"{error} Run again.") from None

    log.info("Streaming %s", url)
    return pgn_batches(url, text(), settings.workers, start=start)


def _continued(url: str, copy: Path, keeps: bool) -> Iterator[bytes]:
    """The bytes in `copy`, then the rest of the file, which is added to it if it `keeps` them."""
    size = copy.stat().st_size if copy.exists() else 0
    if size:
        log.info("Its first %s bytes were kept.", f"{size:,}")
        with copy.open("rb") as kept:
            yield from iter(lambda: kept.read(_CHUNK_BYTES), b"")
    if not keeps:
        yield from _download(url, size)
        return
    try:
        copy.parent.mkdir(exist_ok=True)
        with copy.open("ab") as file:
            for chunk in _download(url, size):
                file.write(chunk)
                yield chunk
    except OSError as error:
        advice = "Make room, or give keep_download=false."
        raise _Stopped(f"Cannot write {copy}: {error.strerror}. {advice}") from None


def download_puzzle_table(database_url: str, cache: Path) -> Path:
    path = cache / "lichess_db_puzzle.csv.zst"
    if not path.exists():
        url = f"{database_url.rstrip('/')}/{path.name}"
        log.info("Downloading %s", url)
        with files.atomic(path) as partial:
            with partial.open("wb") as file:
                file.writelines(_download(url))
            with partial.open("rb") as file:  # it has no published checksum, but its frames do
                for _ in streams.decompress(file, url):
                    pass
    return path


def export_games(api_url: str, ids: Sequence[str], cache: Path) -> Iterator[GameBatch]:
    """One call at a time, each kept in `cache` for a rerun. Unknown ids are simply absent."""
    url = f"{api_url.rstrip('/')}/api/games/export/_ids"
    headers = {"Accept": "application/x-chess-pgn", "Content-Type": "text/plain"}
    plain = {"clocks": "false", "evals": "false", "opening": "false"}
    for first in tqdm(range(0, len(ids), IDS_PER_CALL), "Fetching games", disable=None):
        body = ",".join(ids[first : first + IDS_PER_CALL])
        path = cache / f"{files.sha256_of_json(body)[:24]}.pgn"
        if not path.exists():
            text = _fetch("POST", url, headers, data=body, params=plain)
            with files.atomic(path) as partial:
                partial.write_bytes(text)
        yield from pgn_batches(url, iter([path.read_bytes()]), workers=1)


def _request(method: str, url: str, headers: dict[str, str], **options: Any) -> requests.Response:
    response = requests.request(
        method, url, headers=_HEADERS | headers, timeout=_TIMEOUT_SECONDS, **options
    )
    if response.status_code == _NOTHING_IN_RANGE and "Range" in headers:
        return response
    if 400 <= response.status_code < 500 and response.status_code not in (408, 429):
        raise _Stopped(f"{url} answered {response.status_code} {response.reason}.")
    response.raise_for_status()
    return response


def _wait(url: str, error: requests.RequestException, failures: int) -> None:
    if failures >= _ATTEMPTS or isinstance(error, ValueError):  # the second: not an address
        raise _Stopped(f"Cannot get {url}: {error}. The same command resumes.") from None
    seconds = 2 ** (failures - 1)
    if error.response is not None:
        asked = error.response.headers.get("Retry-After", "")
        least = _RATE_LIMIT_SECONDS if error.response.status_code == 429 else 0
        seconds = max(seconds, least, int(asked) if asked.isdigit() else 0)
    log.warning("%s: %s. Trying again in %d s.", url, type(error).__name__, seconds)
    sleep(seconds)


def _fetch(method: str, url: str, headers: dict[str, str] | None = None, **options: Any) -> bytes:
    failures = 0
    while True:
        try:
            return _request(method, url, headers or {}, **options).content
        except requests.RequestException as error:
            failures += 1
            _wait(url, error, failures)


def _download(url: str, start: int = 0) -> Iterator[bytes]:
    """A large file's bytes from `start`, going on from where a broken connection left off."""
    received, failures, version = start, 0, None
    while True:
        try:
            headers = {"Range": f"bytes={received}-"} if received else {}
            with _request("GET", url, headers, stream=True) as response:
                if response.status_code == _NOTHING_IN_RANGE:
                    return
                if received > start and response.headers.get("ETag") != version:
                    raise UserError(f"{url} changed during the download.")
                version = response.headers.get("ETag")
                position = received if response.status_code == 206 else 0  # Range may be ignored
                for chunk in response.iter_content(_CHUNK_BYTES):
                    position += len(chunk)
                    if position > received:
                        yield chunk[received - position :]
                        received, failures = position, 0
            return
        except requests.RequestException as error:
            failures += 1
            _wait(url, error, failures)
