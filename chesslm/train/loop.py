"""The one training loop. A stage supplies its step; the loop logs, saves, stops and resumes.

A step must depend on nothing but its number and the saved state. Resuming is then exact.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from chesslm.runs import files
from chesslm.runs.errors import Interrupted
from chesslm.runs.folder import Folder
from chesslm.runs.settings import GROWS
from chesslm.runs.signals import deferred_signals
from chesslm.runs.tracking import Tracker
from chesslm.train.learner import Learner

log = logging.getLogger(__name__)
Metrics = dict[str, Any]
T = TypeVar("T")


def train(
    stage: str,
    learner: Learner,
    folder: Folder,
    steps: int,
    take_step: Callable[[int], Metrics],
    totals: dict[str, Any],
    facts: dict[str, Any],
    before_first_step: Callable[[], Metrics] | None = None,
) -> None:
    """Take steps 0 to `steps` - 1. `totals` holds the stage's running counts, and is saved too."""
    settings = learner.settings
    totals["seconds"] = 0.0
    done = _resume(learner, folder, totals)
    saved_at = time.monotonic()
    # In a log file, a line every half minute stands in for the bar.
    pace = 0.1 if sys.stderr.isatty() else 30
    with (
        deferred_signals() as signals,
        Tracker(stage, settings, facts) as tracker,
        tqdm(total=steps, initial=done, desc=stage, unit="step", mininterval=pace) as bar,
    ):

        def record(metrics: Metrics) -> None:
            line = {"step": done, "steps": steps} | metrics
            folder.log(line)
            tracker.log(line)

        if done == 0 and before_first_step:
            record(before_first_step())
        while done < steps:
            started = time.monotonic()
            metrics = take_step(done)
            seconds = time.monotonic() - started
            totals["seconds"] += seconds
            done += 1
            record({"seconds": seconds} | metrics)
            bar.set_postfix({k: metrics[k] for k in ("loss", "reward") if k in metrics}, False)
            bar.update()

            minutes = (time.monotonic() - saved_at) / 60
            if (
                signals
                or (settings.checkpoint_every and done % settings.checkpoint_every == 0)
                or (settings.checkpoint_minutes and minutes >= settings.checkpoint_minutes)
                or (done == steps and settings.keys_marked(GROWS))
            ):
                _save(learner, folder, done, totals)
                saved_at = time.monotonic()
            if signals:
                raise Interrupted(signals[0])


def _save(learner: Learner, folder: Folder, step: int, totals: dict[str, Any]) -> None:
    state = {
        "step": step,
        "model": learner.model.state_dict(),
        "optimizers": learner.optimizer_state(),
        "totals": totals,
        "log_sizes": folder.log_sizes(),
    }
    with files.atomic(folder.state / "latest.pt") as partial:
        torch.save(state, partial)


def _resume(learner: Learner, folder: Folder, totals: dict[str, Any]) -> int:
    """Restore the latest checkpoint, if there is one. Returns the steps that it had taken."""
    path = folder.state / "latest.pt"
    if not path.exists():
        folder.rewind_logs({})
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    learner.model.load_state_dict(state["model"])
    learner.load_optimizer_state(state["optimizers"])
    totals.update(state["totals"])
    folder.rewind_logs(state["log_sizes"])
    log.info("Resuming after step %d.", state["step"])
    return state["step"]


@contextmanager
def prefetching(build: Callable[[int], T], steps: int) -> Iterator[Callable[[int], T]]:
    """`build`, with the next step's batch always under way in another thread."""
    pending: dict[int, Future[T]] = {}

    def fetch(step: int) -> T:
        current = pending.pop(step, None) or pool.submit(build, step)
        if step + 1 < steps:
            pending[step + 1] = pool.submit(build, step + 1)
        return current.result()

    with ThreadPoolExecutor(1) as pool:
        yield fetch
