"""What the training set's answers tell, without a model: the best fixed one, and the rare ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from chesslm.tasks.protocol import Answers

RARE_SHARE = 0.01  # an answer is rare if it is right for a smaller share of the training problems


class AnswerCounts:
    def __init__(self, training: Iterable[Answers | None]) -> None:
        self.problems = 0
        self._right: Counter[tuple[str, str]] = Counter()
        scores: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for chances, given in filter(None, training):
            self.problems += 1
            for answer, chance in chances.items():
                self._right[given, answer] += 1
                scores[given][answer] += chance
        # For each `given`, the answer that solves the most. Of equals, the first that was met.
        self.fixed = {given: max(own, key=own.__getitem__) for given, own in sorted(scores.items())}

    def fixed_chance(self, answers: Answers) -> float:
        """The chance that the fixed answer solves a problem."""
        return answers.chances.get(self.fixed.get(answers.given, ""), 0.0)

    def is_rare(self, answers: Answers) -> bool:
        """Whether no common answer is right."""
        most = max(self._right[answers.given, answer] for answer in answers.chances)
        return most < RARE_SHARE * self.problems
