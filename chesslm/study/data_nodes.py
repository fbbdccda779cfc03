"""A study's data nodes, in the order that keeps what is tested out of pretraining."""

from pathlib import Path
from typing import Any

from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import kind_of, read_result
from chesslm.settings import StudySettings
from chesslm.study.node import Node, Nodes

# Past this size, each raw file is a node of its own, so that a cluster reads them side by side.
PARALLEL_BYTES = 1 << 30


class ChessNodes:
    section = "corpus"  # the keys of the pretraining data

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

    def other_games(self, label: str, changes: dict[str, Any]) -> Node:
        """A corpus with changed keys, and the study's own validation games."""
        if changes.keys() & {"val", "val_share", "mine_share", "exclude"}:
            raise UserError(
                "All runs share one split of the games: vary only its source or filters."
            )
        # From the source again: the study's own filters may have dropped what this run wants.
        keys = self._source_keys()
        own: dict[str, Any] = {"input": self.settings.games or [], "seed": self.settings.seed}
        if changes.keys() & {"input", "source"}:
            keys, own = keys | {"source": None, "months": []}, {}
        name, own = f"games/clean+{label}", own | {"val": self.clean_games}
        return self.nodes.add(name, "games", keys | changes, exclude=self.puzzles, **own)

    def _source_keys(self) -> dict[str, Any]:
        keys = self.settings.corpus
        if self.settings.games:
            return keys | {"source": None, "months": []}
        return keys | {"source": keys["source"] or "selfplay"}

    def sources(self) -> list[str]:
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
        if folder := _prepared(settings, "puzzles"):
            return folder
        own = {"input": settings.puzzles, "test": settings.test_puzzles, "mine": self.all_games}
        if settings.puzzles:
            keys = keys | {"source": None}
        has_table = settings.puzzles or settings.test_puzzles or keys["source"]
        if has_table and not keys["history"]:
            own["history"] = self.all_games
        return self.nodes.add("puzzles", "puzzles", keys, seed=settings.seed, **own)


class MathNodes:
    """With no data named, both the text and the problems are generated."""

    section = "text"

    def __init__(self, settings: StudySettings, nodes: Nodes) -> None:
        self.settings, self.nodes = settings, nodes
        self.puzzles = self._problems()
        if settings.games and kind_of(settings.games):
            raise UserError("games= takes documents here: the study clears them of test problems.")
        self.all_games = self.clean_games = self._text("text/clean", settings.text, settings.games)

    def other_games(self, label: str, changes: dict[str, Any]) -> Node:
        is_new = "input" in changes
        keys = self.settings.text | {"weights": []} if is_new else self.settings.text
        keys = keys | changes
        given = None if is_new else self.settings.games
        return self._text(f"text/clean+{label}", keys, given, val=self.clean_games)

    def sources(self) -> list[str]:
        if isinstance(self.puzzles, Path):
            return list(read_result(self.puzzles, "problems")["sources"])
        return self.puzzles.settings(self.nodes.out).sources()

    def _text(self, name: str, keys: dict[str, Any], given: Path | None, **own: Any) -> Node:
        own |= {"input": given} if given else {}
        keys = keys | {"source": None if given or keys["input"] else "arithmetic"}
        return self.nodes.add(
            name, "text", keys, exclude=self.puzzles, seed=self.settings.seed, **own
        )

    def _problems(self) -> Node | Path:
        settings, keys = self.settings, self.settings.problems
        if folder := _prepared(settings, "problems"):
            return folder
        given = {"input": settings.puzzles, "test": settings.test_puzzles}
        own = {key: path for key, path in given.items() if path}
        keys = keys | {"source": None if settings.puzzles or keys["input"] else "arithmetic"}
        return self.nodes.add("problems", "problems", keys, seed=settings.seed, **own)


def _prepared(settings: StudySettings, kind: str) -> Path | None:
    if not settings.puzzles or not kind_of(settings.puzzles):
        return None
    read_result(settings.puzzles, kind)
    if settings.test_puzzles:
        raise UserError(f"test_puzzles= cannot be added to a prepared {kind} folder.")
    return settings.puzzles
