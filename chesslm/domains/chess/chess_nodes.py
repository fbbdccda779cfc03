"""A chess study's data: games/all -> puzzles -> games/clean."""

from pathlib import Path
from typing import Any

from chesslm.domains.chess.rules.tokens import PRETRAIN_VOCAB_SIZE
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.model.card import prompt_of
from chesslm.store.contract import is_done, kind_of, read_result
from chesslm.study.data_nodes import CORPUS_TOKENS_PER_SECOND, DataNodes
from chesslm.study.node import Node
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.lazy import lazy

# Past this size, each raw file is a node of its own, so that a cluster reads them side by side.
PARALLEL_BYTES = 1 << 30
_MONTH_TOKENS = 2e10
_SELFPLAY_GAME_TOKENS = {"history": 230, "position": 47}  # as pretraining reads them
_ROW_TOKENS_PER_TOKEN = 2.7  # a position comes before every ten plies
# For a dry run. Mining is in core-seconds for each puzzle kept, for mates in one, two and three.
_MATE_SECONDS, _TACTIC_SECONDS = (5e-4, 2e-3, 2e-2), 2.0
_LICHESS_PUZZLES, _TABLE_SECONDS, _READ_PER_KEPT = 5e6, 300, 2
_JOINED_TOKENS_PER_SECOND, _FETCHED_GAMES_PER_SECOND = 2e8, 20
# Upper bounds, from PGN without comments.
_TOKENS_PER_BYTE = {"plain": 0.7, "compressed": 2.5}
_PLAIN = (".pgn", ".txt", ".csv", ".tsv", ".jsonl", ".ndjson")
_game_files = lazy("chesslm.domains.chess.games.sources:game_files")  # these import Numba
_game_columns = lazy("chesslm.domains.chess.games.game_tables:game_columns")
_source_of = lazy("chesslm.domains.chess.puzzles.rows:source_of")


