"""A set's tables of puzzles: choosing among their rows, and finding those rows' games."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from chesslm.data.tables import Row
from chesslm.domains.chess import lichess
from chesslm.domains.chess.games.game_batch import GameBatch, lichess_id
from chesslm.domains.chess.games.sources import sources_at
from chesslm.domains.chess.puzzles.checking import Candidate, Histories, check_rows, games_by_id
from chesslm.domains.chess.puzzles.rows import game_of, pgn_of, puzzle_rows, source_of
from chesslm.domains.chess.puzzles.selection import choose
from chesslm.domains.chess.rules.tokens import split_setup
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.domains.chess.skipped import Skipped
from chesslm.utils.errors import UserError


class Tables:
    """The test table and the main one. Each is streamed several times, rather than held."""

    def __init__(self, settings: PuzzlesSettings, downloads: Path) -> None:
        self.settings, self.path = settings, settings.input
        self.histories: Histories = {}
        self.chosen: set[int] | None = None
        if settings.source:
            self.path = lichess.download_puzzle_table(settings.database_url, downloads)
        fetches = settings.fetches_games
        games = _games_at(settings.history, settings.workers)
        if settings.history and not fetches:
            self.histories = games_by_id(games, self._wanted_games())
        if settings.keep:
            usable = (each for each in enumerate(self._rows()) if self._has_game(each[1]))
            self.chosen = choose(usable, settings.keep, settings)
        if fetches:  # only the chosen rows' games are fetched
            wanted = self._wanted_games()
            at_hand = games_by_id(games, wanted)
            missing = [lichess_id(game) for game in wanted if game not in at_hand]
            fetched = lichess.export_games(settings.api_url, missing, downloads)
            self.histories = games_by_id(fetched, wanted) | at_hand

    def candidates(self, skipped: Skipped) -> Iterator[Candidate]:
        if test := self.settings.test:
            yield from self._checked(test, "test_table", self._test_rows(skipped), skipped)
        if self.path:
            source = source_of(self.path, self.settings.columns)
            yield from self._checked(self.path, source, self._rows(skipped), skipped)

    def _checked(
        self, path: Path, source: str, rows: Iterator[Row], skipped: Skipped
    ) -> Iterator[Candidate]:
        shown, has_history = tqdm(rows, source, leave=False, disable=None), set()
        for candidate in check_rows(shown, source, self.histories, skipped):
            has_history.add(not split_setup(candidate.history)[0])
            yield candidate
        if not has_history:
            raise UserError(f"No usable puzzle in {path}. Skipped: {skipped}.")
        if self.settings.history and True not in has_history:
            raise UserError(
                f"No puzzle in {path} comes from the games of history=, so only a model with "
                "prompt=position could read them. For one of those, leave history= out."
            )

    def _test_rows(self, skipped: Skipped | None = None) -> Iterator[Row]:
        path = self.settings.test
        return puzzle_rows(path, self.settings.columns, skipped=skipped) if path else iter(())

    def _rows(self, skipped: Skipped | None = None) -> Iterator[Row]:
        """Those that pass the filter and, once `keep=` has chosen, are chosen."""
        names, is_filtered = self.settings.columns, self.settings.filter == "study"
        rows = puzzle_rows(self.path, names, is_filtered, skipped) if self.path else ()
        for number, row in enumerate(rows):
            if self.chosen is None or number in self.chosen:
                yield row
            elif skipped is not None:
                skipped.add("not_chosen" if self._has_game(row) else "no_history")

    def _wanted_games(self) -> np.ndarray:
        rows = itertools.chain(self._test_rows(), self._rows())
        games = (game_of(row) for row in rows if not pgn_of(row))
        return np.unique(np.fromiter(filter(None, games), np.int64))

    def _has_game(self, row: Row) -> bool:
        """Given `history=`, `keep=` chooses among the puzzles whose games are known."""
        is_joined = self.settings.history and not self.settings.fetches_games
        return not is_joined or bool(pgn_of(row) or self.histories.get(game_of(row)))


def _games_at(paths: list[Path], workers: int | None) -> Iterator[GameBatch]:
    for source in [each for path in paths for each in sources_at(path, workers)]:
        yield from tqdm(source(0), "Joining", leave=False, disable=None)
