"""Puzzles from Lichess's tables: each is joined to its game, replayed and checked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chesslm.data.tables import Row, read_table
from chesslm.domains.chess.games.game_batch import GameBatch, Skipped
from chesslm.domains.chess.games.readers import bad_text
from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.keys import KeySet, final_key, joined, line_keys, placement_key
from chesslm.domains.chess.rules.pgn import FAULTS, read_pgn
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import MATE, split_moves
from chesslm.utils.errors import UserError

_REQUIRED = ("PuzzleId", "FEN", "Moves")
_QUALITY = ("Rating", "RatingDeviation", "Popularity", "NbPlays")
_OFFICIAL = (*_REQUIRED, *_QUALITY, "Themes", "GameUrl", "OpeningTags")
_DEEPMIND = ("PuzzleId", "Rating", "PGN", "Solution", "FEN", "Moves")
_OPTIONAL = (*_QUALITY, "Themes", "GameUrl", "GameId", "PGN", "movetext", "prompt")
_FEN = re.compile(
    r"((?:[1-8KQRBNPkqrbnp]{1,8}/){7}[1-8KQRBNPkqrbnp]{1,8})\s+([wb])\b(?:.*\s(\d{1,9})$)?"
)
_GAME = re.compile(r"(?:^|/)([A-Za-z0-9]{8})(?:[A-Za-z0-9]{4})?(?:/white|/black|/)?(?:[#?].*)?$")
_HOW_TO_GET_HISTORIES = (
    "A prompt is the game up to the puzzle, and this table has no PGN column. Either\n"
    "  add history=<PGN files or a games folder that hold those games>,\n"
    "  use source=lichess keep=<count> in place of input=, which fetches them, or\n"
    "  give input= the Parquet files of the Hugging Face set Lichess/chess-puzzles-with-games."
)
Histories = dict[int, bytes]  # games' moves, by id


class Candidate(NamedTuple):
    """A sound puzzle that has no split yet."""

    id: str
    source: str
    rating: int | None
    themes: str
    history: bytes
    solution: bytes
    position: int  # its key
    game: int  # its game's id, or else a hash that stands for it


def games_by_id(batches: Iterable[GameBatch], wanted: np.ndarray) -> Histories:
    """The first game with each of the wanted ids."""
    is_wanted = KeySet(wanted)
    found: Histories = {}
    for batch in batches if is_wanted else ():
        batch = batch.select(is_wanted.contains(batch.info["id"]))
        for game, moves in zip(batch.info["id"].tolist(), batch.moves(), strict=True):
            found.setdefault(game, moves)
    return found


class _Unusable(Exception):
    def __init__(self, reason: str, found: str = "") -> None:
        self.reason, self.found = reason, found  # why a row is skipped, and the text at fault


def puzzle_rows(
    path: Path, paper_filter: bool = False, skipped: Skipped | None = None
) -> Iterator[Row]:
    required = (*_REQUIRED, *_QUALITY) if paper_filter else _REQUIRED
    for row in read_table(path, required, _OPTIONAL, _columns_without_header):
        if not paper_filter or _passes_paper_filter(row):
            yield row
        elif skipped is not None:
            skipped.add("filter", 1, row.where)


def game_of(row: Row) -> int:
    """The id of the row's game as shards store it, or 0."""
    for column in ("GameUrl", "GameId"):
        if match := _GAME.search(row.cells.get(column, "")):
            return int.from_bytes(match[1].encode(), "little")
    return 0


def pgn_of(row: Row) -> str:
    return row.cells.get("PGN") or row.cells.get("movetext") or _game_in_prompt(row)


def rating_of(row: Row) -> int | None:
    if row.cells.get("Rating", "") in ("", "?"):
        return None
    rating = row.number("Rating", whole=True)
    if not 0 <= rating < 10_000:
        raise UserError(f"{row.where}: Rating {row.cells['Rating']} is out of range.")
    return int(rating)


