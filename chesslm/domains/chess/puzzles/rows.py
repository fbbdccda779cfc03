"""Puzzles as rows of text, from tables in several layouts, from EPD and from PGN."""

import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import chess
import numpy as np

from chesslm.data import streams, tables
from chesslm.data.columns import Columns, MissingColumns, check_names
from chesslm.data.tables import Row
from chesslm.domains.chess.games.readers import BLOCK_BYTES, MAX_GAME_BYTES
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.pgn import FAULTS, read_pgn
from chesslm.domains.chess.rules.tags import FAULT, LENGTH, OFFSET, tag_pairs
from chesslm.domains.chess.rules.tokens import is_black_after, split_setup, to_uci
from chesslm.domains.chess.skipped import Skipped
from chesslm.utils.errors import UserError

ANSWER = "answer|solution|target|best_move|bm|move"
_GAME = "PGN|movetext|input|game|history|prompt"
_LICHESS = ("PuzzleId", "FEN", "Moves")
_QUALITY = ("Rating", "RatingDeviation", "Popularity", "NbPlays")
_OFFICIAL = (*_LICHESS, *_QUALITY, "Themes", "GameUrl", "OpeningTags")
_DEEPMIND = ("PuzzleId", "Rating", "PGN", "Solution", "FEN", "Moves")
_LABELS = (*_QUALITY, "Themes", "GameUrl", "GameId")
_HISTORIES = ("PGN", "movetext", "prompt")
# The columns that a table must have, and those that it may. The first layout that fits is taken.
_LAYOUTS = [
    (_LICHESS, (*_LABELS, *_HISTORIES)),
    ((ANSWER, "FEN"), ("PuzzleId", "id", *_LABELS, *_HISTORIES)),
    (("Moves", "FEN"), ("id", *_LABELS, *_HISTORIES)),
    ((ANSWER, _GAME), ("PuzzleId", "id", *_LABELS)),
]
_POSITION_FILES = (".epd", ".pgn")
_KINDS = tables.USUAL, _POSITION_FILES, tables.ARRAYS
_FEN = re.compile(r"(?:[1-8KQRBNPkqrbnp]{1,8}/){7}[1-8KQRBNPkqrbnp]{1,8}\s+[wb]\b")
_GAME_ID = re.compile(
    r"(?:^|lichess\.org/(?:\w+/)*)([A-Za-z0-9]{8})(?:[A-Za-z0-9]{4})?(?:/white|/black|/)?(?:[#?].*)?$"
)


def puzzle_rows(
    path: Path, names: Mapping[str, str], paper_filter: bool = False, skipped: Skipped | None = None
) -> Iterator[Row]:
    """The paper's filter is for Lichess's rows, and lets all others pass."""
    skipped = skipped or Skipped()
    found, ignored = streams.files_of_kind(path, *_KINDS)
    streams.note_ignored(path, ignored)
    for file in found:
        if streams.suffix_of(file) in _POSITION_FILES:
            yield from _position_rows(file, skipped)
            continue
        columns = _layout_of(file, names)
        is_filtered = paper_filter and columns.required == _LICHESS
        if is_filtered:
            columns = Columns((*_LICHESS, *_QUALITY), columns.optional, _headerless, names)
        for row in tables.rows_of(file, columns):
            if is_filtered and not _passes_paper_filter(row):
                skipped.add("filter", 1, row.where)
            else:
                yield row


def source_of(path: Path, names: Mapping[str, str]) -> str:
    """`lichess` for a table in Lichess's layout, and `table` for any other."""
    first = streams.files_of_kind(path, *_KINDS)[0][0]
    is_table = streams.suffix_of(first) not in _POSITION_FILES
    return "lichess" if is_table and _layout_of(first, names).required == _LICHESS else "table"


def game_of(row: Row) -> int:
    """The id of the row's game as shards store it, or 0."""
    for column in ("GameUrl", "GameId"):
        if match := _GAME_ID.search(row.cells.get(column, "")):
            return int.from_bytes(match[1].encode(), "little")
    return 0


def pgn_of(row: Row) -> str:
    cells, prompt = row.cells, row.cells.get("prompt", "")
    # The paper's tables hold the game as the model's prompt. Other prompts are instructions.
    prompt = prompt if prompt.endswith("<T>") or prompt.startswith("1.") else ""
    game = cells.get(_GAME) or cells.get("PGN") or cells.get("movetext") or prompt
    return game.removesuffix("<T>")


def moves_of(row: Row) -> list[str]:
    """Without move numbers, a result, or the brackets of a list."""
    text = re.sub(
        r"\d+\.+|1-0|0-1|1/2-1/2|\*", " ", row.cells.get(ANSWER) or row.cells.get("Moves", "")
    )
    return re.findall(r"[^\s,'\"\[\]]+", text)


