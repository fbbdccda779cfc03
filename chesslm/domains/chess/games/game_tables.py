"""Games from tables. Each row is written out as PGN, so that one parser judges every game."""

import datetime
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chesslm.data import tables
from chesslm.data.columns import Columns, WrongColumns, check_names
from chesslm.domains.chess.games.filters import SPEEDS
from chesslm.domains.chess.games.game_batch import GameBatch
from chesslm.domains.chess.games.readers import parse
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.utils.errors import UserError
from chesslm.utils.threads import ordered_map

_MOVES = "movetext|moves|pgn|transcript|moves_san|moves_uci|san|uci"
_SETUP_COLUMNS = ("initialFen", "initial_setup")
_SPEED_COLUMNS = ("speed", "time_class")
# Each tag is taken from the first of its columns that has a value. Dotted names are the API's.
_TAG_COLUMNS = {
    "GameId": ("GameId", "id"),
    "Site": ("Site",),
    "LichessURL": ("LichessURL", "GameUrl", "url"),
    "WhiteElo": ("WhiteElo", "white_rating", "players.white.rating"),
    "BlackElo": ("BlackElo", "black_rating", "players.black.rating"),
    "Date": ("Date", "createdAt", "end_time"),
    "UTCDate": ("UTCDate",),
    "TimeControl": ("TimeControl", "increment_code", "clock.initial", *_SPEED_COLUMNS),
    "Variant": ("Variant", "rules"),
    "FEN": (*_SETUP_COLUMNS, "FEN"),
}
_OPTIONAL = (*itertools.chain(*_TAG_COLUMNS.values()), "clock.increment")
# As in ['e4', 'e5'] or e4,e5, which is how a list comes out in a CSV file.
_LISTED_MOVES = r"""^\s*(\[\s*['"\]]|\[?[A-Za-z]\w+,)"""
_HAS_TAGS = r'^\[\w+ "'
_LEADING_SEMICOLON = r"^;\s*\S*\d"  # before a move or its number, and so not a comment
_GROUPED_RATING = r"^\d\D\d"  # as in 1,512 or 1.5e3, which a tag's reader would take for 1
# Seconds or milliseconds since 1970.
_UNIX_TIME = r"^(1\d{9}(\d{3})?(\.\d+)?|1\.\d+[Ee]\+?(0?9|12))$"


class _Rows(NamedTuple):
    columns: dict[str, pa.Array]
    where: Callable[[int], str]  # names a row for the user
    end: int  # the number of rows in the table up to here


def game_columns(column: str | None = None, names: Mapping[str, str] | None = None) -> Columns:
    check_names(names or {}, (_MOVES, *_OPTIONAL))
    optional = tuple(name for name in _OPTIONAL if name != column)
    return Columns((column or _MOVES,), optional, names=names or {})


def parquet_rows(path: Path, wanted: Columns) -> Iterator[_Rows]:
    end = 0
    for arrays in tables.parquet_batches(path, wanted):
        first, end = end, end + len(arrays[wanted.required[0]])
        yield _Rows(arrays, _row_namer(path, first), end)


def text_rows(name: str, chunks: Iterator[bytes], wanted: Columns) -> Iterator[_Rows]:
    end, stream = 0, tables.stream_rows(name, chunks, wanted)
    while rows := list(itertools.islice(stream, tables.BATCH_ROWS)):
        end += len(rows)
        names = {key for row in rows for key in row.cells}
        arrays = {key: _strings([row.cells.get(key, "") for row in rows]) for key in names}
        yield _Rows(arrays, [row.where for row in rows].__getitem__, end)


def _row_namer(path: Path, first: int) -> Callable[[int], str]:
    return lambda row: f"{path}, row {first + row + 1}"


def table_games(
    pieces: Iterator[_Rows], wanted: Columns, workers: int | None, start: int
) -> Iterator[GameBatch]:
    def parse_rows(rows: _Rows) -> GameBatch:
        games = _as_pgn(rows, wanted.required[0])
        ends = np.cumsum(pc.binary_length(games).to_numpy())

        def locate(offset: int) -> str:
            return rows.where(int(np.searchsorted(ends, offset, "right")))

        text = as_array(b"".join(games.cast(pa.binary()).to_pylist()))
        batch = parse(text, True, locate, ends)[0]
        batch.resume_at = rows.end
        return batch

    try:
        yield from ordered_map(parse_rows, (rows for rows in pieces if rows.end > start), workers)
    except WrongColumns as error:
        raise UserError(f"{error} Give `games` the column of moves as column=.") from None


