"""Signs that an RL run has gone wrong, read from the lines of its `metrics.jsonl`."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np

Line = dict[str, Any]
Found = Iterator[tuple[str, str]]  # a code, and a sentence
log = logging.getLogger(__name__)
MOST_MALFORMED_AFTER_SFT = 0.1
_FEWEST_STEPS, _MOST_STEPS = 10, 20
# Of weak chess models, those that went on to learn never fell below 2% on the first of these, nor
# rose above 53% on the second. Those that collapsed ended at 0.8% or less, and mostly above 65%.
_LEAST_SIGNAL = 0.01  # share of groups that have an advantage
_MOST_UNREADABLE = 0.6  # share of rollouts that are malformed or truncated
_MOST_RISE = 0.1  # in that share. Under a sound reward it falls
_MOST_RISE_IN_ILLEGAL = 0.15
_LEAST_FALL = 0.01
_HOLDS_UP = 0.9  # of the best validation so far
_STANDARD_ERRORS = 3


class _GoodShare:
    """A share of each step's rollouts that should not fall, and the best that it has been."""

    def __init__(self) -> None:
        self._steps: list[float] = []
        self._validations: dict[int, float] = {}  # by how many steps came before each

    def add(self, share: float | None) -> None:
        if share is not None:
            self._steps.append(share)

    def add_validation(self, share: float | None) -> None:
        if share is not None:
            self._validations[len(self._steps)] = share

    def fall(self, most: float = math.inf) -> tuple[float, float] | None:
        """Its best and its latest value, if it has clearly halved or fallen by `most`."""
        if len(self._steps) < _FEWEST_STEPS or self._holds_up_on_validation():
            return None
        latest = np.array(self._steps[-_MOST_STEPS:])
        best = np.convolve(self._steps, np.full(len(latest), 1 / len(latest)), "valid").max()
        # A collapse may take one step. Both figures of the start are noisy, so take the lower.
        best = max(best, min(self._validations.get(0, 0), self._steps[0]))
        noise = _STANDARD_ERRORS * latest.std() / math.sqrt(len(latest))
        allowed = max(_LEAST_FALL, min(best / 2, most))
        return (best, latest.mean()) if best - latest.mean() > allowed + noise else None

    def _holds_up_on_validation(self) -> bool:
        """The training puzzles have then only got harder, as a sampler may have them do."""
        last = max(self._validations, default=0)
        if not last or last <= len(self._steps) - _FEWEST_STEPS:
            return False
        return self._validations[last] > _HOLDS_UP * max(self._validations.values())


class TroubleWatch:
    """`trouble` has a sentence for each thing that is wrong with the latest steps, by its code."""

    def __init__(self, earlier_lines: Iterable[Line]) -> None:
        self._steps: deque[Line] = deque(maxlen=_MOST_STEPS)
        self._unreadable_at_start: float | None = None
        self._solved, self._legal = _GoodShare(), _GoodShare()
        for line in earlier_lines:
            self._add(line)
        self.trouble = dict(self._judge())

    def see(self, line: Line) -> list[str]:
        """The codes that hold after this line. Warns of those that begin with it."""
        self._add(line)
        before, self.trouble = self.trouble, dict(self._judge())
        for code, sentence in self.trouble.items():
            if code not in before:
                log.warning("Warning: %s: %s", code, sentence)
        return list(self.trouble)

    def _add(self, line: Line) -> None:
        if "no_advantage_share" in line:
            self._steps.append(line)
            self._solved.add(line.get("solved_rate"))
            self._legal.add(_legal_among_readable(line))
        if "val/malformed_rate" in line:
            self._solved.add_validation(line.get("val/pass@1"))
            self._legal.add_validation(_legal_among_readable(line, "val/"))
            if line["step"] == 0:
                self._unreadable_at_start = _unreadable(line, "val/")

    def _judge(self) -> Found:
        cause = "Try a lower lr=."
        if (at_start := self._unreadable_at_start or 0) > MOST_MALFORMED_AFTER_SFT:
            cause = "The starting model is the likely cause."
            sentence = (
                f"The starting model (init=) had not learnt its format: before any RL, "
                f"{at_start:.0%} of its responses were malformed or truncated. It needs more SFT, "
                "or smaller traces."
            )
            yield "format_not_learnt", sentence
        if len(self._steps) >= _FEWEST_STEPS:
            span = f"In steps {self._steps[0]['step']} to {self._steps[-1]['step']}"
            for code, clause in (*self._of_signal(), *self._of_format(cause), *self._of_falls()):
                yield code, f"{span}, {clause}"

    def _of_signal(self) -> Found:
        signal = fmean(1 - line["no_advantage_share"] for line in self._steps)
        if signal < _LEAST_SIGNAL:
            reward = fmean(line["reward"] for line in self._steps)
            clause = (
                f"{signal:.1%} of groups had an advantage, so RL had almost nothing to learn "
                f"from. The mean reward was {reward:.3f}."
            )
            yield "no_signal", clause

    def _of_format(self, cause: str) -> Found:
        unreadable, at_start = fmean(map(_unreadable, self._steps)), self._unreadable_at_start
        share = f"{unreadable:.0%} of responses were malformed or truncated"
        if unreadable > _MOST_UNREADABLE:
            yield "lost_format", f"{share}. {cause}"
        elif at_start is not None and unreadable > at_start + _MOST_RISE:
            clause = (
                f"{share}, against {at_start:.0%} before RL. Does the reward favour them, as a "
                "length penalty may? Compare it with solved_rate."
            )
            yield "losing_format", clause

    def _of_falls(self) -> Found:
        advice = "Check the reward, or try a lower lr=."
        if fall := self._solved.fall():
            best, latest = fall
            change = f"{latest:.1%} of rollouts solved their puzzle, against {best:.1%} earlier"
            yield "solving_less", f"{change}. {advice}"
        if fall := self._legal.fall(_MOST_RISE_IN_ILLEGAL):
            best, latest = fall
            change = f"{1 - latest:.0%} of readable answers were illegal, against {1 - best:.0%}"
            yield "more_illegal", f"{change} earlier. {advice}"


def _unreadable(line: Line, prefix: str = "") -> float:
    return line[f"{prefix}malformed_rate"] + line[f"{prefix}truncated_rate"]


def _legal_among_readable(line: Line, prefix: str = "") -> float | None:
    """A malformed answer that becomes an illegal one is no change for the worse."""
    illegal, readable = line.get(f"{prefix}illegal_rate"), 1 - _unreadable(line, prefix)
    return None if illegal is None or readable < 1e-9 else 1 - illegal / readable
