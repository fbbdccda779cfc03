"""The one training loop. A stage supplies its step; the loop logs, saves, stops and resumes.

A step must depend on nothing but its number and the saved state. Resuming is then exact.
"""

import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from chesslm.config.fields import GROWS
from chesslm.model.runtime import memory_advice
from chesslm.store.writer import Folder
from chesslm.train import checkpoints, debugging
from chesslm.train.chosen import as_keys
from chesslm.train.learner import Learner
from chesslm.utils import ranks
from chesslm.utils.errors import Interrupted, UserError
from chesslm.utils.signals import deferred_signals

Metrics = dict[str, Any]
T = TypeVar("T")


def train(
    learner: Learner,
    folder: Folder,
    steps: int,
    take_step: Callable[[int], Metrics],
    totals: dict[str, Any],
    before_first_step: Callable[[], Metrics] | None = None,
    start: int = 0,
    is_finished: Callable[[], bool] = lambda: False,
    **facts: Any,
) -> int:
    """Take steps `start` to `steps` - 1, or until `is_finished`. Returns the count it ended at.

    `totals` holds the stage's running counts, and is saved too.
    """
    settings = learner.settings
    totals |= {"seconds": 0.0, "fast_paths": [], "precision": learner.runtime.precision}
    done = checkpoints.resume(learner, folder, totals) or start
    require_precision(learner, folder, totals["precision"])
    learner.runtime.used_paths.update(totals["fast_paths"])  # before it was stopped
    totals["fast_paths"] = learner.runtime.fast_paths()
    saved_at = time.monotonic()
    # In a log file, a line every half minute stands in for the bar.
    bar = tqdm(
        total=steps,
        initial=done,
        desc=folder.kind,
        unit="step",
        mininterval=0.1 if sys.stderr.isatty() else 30,
        disable=not ranks.is_main(),
    )
    with (
        deferred_signals() as signals,
        folder.metrics(**as_keys(settings, learner.recipe), **facts) as record,
        debugging.profiling(take_step, learner, folder.path, range(done, steps)) as take_step,
        bar,
        older_objects_frozen(),
    ):
        if done == start and before_first_step:
            record({"step": start, "steps": steps} | before_first_step())
        while done < steps and not is_finished():
            started = time.monotonic()
            with memory_advice("micro_tokens", learner.micro_tokens):
                metrics = take_step(done)
            seconds = time.monotonic() - started
            totals["seconds"] += seconds
            done += 1
            record({"step": done, "steps": steps, "seconds": seconds} | metrics)
            bar.set_postfix({k: metrics[k] for k in ("loss", "reward") if k in metrics}, False)
            bar.update()

            minutes = (time.monotonic() - saved_at) / 60
            is_overdue = minutes >= (settings.checkpoint_minutes or math.inf)
            # Ranks must agree, though a signal may reach only one and their clocks differ.
            stop, is_overdue = max(ranks.gather((max(signals, default=0), is_overdue)))
            is_due = settings.checkpoint_every and done % settings.checkpoint_every == 0
            may_grow = (done == steps or is_finished()) and settings.keys_marked(GROWS)
            if stop or is_overdue or is_due or may_grow:
                checkpoints.save(learner, folder, done, totals, bool(may_grow))
                saved_at = time.monotonic()
            if stop:
                ranks.gather(None)  # a rank that left first would get the main one killed mid-save
                raise Interrupted(stop)
    return done


def require_precision(learner: Learner, folder: Folder, began_in: str) -> None:
    """precision=auto may choose another on other hardware."""
    if began_in != learner.runtime.precision:
        raise UserError(f"{folder.path} began in {began_in}. Resume it on such a device.")


@contextmanager
def older_objects_frozen() -> Iterator[None]:
    """Or the garbage collector walks all of torch's, for a tenth of a second, every few steps."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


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
