"""Tables as people have them: CSV and its cousins, JSON and Parquet, compressed or not."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chesslm.data import streams
from chesslm.data.columns import Columns, Headerless
from chesslm.utils.errors import UserError, excerpt

# Beside other tables, a .json file is usually their metadata. So it is a kind of its own.
USUAL, ARRAYS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"), (".json",)
SUFFIXES = USUAL + ARRAYS
# How R, Python, SQL, spreadsheets and PGN write a value that is missing.
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<NA>", "#N/A", "\\N", "?")
MAX_LINE_CHARACTERS = 1 << 24
BATCH_ROWS = 1024
_SEPARATORS = ",\t;|"
_LINES_ABOVE_HEADER = 50
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(\1\d{3})*")
_GROUPED_WITH_FRACTION = re.compile(_GROUPED.pattern + r"(?!\1)[.,]\d+")


@dataclass(slots=True)
class Row:
    """Stripped text under the caller's column names. An absent optional column has no key."""

    where: str  # the file and line, for messages
    cells: dict[str, str]
    decimal_comma: bool = False  # the table is separated by semicolons

    def number(self, column: str, whole: bool = False) -> float:
        """A cell as a finite number. `1,234` is taken only where it must be a `whole` number."""
        text = self.cells[column]
        digits = text.removesuffix("%").strip().replace("−", "-")
        if grouped := _GROUPED.fullmatch(digits):
            if whole or grouped[2] or grouped[1] not in ",.":
                digits = digits.replace(grouped[1], "")
            elif grouped[1] == "," and not self.decimal_comma:
                raise UserError(
                    f"{self.where}: {column} {text} could be read in two ways. "
                    "Write it with a decimal point and no thousands separator."
                )
        elif mixed := _GROUPED_WITH_FRACTION.fullmatch(digits):
            digits = digits.replace(mixed[1], "")
        try:
            value = float(digits.replace(",", ".")) / (100 if text.endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (whole and not value.is_integer()):
            kind = "a whole number" if whole else "a number"
            raise UserError(f"{self.where}: {column} is {text!r}, which is not {kind}.")
        return value


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    headerless: Headerless | None = None,
) -> Iterator[Row]:
    """Stream the rows of a file, folder or glob.

    Columns match as `Columns` says, in any order. Other columns, empty rows, a title above the
    header and a repeated header are passed over.
    """
    columns = Columns(tuple(required), tuple(optional), headerless)
    found, ignored = streams.files_of_kind(path, USUAL, ARRAYS)
    streams.note_ignored(path, ignored)
    for file in found:
        yield from rows_of(file, columns)


def rows_of(file: Path, columns: Columns) -> Iterator[Row]:
    if streams.is_parquet(file):
        yield from _parquet_rows(file, columns)
        return
    for name, chunks in streams.streams(file, USUAL, ARRAYS):
        yield from stream_rows(name, chunks, columns)


def stream_rows(name: str, chunks: Iterator[bytes], columns: Columns) -> Iterator[Row]:
    """The rows of one table in text."""
    lines = _lines(name, chunks)
    head = list(itertools.islice(lines, _LINES_ABOVE_HEADER))
    if is_json("".join(head)):
        return _json_rows(_json_records(name, head, lines), columns)
    return _separated_rows(name, head, lines, columns)


def is_json(text: str) -> bool:
    """Whether `text` starts as an object, or an array of them, does. A PGN comment does not."""
    return bool(re.match(r'\s*\[?\s*\{\s*"[^"\n]*"\s*:', text))


def has_header(text: str, columns: Columns) -> bool:
    """Whether `text` starts as a separated table with the required columns does."""
    head = text.splitlines()[:_LINES_ABOVE_HEADER]
    return not columns.missing(_find_header(head, columns)[2])


def split_file(path: Path, split: str) -> Path:
    """Where a folder of problems keeps one split."""
    return path / f"{split}.parquet"


def parquet_batches(path: Path, columns: Columns | Sequence[str]) -> Iterator[dict[str, Any]]:
    """A Parquet file in pieces, as Arrow arrays under the caller's column names."""
    import pyarrow.compute as pc

    with _open_parquet(path) as file:
        fields = list(_field_paths(file.schema_arrow))
        columns = columns if isinstance(columns, Columns) else Columns(tuple(columns))
        places = columns.locate([".".join(field) for field in fields], str(path))
        wanted = {column: fields[at] for column, at in places.items()}
        outermost = list(dict.fromkeys(field[0] for field in wanted.values()))
        for batch in file.iter_batches(BATCH_ROWS, columns=outermost):
            yield {
                column: pc.struct_field(batch[outer], inner) if inner else batch[outer]
                for column, (outer, *inner) in wanted.items()
            }