class ChessNodes(DataNodes):
    def add_problems(self) -> Node | Path:
        settings, keys = self.settings, self.problem_keys
        self.all_games = self._all_games()  # puzzles are mined from these, and joined to them
        if folder := self.prepared_problems():
            return folder
        own = {"input": settings.puzzles, "test": settings.test_puzzles, "mine": self.all_games}
        if settings.puzzles:
            keys = keys | {"source": None}
        has_table = settings.puzzles or settings.test_puzzles or keys["source"]
        if settings.prompt == "position":  # it needs no puzzle's game
            keys = keys | {"fetch_missing": bool(keys["fetch_missing"])}
        elif has_table and not keys["history"]:
            own["history"] = self.all_games
        return self.nodes.add("puzzles", "puzzles", keys, seed=settings.seed, **own)

    def add_corpus(self) -> Node:
        # A prepared folder has not met the study's filters yet.
        filters = self._source_keys() if isinstance(self.all_games, Path) else {}
        keys = filters | {"workers": self.corpus_keys["workers"]}
        own = {"input": self.all_games, "exclude": self.problems, **self._prompt_key()}
        return self.nodes.add("games/clean", "games", keys, **own)

    def add_other_corpus(self, suffix: str, changes: dict[str, Any]) -> Node:
        if changes.keys() & {"val", "val_share", "mine_share", "exclude"}:
            raise UserError(
                "All runs share one split of the games: vary only its source or filters."
            )
        # From the source again: the study's own filters may have dropped what this run wants.
        keys = self._source_keys()
        own: dict[str, Any] = {"input": self.settings.games or [], "seed": self.settings.seed}
        if changes.keys() & {"input", "source"}:
            keys, own = keys | {"source": None, "months": []}, {}
        name, own = f"games/clean{suffix}", own | {"val": self.corpus, **self._prompt_key()}
        return self.nodes.add(name, "games", keys | changes, exclude=self.problems, **own)

    def planned_sources(self, problem_settings: PuzzlesSettings) -> list[str]:
        table = problem_settings.input
        table_source = _source_of(table, problem_settings.columns) if table else "lichess"
        present = {
            "mined": problem_settings.mined,
            "balanced": problem_settings.mined and problem_settings.balanced_share,
            "generated": problem_settings.generated and self.settings.prompt == "position",
            table_source: table or problem_settings.source,
            "test_table": problem_settings.test,
        }
        return [source for source, is_present in present.items() if is_present]

    def full_copies(self) -> list[str]:
        return ["games/all", "games/clean"]

    def train_tokens(self) -> float:
        games = self.all_games
        growth = _ROW_TOKENS_PER_TOKEN if self.settings.prompt == "position" else 1
        folder = games if isinstance(games, Path) else self.nodes.out / games.name
        if isinstance(games, Path) or is_done(folder):
            result = read_result(folder)
            if result["prompt"] == self.settings.prompt == "position":
                return result["train_row_tokens"]
            return result["train_tokens"] * growth
        keys, given = games.settings, self.settings.games
        if given and not kind_of(given):
            tokens = sum(
                path.stat().st_size
                * _TOKENS_PER_BYTE["plain" if path.suffix in _PLAIN else "compressed"]
                for path in files.expand(given)
            )
        elif keys.source == "selfplay":
            tokens = keys.games * _SELFPLAY_GAME_TOKENS[self.settings.prompt] / growth
        else:
            tokens = max(len(keys.months), len(games.after)) * _MONTH_TOKENS
        return growth * min(tokens * (1 - keys.val_share - keys.mine_share), keys.tokens or tokens)

    def seconds(self, node: Node) -> float:
        keys = node.settings
        if node.command == "puzzles":
            return self._puzzle_seconds(keys)
        if keys.source == "lichess":  # a whole month is fetched and read, whatever is kept of it
            tokens = len(keys.months) * _MONTH_TOKENS
            return min(tokens, _READ_PER_KEPT * (keys.tokens or tokens)) / CORPUS_TOKENS_PER_SECOND
        parts = self.all_games.after if isinstance(self.all_games, Node) else []
        return super().seconds(node) / (len(parts) if node.name in parts else 1)

    def _puzzle_seconds(self, keys: PuzzlesSettings) -> float:
        mating = sum(x * y for x, y in zip(keys.mate_shares, _MATE_SECONDS, strict=False))
        each = keys.tactic_share * _TACTIC_SECONDS + (1 - keys.tactic_share) * mating
        seconds = keys.generated * mating + (keys.mined * each if keys.mine else 0)
        seconds += _TABLE_SECONDS if keys.input or keys.source else 0
        seconds += self.train_tokens() / _JOINED_TOKENS_PER_SECOND if keys.history else 0
        if keys.fetches_games:
            seconds += (keys.keep or _LICHESS_PUZZLES) / _FETCHED_GAMES_PER_SECOND
        return seconds

    def vocab_size(self) -> int:
        return PRETRAIN_VOCAB_SIZE

    def _prompt_key(self) -> dict[str, Any]:
        """A history needs no key, unless the games come from a folder that has positions."""
        games = self.settings.games
        is_other = games and kind_of(games) and prompt_of(games) == "position"
        return (
            {"prompt": self.settings.prompt}
            if is_other or self.settings.prompt == "position"
            else {}
        )

    def _source_keys(self) -> dict[str, Any]:
        keys = self.corpus_keys
        if self.settings.games:
            return keys | {"source": None, "months": []}
        return keys | {"source": keys["source"] or "selfplay"}

    def _all_games(self) -> Node | Path:
        given, keys, seed = self.settings.games, self._source_keys(), self.settings.seed
        if given and kind_of(given) == "games":
            return given
        keys = keys | self._prompt_key()  # which keeps the games that start from a set-up
        if given:
            paths = files.expand(given) if given.name != "-" else []
            texts = [path for path in paths if path.suffix != ".npy"]  # arrays are small, and many
            is_large = sum(path.stat().st_size for path in texts) > PARALLEL_BYTES
            columns = is_large and _game_columns(keys["column"], keys["columns"])
            wanted = _game_files(given, columns) if is_large else []
            parts: dict[str, Any] = {
                f"part-{i}": {"input": p} for i, p in enumerate(paths) if p in wanted
            }
            own: dict[str, Any] = {"input": given}
        else:
            months = self.domain.corpus.with_keys(keys | {"out": "unused"}).months
            parts, own = {month: {"months": month} for month in months}, {}
        if len(parts) < 2 or keys["tokens"]:  # a token budget must be spent in order
            return self.nodes.add("games/all", "games", keys, seed=seed, **own)
        keys = keys | {"months": []}
        read = [
            self.nodes.add(f"games/{name}", "games", keys, **own) for name, own in parts.items()
        ]
        # Filters again, for those that span the parts: duplicates, and the balance of ratings.
        return self.nodes.add("games/all", "games", keys | {"source": None}, input=read)