def rating_of(row: Row) -> int | None:
    if not row.cells.get("Rating"):
        return None
    rating = row.number("Rating", whole=True)
    if not 0 <= rating < 10_000:
        raise UserError(f"{row.where}: Rating {row.cells['Rating']} is out of range.")
    return int(rating)


def themes_of(row: Row) -> list[str]:
    return re.findall(r"\w+", row.cells.get("Themes", ""))


def _layout_of(file: Path, names: Mapping[str, str]) -> Columns:
    check_names(names, (column for layout in _LAYOUTS for part in layout for column in part))
    errors = []
    for required, optional in _LAYOUTS:
        columns = Columns(required, optional, _headerless, names)
        try:
            next(tables.rows_of(file, columns), None)
        except MissingColumns as error:
            errors.append(error)
        else:
            return columns
    raise UserError(
        f"{errors[0]} A table of puzzles is in Lichess's layout, or has an answer beside a FEN or "
        "a PGN. Name yours as in columns={FEN:board,answer:key}."
    )


def _headerless(cells: list[str]) -> Sequence[str] | None:
    if len(cells) == len(_DEEPMIND) and _FEN.match(cells[4]):
        return _DEEPMIND
    if len(cells) >= len(_OFFICIAL) - 1 and _FEN.match(cells[1]):
        # Newer files add columns. Only a game begins with a tag or a first move.
        extra = ["PGN" if cell.startswith(("[", "1.")) else "" for cell in cells[9:]]
        return (*_OFFICIAL[:9], *extra, "")
    return ("FEN", "answer") if len(cells) == 2 and _FEN.match(cells[0]) else None


def _passes_paper_filter(row: Row) -> bool:
    if not all(row.cells[column] for column in _QUALITY):
        return False
    rating, deviation, popularity, plays = (row.number(column, whole=True) for column in _QUALITY)
    return rating > 800 and deviation <= 100 and popularity >= 0 and plays >= 50


def _position_rows(file: Path, skipped: Skipped) -> Iterator[Row]:
    for name, chunks in streams.streams(file, _POSITION_FILES):
        text = io.TextIOWrapper(streams.as_utf8_file(name, chunks), "utf-8-sig", errors="replace")
        read = _epd_rows if streams.suffix_of(name) == ".epd" else _pgn_rows
        yield from read(name, text, skipped)


def _epd_rows(name: str, text: io.TextIOWrapper, skipped: Skipped) -> Iterator[Row]:
    """`bm` may list several moves, each a whole answer. `dm` is the length of a mate."""
    for number, line in enumerate(text, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        # Some files keep a FEN's two counters, which EPD has not.
        epd = re.sub(r"^((?:\S+\s+){4})\d+\s+\d+\s", r"\1", line.strip())
        try:
            board, operations = chess.Board.from_epd(epd)
        except ValueError:
            skipped.add("unreadable_epd", 1, f"{name}:{number}", line)
            continue
        cells = {key: tables.as_text(operations.get(key)) for key in ("id", "bm", "dm")}
        variation = tables.as_text(operations.get("pv"))
        if not cells["dm"].isdecimal() or len(variation.split()) != 2 * int(cells["dm"]) - 1:
            variation = ""  # only a whole mate is a solution
        yield Row(f"{name}:{number}", cells | {"FEN": board.fen(), ANSWER: variation})


def _pgn_rows(name: str, text: io.TextIOWrapper, skipped: Skipped) -> Iterator[Row]:
    """A game's main line is the solution."""
    for number, (game, line, fault) in enumerate(_pgn_games(name, text), 1):
        where = f"{name}, game {number}"
        tags = tag_pairs(game)
        if "fen" not in tags:
            skipped.add("no_fen_tag", 1, where)
        elif fault:
            skipped.add(fault, 1, where)
        else:
            # Whoever moves first and wins is the solver, however many moves there are.
            is_winner = tags.get("result") == (
                "0-1" if is_black_after(split_setup(line)[0]) else "1-0"
            )
            moves = {ANSWER if is_winner else "Moves": " ".join(to_uci(line))}
            yield Row(where, {"FEN": tags["fen"], "id": tags.get("puzzleid", "")} | moves)


def _pgn_games(name: str, text: io.TextIOWrapper) -> Iterator[tuple[bytes, bytes, str]]:
    """Each game's text, its line in tokens, and its fault if it has one."""
    data, is_final = b"", False
    while not is_final:
        if len(data) > MAX_GAME_BYTES:
            raise UserError(f"{name} has a game of over {MAX_GAME_BYTES >> 20} MiB.")
        more = text.read(BLOCK_BYTES).encode()
        data, is_final = data + more, not more
        tokens, records, used = read_pgn(as_array(data), is_final)
        bounds = itertools.pairwise([*records[:, OFFSET], used])
        lines = np.split(tokens, records[:, LENGTH].cumsum())
        for (start, end), line, fault in zip(bounds, lines, records[:, FAULT], strict=False):
            yield data[start:end], line[1:-1].tobytes(), FAULTS[fault]
        data = data[used:]
