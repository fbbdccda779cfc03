"""Threads, which are enough: the compiled code and the decompressors release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ordered_map(function: Callable[[A], B], items: Iterable[A], workers: int | None) -> Iterator[B]:
    """Like `map`, but only a few items ahead of its reader, so that memory stays flat."""
    workers = workers or usable_cores()
    if workers == 1:
        yield from map(function, items)
        return
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def yield_when_idle() -> None:
    """Or OpenMP's threads spin as they wait, which on a busy machine slows a step 40 times."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
