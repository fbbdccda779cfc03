"""How a training run has gone so far, for `show` and the report. Needs no torch."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chesslm.store.contract import FAILURE, is_done, read_manifest, read_result
from chesslm.store.moved import find_input
from chesslm.store.progress import STAGES, logged_steps, progress_of, stored_card
from chesslm.store.time_left import clock, seconds_left
from chesslm.train import divergence
from chesslm.train.rl.trouble import TroubleWatch

Lines = list[dict[str, Any]]
_NATS = "nats per token"
_OF_ROLLOUTS = "share of rollouts"


class Metric(NamedTuple):
    key: str  # in metrics.jsonl
    title: str
    unit: str
    note: str
    is_share: bool = False


VAL_ACCURACY = Metric(
    "val/pass@1",
    "Validation accuracy",
    "pass@1",
    "The share of attempts that solve a validation puzzle. RL never trains on these.",
    is_share=True,
)
_TRACE_TRUTH = Metric(
    "val/trace_truth",
    "Trace truth",
    "share of statements",
    "What the traces state of validation puzzles, and the rules confirm.",
    is_share=True,
)
RL_HEALTH = (
    Metric("reward", "Reward", "mean of rollouts", "On the training puzzles. It should rise."),
    Metric(
        "solved_rate",
        "Solved",
        _OF_ROLLOUTS,
        "On the training puzzles, whatever the reward. A reward may rise while this falls.",
        is_share=True,
    ),
    Metric(
        "no_advantage_share",
        "Groups without signal",
        "share of groups",
        "Every rollout of the puzzle got the same reward, so none had an advantage to learn from.",
        is_share=True,
    ),
    Metric(
        "malformed_rate",
        "Malformed answers",
        _OF_ROLLOUTS,
        "They cannot be read as an answer. In a collapse, this often climbs towards 100%.",
        is_share=True,
    ),
    Metric(
        "illegal_rate",
        "Illegal answers",
        _OF_ROLLOUTS,
        "They can be read, but break the rules.",
        is_share=True,
    ),
    Metric(
        "truncated_rate",
        "Truncated rollouts",
        _OF_ROLLOUTS,
        "They ran into the token limit.",
        is_share=True,
    ),
    Metric("response_tokens", "Response length", "tokens", "The mean, with any thinking."),
    Metric("entropy", "Entropy", _NATS, "Near 0, the model has stopped exploring."),
    Metric("kl", "KL from the start", _NATS, "How far RL has moved the model."),
)
_LOSS = Metric("loss", "Training loss", _NATS, "On each step's batch. It should fall.")
_OPTIMIZER = (
    Metric("grad_norm", "Gradient norm", "before clipping", "Spikes often come before a failure."),
    Metric("lr", "Learning rate", "", "The rate that each step used."),
)
_METRICS_OF = {
    "pretrain": (
        _LOSS,
        Metric("val_loss", "Validation loss", _NATS, "On data that it never trains on."),
        *_OPTIMIZER,
    ),
    "sft": (_LOSS, *_OPTIMIZER),
    "rl": (VAL_ACCURACY, _TRACE_TRUTH, *RL_HEALTH, *_OPTIMIZER),
}
# Each code's words, and what to say of it when a log or a table of runs gives only the code.
_TROUBLES = {
    "diverged": ("Training diverged", "Its loss rose, or never fell."),
    "missed_target": ("Missed its target loss", "Pretraining ended too far from target_loss=."),
    "no_signal": ("No reward signal", "Almost no group of rollouts had an advantage."),
    "lost_format": ("Lost its format", "Most responses were malformed or truncated."),
    "losing_format": ("Losing its format", "Malformed or truncated responses rose during RL."),
    "solving_less": ("Solving less", "The solved rate fell by half during RL."),
    "more_illegal": ("More illegal answers", "Illegal answers rose during RL."),
    "format_not_learnt": ("Format not learnt", "After SFT, many responses could not be read."),
    "dropped_traces": ("Traces dropped", "Many traces were longer than SFT's context=."),
    "rate_at_edge": ("Learning rate at an edge", "It was the lowest or highest of those tried."),
    "limit_too_low": ("Token limit too low", "Some training puzzles need more than RL allowed."),
    "failed": ("Failed", ""),
}


class RunHistory:
    """One pretraining, SFT or RL folder, finished or not."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.kind = folder, read_manifest(folder)["kind"]
        self.progress = progress_of(folder)
        self.lines = logged_steps(folder)
        if self.kind == "pretrain" and self.progress == "finished" and self.lines:
            self.lines[-1]["val_loss"] = read_result(folder)["val_loss"]  # it may not be logged
        self.step = self.lines[-1]["step"] if self.lines else 0
        self.steps = self.lines[-1].get("steps") if self.lines else None
        self.trouble = trouble_of(folder, self.lines)
        # A branch of pretraining may be only a cooldown, so its curves begin with its trunk's.
        self.trunk_lines = _trunk_lines(folder) if self.kind == "pretrain" else []
        self.x = "tokens" if self.kind == "pretrain" else "step"

    def metrics(self) -> list[Metric]:
        """Those of its stage, and the parts of its reward if that names any."""
        keys = {key for line in self.lines for key in line if key.startswith("reward/")}
        note = "A part that the reward function names."
        parts = [
            Metric(key, f"Reward: {key.removeprefix('reward/')}", "mean of rollouts", note)
            for key in sorted(keys)
        ]
        return [
            each
            for metric in _METRICS_OF[self.kind]
            for each in ([metric, *parts] if metric.key == "reward" else [metric])
        ]

    def curve(self, metric: Metric, most_points: float = math.inf) -> np.ndarray:
        return smoothed([*self.trunk_lines, *self.lines], self.x, metric.key, most_points)

    def status(self) -> str:
        trunk = f" Its curves begin with the {len(self.trunk_lines):,} steps of its trunk."
        return self._how_far() + trunk * bool(self.trunk_lines)

    def _how_far(self) -> str:
        run = f"This {STAGES[self.kind]} run"
        if self.progress == "finished":
            return f"{run} finished after {self.step:,} step{'s' * (self.step != 1)}."
        verb = {"running": "is running", "failed": "failed"}.get(self.progress, "has stopped")
        if not self.steps:
            return f"{run} {verb}, and has logged no step."
        left = seconds_left(self.lines) if self.progress == "running" else None
        time_left = "" if left is None else f", with {clock(left)} left"
        return f"{run} {verb}, at step {self.step:,} of {self.steps:,}{time_left}."

    def is_synthetic(self) -> bool | None:
        """None if it has no model yet, and its inputs cannot be found."""
        if card := stored_card(self.folder):
            return card["synthetic"]
        inputs = (find_input(self.folder, key) for key in ("games", "init", "traces", "puzzles"))
        flags = [bool(read_result(path).get("synthetic")) for path in inputs if path]
        return any(flags) if flags else None