def read_parquet(path: Path) -> Any:
    """A whole Parquet file, as an Arrow table."""
    with _open_parquet(path) as file:
        return file.read()


def as_text(value: Any) -> str:
    """A cell's value. A list becomes words."""
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    # JSON can hold half of a surrogate pair, which UTF-8 cannot.
    text = str(value).encode(errors="replace").decode().strip().lstrip("\ufeff")
    return "" if text in MISSING else text


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _field_paths(fields: Any) -> Iterator[tuple[str, ...]]:
    import pyarrow as pa

    for field in fields:
        yield (field.name,)
        if pa.types.is_struct(field.type):
            yield from ((field.name, *inner) for inner in _field_paths(field.type))


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        flat[prefix + key] = value
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
    return flat


def _lines(name: str, chunks: Iterator[bytes]) -> Iterator[str]:
    text = io.TextIOWrapper(
        streams.as_utf8_file(name, chunks), "utf-8-sig", errors="replace", newline=""
    )
    while line := text.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise UserError(f"{name} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
        yield line


def _parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    numbers = itertools.count(1)
    for batch in parquet_batches(path, columns):
        for values in zip(*(array.to_pylist() for array in batch.values()), strict=True):
            cells = dict(zip(batch, map(as_text, values), strict=True))
            yield Row(f"{path}, row {next(numbers)}", cells)


def _json_records(name: str, head: list[str], rest: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Each line's object, or each item of one array, with its place. 1e234 stays text: an id."""
    lines, where, line = itertools.chain(head, rest), name, ""
    try:
        if "".join(head).lstrip().startswith("["):
            for number, record in enumerate(json.loads("".join(lines), parse_float=str), 1):
                yield (where := f"{name}, item {number}"), _flattened(record)
        for number, line in enumerate(lines, 1):
            where = f"{name}:{number}"
            if line.strip():
                yield where, _flattened(json.loads(line, parse_float=str))
    except (ValueError, AttributeError, RecursionError) as error:
        found = excerpt(line) if line else error
        raise UserError(f"{where} is not one JSON object, or an array of them: {found}.") from None


def _json_rows(records: Iterator[tuple[str, Any]], columns: Columns) -> Iterator[Row]:
    names: list[str] | None = None
    for where, record in records:
        if list(record) != names:
            names = list(record)
            places = columns.locate(names, where)
        values = list(record.values())
        yield Row(where, {column: as_text(values[at]) for column, at in places.items()})


def _find_header(head: list[str], columns: Columns) -> tuple[int, str, Sequence[str]]:
    """The line where the table starts, its separator and its columns; else the nearest miss."""
    tried, headerless = [], columns.headerless
    for start, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = [cell.strip() for cell in next(_reader([line], separator, strict=False), [])]
            names = (headerless and headerless(cells)) or cells
            if not columns.missing(names):
                return start, separator, names
            tried.append((start, separator, names))
            if len(cells) > 1 and len(columns.missing(cells)) < len(columns.required):
                headerless = None  # this is a header, though a faulty one
    return min(tried, key=lambda found: len(columns.missing(found[2])), default=(0, ",", []))


def _reader(lines: Any, separator: str, strict: bool) -> Any:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separated_rows(
    name: str, head: list[str], rest: Iterator[str], columns: Columns
) -> Iterator[Row]:
    start, separator, names = _find_header(head, columns)
    places = columns.locate(names, name)
    header = {column: names[at] for column, at in places.items()}
    reader = _reader(itertools.chain(head[start:], rest), separator, strict=True)
    line, needed = start + 1, max(places.values()) + 1
    try:
        for values in reader:
            where, line = f"{name}:{line}", start + reader.line_num + 1
            if not any(value.strip() for value in values):
                continue
            if len(values) < needed or "".join(values[len(names) :]).strip():
                raise UserError(f"{where} has {len(values)} cells, under {len(names)} columns.")
            cells = {column: as_text(values[at]) for column, at in places.items()}
            if cells != header:
                yield Row(where, cells, separator == ";")
    except csv.Error as error:
        raise UserError(f"{name}:{line} has a stray quote or is cut short: {error}.") from None
