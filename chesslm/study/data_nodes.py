"""A study's data nodes, in the order that keeps test positions out of pretraining."""

from pathlib import Path
from typing import Any

from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import kind_of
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
        self.clean_games = self._cleaned("games/clean", {"input": self.all_games})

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
        source = {} if changes.keys() & {"input", "source"} else {"input": self.all_games}
        own = source | changes | {"val": self.clean_games}
        return self._cleaned(f"games/clean+{run.label('corpus')}", own)

    def _cleaned(self, name: str, own: dict[str, Any]) -> Node:
        keys = {"workers": self.settings.corpus["workers"]}
        return self.nodes.add(name, "games", keys, exclude=self.puzzles, **own)

    def _all_games(self) -> Node | Path:
        given, keys, seed = self.settings.games, self.settings.corpus, self.settings.seed
        if given and kind_of(given) == "games":
            return given
        if given:
            keys = keys | {"source": None, "months": []}
            paths = files.expand(given) if given.name != "-" else []
            is_large = sum(path.stat().st_size for path in paths) > PARALLEL_BYTES
            parts: dict[str, Any] = {
                f"part-{i}": {"input": p} for i, p in enumerate(paths) if is_large
            }
            own: dict[str, Any] = {"input": given}
        else:
            keys = keys | {"source": keys["source"] or "selfplay"}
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