def _trunk_lines(folder: Path) -> Lines:
    trunk = find_input(folder, "init")
    return [*_trunk_lines(trunk), *logged_steps(trunk)] if trunk else []


def trouble_of(folder: Path, lines: Lines) -> dict[str, str]:
    """A sentence for each thing that is wrong, by its code: from the result, and from the log."""
    if not is_done(folder) and (folder / FAILURE).is_file():
        return {"failed": (folder / FAILURE).read_text(encoding="utf-8").strip()}
    is_rl = bool(lines) and "reward" in lines[-1]
    judged = TroubleWatch(lines).trouble if is_rl else divergence.trouble_in(lines)
    if progress_of(folder) == "finished":
        return judged | read_result(folder).get("trouble", {})
    # The run itself knows more than its log shows, such as what a guess would score.
    logged = lines[-1].get("trouble", []) if lines else []
    return {code: words_of(code)[1] for code in logged} | judged


def words_of(code: str) -> tuple[str, str]:
    """A user's table may have codes of its own."""
    return _TROUBLES.get(code, (code, ""))


def smoothed(lines: Lines, x: str, y: str, most_points: float) -> np.ndarray:
    """A metric's (x, y) points or, if there are too many, their means over windows."""
    points = np.array([(line[x], line[y]) for line in lines if y in line], float).reshape(-1, 2)
    points = points[np.isfinite(points[:, 1])]
    if len(points) <= most_points:
        return points
    # The windows may overlap, but have one width: a narrower one would pose as a noisier stretch.
    windows = sliding_window_view(points, math.ceil(len(points) / most_points), axis=0)
    return windows[np.linspace(0, len(windows) - 1, int(most_points)).round().astype(int)].mean(-1)
