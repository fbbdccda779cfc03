"""`watch=true`: writing a summary of other folders again whenever they change."""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from chesslm.store import jobs
from chesslm.store.contract import kind_of
from chesslm.store.node_states import study_state
from chesslm.store.progress import live_digest
from chesslm.utils import files
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_SIGN_OF_LIFE = "state/watcher.js"  # report/web/reloading.js reads it
_LEAST_PAUSE_SECONDS, _LEAST_PAUSE_WITH_SLURM_SECONDS = 2, 30  # all of a cluster shares its queue
_REST_PER_WORK = 3  # leaves most of the processor to the runs
_GRACE_SECONDS = 15


def watched_digest(path: Path) -> str:
    """`live_digest`, which also changes with a study's status: a node may die without a word."""
    if kind_of(path) != "study":
        return live_digest(path)
    try:
        state = repr(study_state(path))
    except UserError as error:  # as when Slurm cannot be asked, which the page will say
        state = str(error)
    return files.sha256_of_json([live_digest(path), state])


def keep_current(write_if_stale: Callable[[], object], inputs: Sequence[Path], out: Path) -> None:
    """Go on until Ctrl-C. Only the first pass may fail, since that is bad input."""
    work = longest_work = _seconds_taken_by(write_if_stale)
    log.info("Watching for changes. Stop with Ctrl-C.")
    complaint = None
    try:
        while True:
            asks_slurm = any(jobs.ledger_path(path).exists() for path in inputs)
            least = _LEAST_PAUSE_WITH_SLURM_SECONDS if asks_slurm else _LEAST_PAUSE_SECONDS
            pause, longest_work = max(least, _REST_PER_WORK * work), max(work, longest_work)
            if complaint is None:
                _promise(out, pause + 2 * longest_work + _GRACE_SECONDS)
            try:
                time.sleep(pause)
            except KeyboardInterrupt:  # the usual way to end, and nothing is half written
                return
            try:
                work, complaint = _seconds_taken_by(write_if_stale), None
            except (UserError, OSError) as error:  # the input may be half written, or on the move
                if str(error) != complaint:
                    log.warning("Not updated, and still watching: %s", error)
                complaint = str(error)
    finally:
        _promise(out, 0)


def _seconds_taken_by(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _promise(out: Path, seconds: float) -> None:
    """Tell an open page how soon it will hear again. If it does not, it says that it is stale."""
    sign = {"at": round(1000 * time.time()), "nextWithin": round(1000 * seconds)}
    with contextlib.suppress(OSError):
        files.write_text(out / _SIGN_OF_LIFE, f"window.watcher = {json.dumps(sign)};\n")
