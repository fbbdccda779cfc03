"""Signs that an RL run has collapsed, read from the lines of its `metrics.jsonl`."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

log = logging.getLogger(__name__)
_ADVICE = "If the run has collapsed, try full_lr_groups=6 or a lower lr=."
_FEWEST_STEPS, _MOST_STEPS = 10, 20
# Of weak chess models, those that went on to learn never fell below 2% on the first of these, nor
# rose above 53% on the second. Those that collapsed ended at 0.8% or less, and mostly above 65%.
_LEAST_SIGNAL = 0.01  # share of groups that have an advantage
_MOST_UNREADABLE = 0.6  # share of rollouts that are malformed or truncated


def trouble_in(steps: Sequence[dict[str, Any]]) -> dict[str, str]:
    """What is wrong with a run whose latest steps are these, as a sentence under each code."""
    if len(steps) < _FEWEST_STEPS:
        return {}
    found = {}
    span = f"In steps {steps[0]['step']} to {steps[-1]['step']}"
    signal = fmean(1 - line["no_advantage_share"] for line in steps)
    if signal < _LEAST_SIGNAL:
        reward = fmean(line["reward"] for line in steps)
        found["no_signal"] = (
            f"{span}, {signal:.1%} of groups had an advantage, so RL had almost nothing to learn "
            f"from. The mean reward was {reward:.3f}."
        )
    unreadable = fmean(line["malformed_rate"] + line["truncated_rate"] for line in steps)
    if unreadable > _MOST_UNREADABLE:
        found["lost_format"] = f"{span}, {unreadable:.0%} of responses were malformed or truncated."
    return found


class TroubleWatch:
    def __init__(self, earlier_lines: Iterable[dict[str, Any]]) -> None:
        self._steps = deque((line for line in earlier_lines if "reward" in line), _MOST_STEPS)
        self.trouble = trouble_in(self._steps)

    def see(self, line: dict[str, Any]) -> list[str]:
        """The codes that hold after this step. Warns of those that begin with it."""
        self._steps.append(line)
        before, self.trouble = self.trouble, trouble_in(self._steps)
        for code, sentence in self.trouble.items():
            if code not in before:
                log.warning("Warning: %s: %s %s", code, sentence, _ADVICE)
        return list(self.trouble)
