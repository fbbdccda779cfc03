"""Which files hold games, and in which format. The content decides, more than the name."""

import functools
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from chesslm.data import streams, tables
from chesslm.data.columns import Columns
from chesslm.domains.chess.games.game_batch import GameBatch, stored_batches
from chesslm.domains.chess.games.game_tables import (
    game_columns,
    parquet_rows,
    table_games,
    text_rows,
)
from chesslm.domains.chess.games.layouts import find_layout
from chesslm.domains.chess.games.readers import Source, pgn_batches, up_to_cut
from chesslm.domains.chess.games.token_arrays import TOKEN_ARRAY, array_batches
from chesslm.store.contract import kind_of, read_result
from chesslm.utils.errors import UserError

# Beside these, other files are most often notes, puzzles or the same games again.
_USUAL = (".pgn", ".parquet", TOKEN_ARRAY)
_OTHERS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt")
_HEAD_BYTES = 1 << 18
# In a CSV cell, a tag's quotes are doubled.
_TAG_LINE = re.compile(rb"""(?:^(?:\xef\xbb\xbf)?|[\r\n])[ \t]*\[\s*\w+\s*"(?!"[^\]])""")

log = logging.getLogger(__name__)


def game_files(path: Path, columns: Columns) -> list[Path]:
    """Those of a file, folder or glob that are to be read. The others are named in a note."""
    found, ignored = streams.files_of_kind(path, _USUAL, _OTHERS)
    # If none seems to hold games, reading them says what they hold instead.
    wanted = [file for file in found if len(found) == 1 or _may_hold_games(file, columns)] or found
    streams.note_ignored(path, sorted({*ignored, *found} - {*wanted}))
    return wanted


def sources_at(
    path: Path, workers: int | None, partial: bool = False, columns: Columns | None = None
) -> list[Source]:
    if kind_of(path):
        read_result(path, "games")
        return [lambda start: stored_batches(path, start=start)]
    columns = columns or game_columns()
    wanted = set(game_files(path, columns))
    # A checkpoint counts sources, so a file that is passed over keeps its place among them.
    return [
        functools.partial(_file_batches, file, workers, partial, columns)
        if file in wanted
        else lambda start: iter(())
        for file in streams.files_of_kind(path, _USUAL, _OTHERS)[0]
    ]


def _may_hold_games(file: Path, columns: Columns) -> bool:
    if streams.suffix_of(file) in (*_USUAL, ".zip") or streams.is_parquet(file):
        return True
    for _, chunks in streams.streams(file, (".pgn",), _OTHERS):
        head = _head(up_to_cut(chunks, partial=True))[0]
        text = head.decode("utf-8-sig", "replace")
        if tables.is_json(text):
            keys = re.findall(r'"([^"\n]*)"\s*:', text)
            return not columns.missing(keys)
        is_table = tables.has_header(text, columns)
        return bool(is_table or _TAG_LINE.search(head) or find_layout(head).has_games)
    return False


def _file_batches(
    path: Path, workers: int | None, partial: bool, columns: Columns, start: int
) -> Iterator[GameBatch]:
    if path.suffix.lower() == TOKEN_ARRAY:
        yield from array_batches(path, start)
        return
    if streams.suffix_of(path) == TOKEN_ARRAY:
        raise UserError(f"{path} is a compressed array. Unpack it first.")
    if streams.is_parquet(path):
        yield from table_games(parquet_rows(path, columns), columns, workers, start)
        return
    # A zip file has many streams: `start` holds the stream's number above the place in it.
    first_stream, first_place = divmod(start, 1 << 32)
    for number, (name, chunks) in enumerate(streams.streams(path, (".pgn",), _OTHERS)):
        if number >= first_stream:
            place = first_place if number == first_stream else 0
            for batch in _stream_batches(name, chunks, workers, partial, columns, place):
                if batch.resume_at is not None:
                    batch.resume_at += number << 32
                yield batch


def _stream_batches(
    name: str,
    chunks: Iterator[bytes],
    workers: int | None,
    partial: bool,
    columns: Columns,
    start: int,
) -> Iterator[GameBatch]:
    head, chunks = _head(up_to_cut(chunks, partial))
    if _TAG_LINE.search(head):
        return pgn_batches(name, chunks, workers, partial, start)
    text = head.decode("utf-8-sig", "replace")
    if not (tables.is_json(text) or tables.has_header(text, columns)):
        layout = find_layout(head)
        if layout.doubt:
            log.warning(
                "%s is taken to mean that %s. In that case, number the moves.", name, layout.doubt
            )
        # Failing all else, the reader that its name suggests will best say what is wrong.
        if layout.has_games or streams.suffix_of(name) not in tables.SUFFIXES:
            return pgn_batches(name, chunks, workers, partial, start, layout.game_end)
    if partial:
        raise UserError(f"{name} is a table, and partial=true is only for PGN or lines of moves.")
    return table_games(text_rows(name, chunks, columns), columns, workers, start)


def _head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A stream's first lines, and the whole stream again."""
    start = bytearray()
    while len(start) <= _HEAD_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    head = bytes(start[:_HEAD_BYTES])
    if len(start) > _HEAD_BYTES:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
    return head, itertools.chain([bytes(start)], chunks)
