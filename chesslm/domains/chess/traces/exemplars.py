"""Skill traces: the model names a skill, and the environment shows a solved puzzle that needs it.

<T> <skill> <bos> its history <sep> its solution </T>    answer
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from chesslm.data.vocabulary import Vocabulary
from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules.tokens import BOS, END_THINK, FIRST_SKILL, SEPARATOR, SKILLS
from chesslm.domains.chess.task import ChessTask, answer
from chesslm.tasks.choosing import needs
from chesslm.tasks.protocol import Response
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.seeds import seed_of

# Whose example the environment gives: the named skill's, a true skill's, any skill's, or none.
Shown = Literal["named", "true", "random", "none"]
_EXAMPLES_PER_SKILL = 32
_SHORTEST_SEARCHED = 4000
# Of the traces, so that going without an example is nothing new to the model.
_SHARE_WITHOUT_EXAMPLE = 0.25


class ExemplarTask(ChessTask):
    vocab_size = FIRST_SKILL + len(SKILLS)
    pause_tokens = (*ChessTask.pause_tokens, *range(FIRST_SKILL, vocab_size))

    def __init__(self, vocabulary: Vocabulary | None = None, held_out: Sequence[str] = ()) -> None:
        super().__init__(vocabulary, held_out)
        self.shown: Shown = "named"
        self.store: dict[str, list[Puzzle]] = {}

    def load(self, folder: Path, split: str) -> list[Puzzle]:
        """Also fills the store, with the training puzzles whose games are shortest."""
        store = defaultdict(list)
        train = sorted(super().load(folder, "train"), key=lambda p: (len(p.history), p.id))
        for puzzle in train[:_SHORTEST_SEARCHED]:
            if not any(needs(self, puzzle, each) for each in self.held_out):
                for skill in self.true_names(puzzle):
                    store[skill].append(puzzle)
        self.store = {skill: store[skill][:_EXAMPLES_PER_SKILL] for skill in sorted(store)}
        return super().load(folder, split)

    def true_names(self, puzzle: Puzzle) -> list[str]:
        return sorted(self.skills(puzzle)) or ["plain"]

    def reply(self, problem: Puzzle, response: Sequence[int]) -> bytes | None:
        if len(response) != 1 or not (named := named_skill(response)):
            return super().reply(problem, response)
        if self.shown == "none":
            return b""
        choices = {"named": [named], "true": self.true_names(problem), "random": [*self.store]}
        rng = np.random.default_rng(seed_of("shown", problem.id))
        return self.example(problem, rng.choice(choices[self.shown]))

    def statements(self, problem: Puzzle, response: Sequence[int]) -> list[bool]:
        return [named in self.true_names(problem)] if (named := named_skill(response)) else []

    def example(self, problem: Puzzle, skill: str) -> bytes:
        """Never from the problem's own game."""
        others = [p for p in self.store.get(skill, []) if not _share_a_game(p, problem)]
        if not others:
            return b""
        chosen = others[seed_of("example", problem.id)[0] % len(others)]
        return bytes([BOS, *self.as_read(chosen.history), SEPARATOR]) + b"".join(chosen.solution)

    def demonstrate(self, problems: list[Puzzle], settings: TracesSettings) -> Iterator[Response]:
        for puzzle in problems:
            rng = np.random.default_rng(seed_of(settings.seed, "skill", puzzle.id))
            skill = rng.choice(self.true_names(puzzle))
            example = b"" if rng.random() < _SHARE_WITHOUT_EXAMPLE else self.example(puzzle, skill)
            trace: Response = [([FIRST_SKILL + SKILLS.index(skill)], True), (example, False)]
            yield [*trace, ([END_THINK], True), *answer(puzzle)]


def named_skill(response: Sequence[int]) -> str | None:
    return SKILLS[response[0] - FIRST_SKILL] if response[0] >= FIRST_SKILL else None


def _share_a_game(one: Puzzle, other: Puzzle) -> bool:
    if one.game and one.game == other.game:
        return True
    return one.history.startswith(other.history) or other.history.startswith(one.history)
