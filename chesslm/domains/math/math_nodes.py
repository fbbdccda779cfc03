"""A math study's data: problems -> text/clean. With no data named, both are generated."""

from pathlib import Path
from typing import Any

from chesslm.domains.math.settings import ProblemsSettings
from chesslm.store.contract import kind_of
from chesslm.study.data_nodes import DataNodes
from chesslm.study.node import Node
from chesslm.utils.errors import UserError


class MathNodes(DataNodes):
    def add_problems(self) -> Node | Path:
        settings, keys = self.settings, self.problem_keys
        if folder := self.prepared_problems():
            return folder
        given = {"input": settings.puzzles, "test": settings.test_puzzles}
        own = {key: path for key, path in given.items() if path}
        keys = keys | {"source": None if settings.puzzles or keys["input"] else "arithmetic"}
        return self.nodes.add("problems", "problems", keys, seed=settings.seed, **own)

    def add_corpus(self) -> Node:
        if self.settings.games and kind_of(self.settings.games):
            raise UserError("games= takes documents here: the study clears them of test problems.")
        return self._text("text/clean", self.corpus_keys, self.settings.games)

    def add_other_corpus(self, suffix: str, changes: dict[str, Any]) -> Node:
        is_new = "input" in changes
        keys = self.corpus_keys | {"weights": []} if is_new else self.corpus_keys
        given = None if is_new else self.settings.games
        return self._text(f"text/clean{suffix}", keys | changes, given, val=self.corpus)

    def planned_sources(self, problem_settings: ProblemsSettings) -> list[str]:
        return problem_settings.sources()

    def vocab_size(self) -> int:
        return int(self.corpus_keys["vocab_size"])

    def _text(self, name: str, keys: dict[str, Any], given: Path | None, **own: Any) -> Node:
        own |= {"input": given} if given else {}
        keys = keys | {"source": None if given or keys["input"] else "arithmetic"}
        return self.nodes.add(
            name, "text", keys, exclude=self.problems, seed=self.settings.seed, **own
        )
