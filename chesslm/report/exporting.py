"""Figures as files. Drawing takes most of a report's time, so other cores do it meanwhile."""

import gc
import multiprocessing
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Self

from chesslm.report.figure import Figure
from chesslm.report.tabulate import Table
from chesslm.utils.threads import usable_cores

_MOST_PROCESSES = 8


class Exporter:
    """Draws into a scratch folder, so that a report that fails leaves the last one's figures."""

    def __init__(
        self, export: Callable[[Figure, Path, str], None], scratch: Path, may_fork: bool
    ) -> None:
        self.export, self.scratch = export, scratch
        self.jobs: dict[str, Future[None]] = {}
        self.pool = _pool() if may_fork else None

    def __enter__(self) -> Self:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def begin(self, items: Iterable[Figure | Table], labels: Sequence[str]) -> None:
        """Start on the figures among these, if another process can."""
        for item in items:
            if self.pool and isinstance(item, Figure) and item.name not in self.jobs:
                job = self.pool.submit(self.export, item, self.scratch, " · ".join(labels))
                self.jobs[item.name] = job

    def finish(self, figures: Sequence[Figure], labels: Sequence[str], folder: Path) -> None:
        self.begin(figures, labels)
        for figure in figures:
            if self.pool:
                self.jobs[figure.name].result()
            else:
                self.export(figure, self.scratch, " · ".join(labels))
        shutil.rmtree(folder, ignore_errors=True)  # no figure may outlive the data that it showed
        self.scratch.rename(folder)


def _pool() -> ProcessPoolExecutor | None:
    """Only a fork starts fast enough to help, and it is safe only in a process of one thread."""
    is_alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    processes = min(usable_cores(), _MOST_PROCESSES)
    if processes == 1 or not is_alone or sys.platform != "linux":
        return None
    return ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), gc.freeze)
