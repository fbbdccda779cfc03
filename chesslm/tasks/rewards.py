"""Rewards. `rl reward=NAME` picks a function here; `reward=module:function` picks your own."""

from chesslm.tasks.protocol import Outcome


def solved(outcome: Outcome) -> float:
    """The study's reward: all or nothing, and nothing for format."""
    return float(outcome.stop == "solved")


def progress(outcome: Outcome) -> float:
    """Partial credit for each right move before the first wrong one."""
    return outcome.progress