def _as_pgn(rows: _Rows, moves_column: str) -> pa.Array:
    cells = {name: _as_strings(array) for name, array in rows.columns.items()}
    moves = _mend(cells.pop(moves_column), _LISTED_MOVES, lambda cell, _: _without_commas(cell))
    # Semicolons go before each game, and a cell may hold several. A result ends one just as well.
    moves = _mend(moves, _LEADING_SEMICOLON, lambda cell, _: cell[1:].replace(";", " * "))
    if "FEN" in cells:  # beside a whole PGN or a starting position, it is the last position
        is_last = pc.or_(
            pc.match_substring_regex(moves, _HAS_TAGS), bool(cells.keys() & _SETUP_COLUMNS)
        )
        cells["FEN"] = pc.if_else(is_last, "", cells["FEN"])
    parts = []
    for tag, values in _tag_values(cells, rows.where).items():
        parts += [f'[{tag} "', values, '"]\n']
    # With a tag, a row that has no moves is still counted.
    return pc.binary_join_element_wise('[Row ""]\n', *parts, moves, "\n", "")


def _tag_values(cells: dict[str, pa.Array], where: Callable[[int], str]) -> dict[str, pa.Array]:
    def rating(cell: str, row: int) -> str:
        return f"{tables.Row(where(row), {'rating': cell}).number('rating', whole=True):.0f}"

    if {"clock.initial", "clock.increment"} <= cells.keys():
        clock = pc.binary_join_element_wise(cells["clock.initial"], cells["clock.increment"], "+")
        # pandas writes 180.0 in a column that has gaps.
        cells["clock.initial"] = pc.replace_substring_regex(clock, r"\.\d+|^\+$", "")
    if "increment_code" in cells:  # its clock is in minutes
        cells["increment_code"] = _mend(cells["increment_code"], r"^\d+\+\d+$", _in_seconds)
    # Where the clock is not given, the shortest of that speed stands for it.
    for name in cells.keys() & _SPEED_COLUMNS:
        cells[name] = _mend(cells[name], ".", lambda cell, _: f"{SPEEDS.get(cell.lower(), 0)}")
    values: dict[str, pa.Array] = {}
    for tag, names in _TAG_COLUMNS.items():
        for column in (cells[name] for name in names if name in cells):
            earlier = values.get(tag, column)
            values[tag] = pc.if_else(pc.equal(earlier, ""), column, earlier)
    for tag in values.keys() & {"WhiteElo", "BlackElo"}:
        values[tag] = _mend(values[tag], _GROUPED_RATING, rating)
    if "Date" in values:
        values["Date"] = _mend(values["Date"], _UNIX_TIME, lambda cell, _: _day(cell))
    return {
        tag: _mend(column, r'["\r\n]', lambda cell, _: re.sub(r'["\r\n]', " ", cell))
        for tag, column in values.items()
    }


def _mend(cells: pa.Array, pattern: str, rewrite: Callable[[str, int], str]) -> pa.Array:
    """Rewrite the cells that match, given each and its row. The rest never leave Arrow."""
    matches = pc.match_substring_regex(cells, pattern)
    if not matches.true_count:
        return cells
    rewritten = map(
        rewrite, cells.filter(matches).to_pylist(), pc.indices_nonzero(matches).to_pylist()
    )
    return pc.replace_with_mask(cells, matches, _strings(list(rewritten)))


def _in_seconds(clock: str, row: int) -> str:
    minutes, _, increment = clock.partition("+")
    return f"{60 * int(minutes)}+{increment}"


def _without_commas(listed: str) -> str:
    return re.sub(r"""[][,'"]""", " ", listed)


def _day(unix_time: str) -> str:
    seconds = float(unix_time) / (1000 if float(unix_time) >= 1e12 else 1)
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y.%m.%d}"


def _strings(cells: list[str]) -> pa.Array:
    # JSON can spell half a character, which Arrow refuses.
    return pa.array([cell.encode(errors="replace") for cell in cells], pa.string())


def _as_strings(array: pa.Array) -> pa.Array:
    try:
        if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
            array = pc.binary_join(array.cast(pa.list_(pa.string())), " ")
        cells = pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null(""))
        return pc.if_else(pc.is_in(cells, pa.array(tables.MISSING)), "", cells)
    except pa.ArrowException:  # a type that Arrow cannot write as text
        return _strings([tables.as_text(value) for value in array.to_pylist()])
