"""Two keys for debugging a training stage: `profile=` and `overfit=`."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from torch import profiler

from chesslm.store.contract import PROFILE
from chesslm.train.learner import Learner
from chesslm.train.settings import TrainSettings
from chesslm.utils import files, ranks

log = logging.getLogger(__name__)
Step = Callable[[int], dict[str, Any]]
R = TypeVar("R")
_OVERFIT = "overfit=true trained this model on a single batch, so it is a check and not a result."


@contextlib.contextmanager
def profiling(take_step: Step, learner: Learner, out: Path, steps: range) -> Iterator[Step]:
    """`take_step`, which also traces the first `profile=` of these steps on the main rank."""
    count = learner.settings.profile
    if not count or not ranks.is_main():
        yield take_step
        return
    traced = steps[1 : count + 1] if len(steps) > count else steps  # the first one warms caches
    devices = [profiler.ProfilerActivity.CPU]
    devices += [profiler.ProfilerActivity.CUDA] if learner.runtime.is_gpu else []

    def write(trace: profiler.profile) -> None:
        with files.atomic(out / PROFILE) as partial:
            trace.export_chrome_trace(str(partial))
        log.info("Wrote %s. Open it at ui.perfetto.dev, or in chrome://tracing.", out / PROFILE)

    def traced_step(step: int) -> dict[str, Any]:
        if step == traced[0]:
            tracing.enter_context(profiler.profile(activities=devices, on_trace_ready=write))
        with profiler.record_function(f"step {step + 1}"):
            metrics = take_step(step)
        if step == traced[-1]:
            tracing.close()
        return metrics

    with contextlib.ExitStack() as tracing:  # a run that ends early still writes its trace
        yield traced_step


def marked(settings: TrainSettings, result: R) -> R:
    """An overfit run's result says what it is. Other signs of trouble are then only expected."""
    if not settings.overfit:
        return result
    log.warning("Warning: %s", _OVERFIT)
    marks: Any = {"overfit": True, "trouble": {"overfit": _OVERFIT}}
    return result | marks
