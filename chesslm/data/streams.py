"""Files as streams of bytes, however they are compressed. A cut archive never ends quietly."""

import bz2
import gzip
import io
import logging
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, TypeVar

import zstandard

from chesslm.utils import files
from chesslm.utils.errors import UserError

_CHUNK_BYTES = 1 << 18
# Zstandard's incremental reader has no limit on output, so its input is kept small instead.
_ZSTD_INPUT_BYTES = 1 << 13
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_COMPRESSED = (".zst", ".gz", ".bz2", ".xz")
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError)

Suffixes = tuple[str, ...]
Name = TypeVar("Name", str, Path)
log = logging.getLogger(__name__)


class CutShort(UserError):
    """An archive ends before its last frame does."""


def files_of_kind(path: Path, *kinds: Suffixes) -> tuple[list[Path], list[Path]]:
    """The files that `path` names, and those in a folder that are left out for their suffix.

    Of a folder, only the first of `kinds` that it holds is taken.
    """
    if str(path) == "-":
        return [path], []
    found = files.expand(path)
    if not path.is_dir():
        return found, []
    wanted = _of_first_kind(path, found, kinds)
    return wanted, sorted(set(found) - set(wanted))


def note_ignored(path: Path, ignored: Sequence[Path]) -> None:
    if ignored:
        names = ", ".join(file.name for file in ignored[:3]) + (", …" if ignored[3:] else "")
        log.warning("Ignoring %d of the files in %s: %s.", len(ignored), path, names)


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def streams(path: Path, *kinds: Suffixes) -> Iterator[tuple[str, Iterator[bytes]]]:
    """The name and contents of a file, of `-`, or of zip members, chosen as a folder's are."""
    if str(path) == "-":
        yield "standard input", decompress(sys.stdin.buffer, "standard input")
        return
    with path.open("rb") as file:
        if not file.peek(4).startswith(b"PK\x03\x04"):
            yield str(path), decompress(file, str(path))
            return
        try:
            with zipfile.ZipFile(file) as archive:
                for name in _of_first_kind(path, sorted(archive.namelist()), kinds):
                    with archive.open(name) as member:
                        yield f"{path}/{name}", decompress(member, f"{path}/{name}")
        except (zipfile.BadZipFile, RuntimeError) as error:  # the second: a password, or a codec
            raise UserError(f"{path} cannot be unzipped: {error}.") from None


def decompress(file: Any, name: str) -> Iterator[bytes]:
    """The contents of a buffered binary file, whose first bytes say how it is compressed."""
    try:
        head = file.peek(8)
        if head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":
            yield from _zstd_chunks(file)
            return
        for magic, opener in _OPENERS.items():
            file = opener(file) if head.startswith(magic) else file
        while chunk := file.read1(_CHUNK_BYTES):
            yield chunk
    except EOFError:
        raise CutShort(f"{name} is cut short. Download or copy it again.") from None
    except _DAMAGE as error:
        raise UserError(f"{name} is damaged: {error}.") from None


def as_file(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkReader(iter(chunks)))


def as_utf8_file(name: str, chunks: Iterable[bytes]) -> io.BufferedReader:
    file = as_file(chunks)
    if file.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UserError(f"{name} is UTF-16. Save it as UTF-8.")
    return file


def suffix_of(name: str | PurePath) -> str:
    """The suffix under that of its compression, as the .csv of a.csv.gz."""
    path = PurePath(str(name).lower())
    return PurePath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix


def _of_first_kind(holder: Path, names: list[Name], kinds: Sequence[Suffixes]) -> list[Name]:
    for suffixes in kinds:
        if wanted := [name for name in names if _is_of_kind(PurePath(name), suffixes)]:
            return wanted
    known = dict.fromkeys(suffix for suffixes in kinds for suffix in suffixes)
    raise UserError(f"{holder} holds no {' or '.join(known)} file.")


def _is_of_kind(path: PurePath, suffixes: Suffixes) -> bool:
    may_hold_any_kind = "" if path.suffix.lower() in _COMPRESSED else ".zip"  # dump.gz, or a.zip
    return not path.name.startswith(".") and suffix_of(path) in (*suffixes, may_hold_any_kind)


def _zstd_chunks(file: Any) -> Iterator[bytes]:
    """Frame by frame, because the library's own readers return a cut file's prefix as if whole."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    frame = decompressor.decompressobj()
    while data := file.read(_ZSTD_INPUT_BYTES):
        while data:
            if frame.eof:
                frame = decompressor.decompressobj()
            yield frame.decompress(data)
            data = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(chunk))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size
