"""Signs that an RL run has gone wrong, read from the lines of its `metrics.jsonl`."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

Line = dict[str, Any]
log = logging.getLogger(__name__)
MOST_MALFORMED_AFTER_SFT = 0.1
_FEWEST_STEPS, _MOST_STEPS = 10, 20
# Of weak chess models, those that went on to learn never fell below 2% on the first of these, nor
# rose above 53% on the second. Those that collapsed ended at 0.8% or less, and mostly above 65%.
_LEAST_SIGNAL = 0.01  # share of groups that have an advantage
_MOST_UNREADABLE = 0.6  # share of rollouts that are malformed or truncated
_MOST_RISE = 0.1  # in that share. Under a sound reward it falls


def trouble_in(steps: Sequence[Line], at_start: float | None) -> dict[str, str]:
    """A sentence for each thing that is wrong with these latest steps, by its code.

    `at_start` is the share of unreadable responses to validation puzzles before any step.
    """
    found = {}
    has_bad_start = at_start is not None and at_start > MOST_MALFORMED_AFTER_SFT
    if has_bad_start:
        found["format_not_learnt"] = (
            f"The starting model (init=) had not learnt its format: before any RL, {at_start:.0%} "
            "of its responses were malformed or truncated. It needs more SFT, or smaller traces."
        )
    if len(steps) < _FEWEST_STEPS:
        return found
    span = f"In steps {steps[0]['step']} to {steps[-1]['step']}"
    cause = "The starting model is the likely cause." if has_bad_start else "Try a lower lr=."
    signal = fmean(1 - line["no_advantage_share"] for line in steps)
    if signal < _LEAST_SIGNAL:
        reward = fmean(line["reward"] for line in steps)
        found["no_signal"] = (
            f"{span}, {signal:.1%} of groups had an advantage, so RL had almost nothing to learn "
            f"from. The mean reward was {reward:.3f}."
        )
    unreadable = fmean(map(_unreadable, steps))
    share = f"{span}, {unreadable:.0%} of responses were malformed or truncated"
    if unreadable > _MOST_UNREADABLE:
        found["lost_format"] = f"{share}. {cause}"
    elif at_start is not None and unreadable > at_start + _MOST_RISE:
        found["losing_format"] = (
            f"{share}, against {at_start:.0%} before RL. Does the reward favour them, as a length "
            "penalty may? Compare it with solved_rate."
        )
    return found


def _unreadable(line: Line, prefix: str = "") -> float:
    return line[f"{prefix}malformed_rate"] + line[f"{prefix}truncated_rate"]


class TroubleWatch:
    def __init__(self, earlier_lines: Iterable[Line]) -> None:
        self._steps: deque[Line] = deque(maxlen=_MOST_STEPS)
        self._at_start: float | None = None
        for line in earlier_lines:
            self._add(line)
        self.trouble = trouble_in(self._steps, self._at_start)

    def see(self, line: Line) -> list[str]:
        """The codes that hold after this line. Warns of those that begin with it."""
        self._add(line)
        before, self.trouble = self.trouble, trouble_in(self._steps, self._at_start)
        for code, sentence in self.trouble.items():
            if code not in before:
                log.warning("Warning: %s: %s", code, sentence)
        return list(self.trouble)

    def _add(self, line: Line) -> None:
        if "no_advantage_share" in line:
            self._steps.append(line)
        elif line["step"] == 0 and "val/malformed_rate" in line:
            self._at_start = _unreadable(line, "val/")
