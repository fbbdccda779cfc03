"""A study's data nodes, in the order that keeps test positions out of pretraining."""

from pathlib import Path
from typing import Any

from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import kind_of, read_result
from chesslm.study.grid import Run
from chesslm.study.node import Node, Nodes
from chesslm.study.settings import StudySettings

# Past this size, each raw file is a node of its own, so that a cluster reads them side by side.
PARALLEL_BYTES = 1 << 30


class DataNodes:
    def __init__(self, settings: StudySettings, nodes: Nodes) -> None:
        self.settings, self.nodes = settings, nodes
        self.all_games = self._all_games()
        self.puzzles = self._puzzles()
        # A prepared folder has not met the study's filters yet.
        filters = self._source_keys() if isinstance(self.all_games, Path) else {}
        keys = filters | {"workers": settings.corpus["workers"]}
        self.clean_games = nodes.add(
            "games/clean", "games", keys, input=self.all_games, exclude=self.puzzles
        )
        if settings.primary not in self._sources():
            raise UserError(f"primary={settings.primary}, but the study has no such puzzles.")

    def games_for(self, run: Run) -> Node:
        """The study's games or, if the run varies the corpus, its own with the same validation."""
        prefix = "corpus."
        changes = {k.removeprefix(prefix): v for k, v in run.varied.items() if k.startswith(prefix)}
        if not changes:
            return self.clean_games
        if changes.keys() & {"val", "val_share", "mine_share", "exclude"}:
            raise UserError(
                "All runs share one split of the games: vary only its source or filters."
            )
        # From the source again: the study's own filters may have dropped what this run wants.
        keys = self._source_keys()
        own: dict[str, Any] = {"input": self.settings.games or [], "seed": self.settings.seed}
        if changes.keys() & {"input", "source"}:
            keys, own = keys | {"source": None, "months": []}, {}
        name, own = f"games/clean+{run.label('corpus')}", own | {"val": self.clean_games}
        return self.nodes.add(name, "games", keys | changes, exclude=self.puzzles, **own)

    def _source_keys(self) -> dict[str, Any]:
        keys = self.settings.corpus
        if self.settings.games:
            return keys | {"source": None, "months": []}
        return keys | {"source": keys["source"] or "selfplay"}

    def _sources(self) -> list[str]:
        if isinstance(self.puzzles, Path):
            return list(read_result(self.puzzles)["sources"])
        keys = self.puzzles.settings(self.nodes.out)
        present = {
            "mined": keys.mined,
            "lichess": keys.input or keys.source,
            "test_table": keys.test,
        }
        return [source for source, is_present in present.items() if is_present]

    def _all_games(self) -> Node | Path:
        given, keys, seed = self.settings.games, self._source_keys(), self.settings.seed
        if given and kind_of(given) == "games":
            return given
        if given:
            paths = files.expand(given) if given.name != "-" else []
            is_large = sum(path.stat().st_size for path in paths) > PARALLEL_BYTES
            parts: dict[str, Any] = {
                f"part-{i}": {"input": p} for i, p in enumerate(paths) if is_large
            }
            own: dict[str, Any] = {"input": given}
        else:
            months = Node("corpus", "games", keys).settings(self.nodes.out).months
            parts, own = {month: {"months": month} for month in months}, {}
        if len(parts) < 2 or keys["tokens"]:  # a token budget must be spent in order
            return self.nodes.add("games/all", "games", keys, seed=seed, **own)
        keys = keys | {"months": []}
        read = [
            self.nodes.add(f"games/{name}", "games", keys, **own) for name, own in parts.items()
        ]
        # Filters again, for those that span the parts: duplicates, and the balance of ratings.
        return self.nodes.add("games/all", "games", keys | {"source": None}, input=read)

    def _puzzles(self) -> Node | Path:
        settings, keys = self.settings, self.settings.puzzle_set
        if settings.puzzles and kind_of(settings.puzzles) == "puzzles":
            if settings.test_puzzles:
                raise UserError("test_puzzles= cannot be added to a prepared puzzles folder.")
            return settings.puzzles
        own = {"input": settings.puzzles, "test": settings.test_puzzles, "mine": self.all_games}
        if settings.puzzles:
            keys = keys | {"source": None}
        has_table = settings.puzzles or settings.test_puzzles or keys["source"]
        if has_table and not keys["history"]:
            own["history"] = self.all_games
        return self.nodes.add("puzzles", "puzzles", keys, seed=settings.seed, **own)
