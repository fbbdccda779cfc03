"""How a training run has gone so far, for `show` and the report. Needs no torch."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chesslm.store.contract import FAILURE, is_done, read_manifest, read_result
from chesslm.store.moved import find_input
from chesslm.store.progress import STAGES, logged_steps, progress_of, stored_card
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
METRICS_OF = {
    "pretrain": (
        _LOSS,
        Metric("val_loss", "Validation loss", _NATS, "On data that it never trains on."),
        *_OPTIMIZER,
    ),
    "sft": (_LOSS, *_OPTIMIZER),
    "rl": (VAL_ACCURACY, *RL_HEALTH, *_OPTIMIZER),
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

    def status(self) -> str:
        stage = STAGES[self.kind]
        run = f"This {stage} run"
        if self.progress == "finished":
            return f"{run} finished after {self.step:,} step{'s' * (self.step != 1)}."
        verb = {"running": "is running", "failed": "failed"}.get(self.progress, "has stopped")
        if not self.steps:
            return f"{run} {verb}, and has logged no step."
        return f"{run} {verb}, at step {self.step:,} of {self.steps:,}."

    def is_synthetic(self) -> bool:
        if card := stored_card(self.folder):
            return card["synthetic"]
        inputs = (find_input(self.folder, key) for key in ("games", "init", "traces", "puzzles"))
        return any(read_result(path).get("synthetic") for path in inputs if path)


def trouble_of(folder: Path, lines: Lines) -> dict[str, str]:
    """A sentence for each thing that is wrong, by its code. RL is also judged from its log."""
    if not is_done(folder) and (folder / FAILURE).is_file():
        return {"failed": (folder / FAILURE).read_text(encoding="utf-8").strip()}
    stored = read_result(folder).get("trouble") if is_done(folder) else None
    return stored or TroubleWatch(lines).trouble


def smoothed(lines: Lines, x: str, y: str, most_points: int) -> np.ndarray:
    """A metric's (x, y) points or, if there are too many, their means over windows."""
    pairs = [(line[x], line[y]) for line in lines if math.isfinite(_number(line.get(y)))]
    if len(pairs) <= most_points:
        return np.array(pairs, dtype=float).reshape(-1, 2)
    windows = np.array_split(np.array(pairs, dtype=float), most_points)
    return np.array([window.mean(axis=0) for window in windows])


def _number(value: float | None) -> float:
    return math.nan if value is None else value
