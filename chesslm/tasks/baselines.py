"""What can be scored with no model. The strongest of these stands beside every score."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# By their keys in a summary of scores, and in a table of runs. The first wins a tie.
NAMES = {
    "chance": "guessing",
    "fixed_answer": "the best fixed answer",
    "random_check": "a random check",
    "safe_check": "a safe check",
}


class Baseline(NamedTuple):
    name: str
    score: float

    def sentence(self) -> str:
        return f"The strongest trivial baseline, {self.name}, scores {self.score:.1%}."


def strongest(figures: Mapping[str, Any], prefix: str = "") -> Baseline | None:
    scores = {name: figures.get(prefix + key) for key, name in NAMES.items()}
    known = [Baseline(name, score) for name, score in scores.items() if score is not None]
    return max(known, key=lambda baseline: baseline.score, default=None)