def themes_of(row: Row) -> list[str]:
    return re.findall(r"\w+", row.cells.get("Themes", ""))


def check_rows(
    rows: Iterable[Row], source: str, histories: Histories | None, skipped: Skipped
) -> Iterator[Candidate]:
    for row in rows:
        if histories is None and not (row.cells.keys() & {"PGN", "movetext"} or pgn_of(row)):
            raise UserError(f"{row.where}: {_HOW_TO_GET_HISTORIES}")
        try:
            yield _check(row, source, histories)
        except _Unusable as unusable:
            skipped.add(unusable.reason, 1, row.where, unusable.found)


def _columns_without_header(cells: list[str]) -> Sequence[str] | None:
    if len(cells) == len(_DEEPMIND) and _FEN.match(cells[4]):
        return _DEEPMIND
    if len(cells) >= len(_OFFICIAL) - 1 and _FEN.match(cells[1]):
        # Newer files add columns. Only a game begins with a tag or a first move.
        extra = ["PGN" if cell.startswith(("[", "1.")) else "" for cell in cells[9:]]
        return (*_OFFICIAL[:9], *extra, "")
    return None


def _game_in_prompt(row: Row) -> str:
    """The paper's tables hold the game as the model's prompt. Other prompts are instructions."""
    prompt = row.cells.get("prompt", "")
    return prompt.removesuffix("<T>") if prompt.endswith("<T>") or prompt.startswith("1.") else ""


def _passes_paper_filter(row: Row) -> bool:
    if not all(row.cells[column] for column in _QUALITY):
        return False
    rating, deviation, popularity, plays = (row.number(column, whole=True) for column in _QUALITY)
    return rating > 800 and deviation <= 100 and popularity >= 0 and plays >= 50


def _game_for(row: Row, histories: Histories | None) -> tuple[bytes, int]:
    game = game_of(row)
    if text := pgn_of(row):
        data = as_array(text.encode(errors="replace"))
        tokens, records, _ = read_pgn(data, True)
        if len(records) != 1:
            raise _Unusable("history_not_one_game", text)
        if fault := records[0, tags.FAULT]:
            raise _Unusable(f"history_{FAULTS[fault]}", bad_text(data, records[0]))
        return tokens[1:-1].tobytes(), game or int(records[0, tags.GAME_ID])
    if histories is None or (moves := histories.get(game)) is None:
        raise _Unusable("no_history")
    return moves, game


def _check(row: Row, source: str, histories: Histories | None) -> Candidate:
    fen, line = _FEN.match(row.cells["FEN"]), re.findall(r"[^\s,'\"\[\]]+", row.cells["Moves"])
    if not fen:
        raise _Unusable("unreadable_fen", row.cells["FEN"])
    if len(line) < 2 or len(line) % 2:
        raise _Unusable("solution_ends_on_reply", row.cells["Moves"])
    moves, game = _game_for(row, histories)
    black = fen[2] == "b"
    key = placement_key(as_array(fen[1].encode()), black)
    plies = (np.flatnonzero(line_keys(*joined([moves]))[0] == key) + 1).tolist()
    if not plies:
        raise _Unusable("history_misses_position")
    # A position may recur. The FEN's move number says which time is meant.
    stated = 2 * (int(fen[3] or 0) - 1) + black
    before = b"".join(split_moves(moves)[: stated if stated in plies else plies[-1]])
    try:
        set_up, *solution = split_moves(Position.after(before).spell(line))
    except ValueError:
        raise _Unusable("illegal_solution", row.cells["Moves"]) from None
    themes = themes_of(row)
    if "mate" in themes and solution[-1][-1] != MATE:
        raise _Unusable("mate_not_reached")
    position = final_key(before + set_up)
    name = row.cells["PuzzleId"] or f"{position % 2**64:016x}"
    described = (name, source, rating_of(row), " ".join(themes))
    return Candidate(*described, before + set_up, b"".join(solution), position, game or position)
