"""Telling a pretraining or SFT run that has died from one that is merely short."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.store.contract import read_metrics
from chesslm.utils import ranks
from chesslm.utils.errors import Diverged

Step = Callable[[int], dict[str, Any]]
log = logging.getLogger(__name__)
DIVERGED = "diverged"
_NEAR = 0.98  # a loss this close to a guess's is no better than the guess
_STEPS_TO_LEARN = 100  # by which any sound run uses its context
_RISE_NATS = 0.5  # far above the noise of a mean over `_WINDOW` steps
_WINDOW = 10
_NAMES = {"loss": "loss", "val_loss": "validation loss", "grad_norm": "gradient norm"}


def require_finite(metrics: Mapping[str, float]) -> None:
    for key, name in _NAMES.items():
        if not math.isfinite(value := metrics.get(key, 0)):
            raise Diverged(
                f"Training diverged: the {name} became {value}. Try a lower lr=, with a new out=."
            )


def find_divergence(
    val_loss: float,
    val_rows: Sequence[np.ndarray],
    vocab_size: int,
    steps: float,
    training_losses: Sequence[float],
) -> str | None:
    """What is wrong at the end of pretraining, if anything. `steps` counts any trunk's too."""
    uniform, unigram = math.log(vocab_size), unigram_loss(val_rows)
    if val_loss > _NEAR * uniform:
        return f"val_loss is {val_loss:.3f}, no better than a uniform guess ({uniform:.3f})."
    if val_loss > _NEAR * unigram and steps >= _STEPS_TO_LEARN:
        return f"val_loss is {val_loss:.3f}, no better than token frequencies give ({unigram:.3f})."
    return _find_rise(training_losses)


def unigram_loss(rows: Sequence[np.ndarray]) -> float:
    """What knowing only how common each token is would score."""
    _, counts = np.unique(np.concatenate([row[1:] for row in rows]), return_counts=True)
    shares = counts / counts.sum()
    return float(-shares @ np.log(shares))


def trouble_in(lines: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """What a log alone shows."""
    cause = _find_rise([line["loss"] for line in lines if "loss" in line])
    return {DIVERGED: f"{cause} Try a lower lr=."} if cause else {}


def watched(
    take_step: Step, folder: Path, unigram: float = math.inf, warmup_steps: float = 0
) -> Step:
    """`take_step`, with `trouble` among its metrics for as long as the run looks dead."""
    losses: list[float] = []
    cause = None

    def step_and_judge(step: int) -> dict[str, Any]:
        nonlocal cause
        if not ranks.is_main():
            return take_step(step)
        if not losses:  # by now, a resumed run has rewound its log
            losses.extend(line["loss"] for line in read_metrics(folder))
        metrics = take_step(step)
        losses.append(metrics["loss"])
        earlier_cause, cause = cause, _find_rise(losses)
        latest = np.mean(losses[-_WINDOW:])
        if step >= warmup_steps + _STEPS_TO_LEARN and latest > _NEAR * unigram:
            cause = f"The loss is {latest:.3f}, no better than token frequencies ({unigram:.3f})."
        if cause and not earlier_cause:
            log.warning("Warning: %s: %s Try a lower lr=.", DIVERGED, cause)
        return metrics | {"trouble": [DIVERGED]} if cause else metrics

    return step_and_judge


def _find_rise(losses: Sequence[float]) -> str | None:
    if len(losses) < _WINDOW:
        return None
    means = np.convolve(losses, np.full(_WINDOW, 1 / _WINDOW), "valid")
    lowest = min(means.min(), losses[0])  # a run may blow up with its first update
    if means[-1] > lowest + _RISE_NATS:
        return f"The training loss was {lowest:.3f} at its lowest, and rose to {means[-1]:.3f}."
    return None
