"""The count of games, puzzles or traces that a reader left out."""

from collections import Counter
from dataclasses import dataclass, field

from chesslm.utils.errors import excerpt

_ADVICE = {
    "unknown_date": "a date needs its year first, as in 2022-12-31",
    "unknown_clock": "a speed needs a TimeControl in seconds, as in 180+2",
}


@dataclass
class Skipped:
    """How many items were left out for each reason, and where the first of them was."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    found: dict[str, str] = field(default_factory=dict)  # the text that the first stumbled on
    # From a reader, for a filter that knows no places: where, and what text, by reason.
    foreseen: dict[str, tuple[str, str]] = field(default_factory=dict)

    def add(self, reason: str, count: int = 1, where: str = "", found: str = "") -> None:
        if count:
            self.counts[reason] += int(count)
            where, found = (where, found) if where else self.foreseen.get(reason, ("", ""))
            if where and reason not in self.examples:
                self.examples[reason], self.found[reason] = where, found

    def merge(self, other: "Skipped") -> None:
        for reason, count in other.counts.items():
            self.add(reason, count, other.examples.get(reason, ""), other.found.get(reason, ""))

    def report(self) -> dict[str, dict]:
        return {
            "skipped": dict(sorted(self.counts.items())),
            "skipped_examples": dict(sorted(self.examples.items())),
        }

    def __str__(self) -> str:
        firsts = {reason: f" (first at {where})" for reason, where in self.examples.items()}
        for reason, text in self.found.items():
            firsts[reason] += f" on reading {excerpt(text)}" if text else ""
        for reason, advice in _ADVICE.items():
            firsts[reason] = f"{firsts.get(reason, '')} ({advice})"
        counts = self.counts.most_common()
        parts = [f"{count:,} {reason}{firsts.get(reason, '')}" for reason, count in counts]
        return ", ".join(parts) or "nothing; the input is empty"
