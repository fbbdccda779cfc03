"""How far an unfinished folder has got, and how long it still needs."""

import datetime
import time
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from chesslm.store.contract import CONFIG, read_config, read_manifest, read_metrics, read_result
from chesslm.store.locks import LOCK, is_being_written

TROUBLE = "TROUBLE:"
_STEPS_TIMED = 200


class HowFar(NamedTuple):
    words: str
    seconds_left: float | None = None


def how_far(folder: Path, is_running: bool) -> HowFar:
    if not (folder / CONFIG).exists():
        return HowFar("starting" if is_running else "")
    locks = folder.glob(f"state/*/{LOCK}")
    if trial := next((lock.parent for lock in locks if is_being_written(lock.parent)), None):
        own = how_far(trial, True)  # how many trials will follow is not known
        return own._replace(words=f"trial {trial.name}: {own.words}")
    config, lines = read_config(folder), read_metrics(folder)
    if (left := seconds_left(lines)) is not None:
        last = lines[-1]
        codes = ["overfit"] if config.get("overfit") else last.get("trouble")
        trouble = f". {TROUBLE} {', '.join(codes)}" if codes else ""
        return HowFar(f"step {last['step']} of {last['steps']}, {clock(left)} left{trouble}", left)
    if not is_running:
        return HowFar("")
    begun = (folder / CONFIG).stat().st_mtime
    elapsed = time.time() - begun
    if read_manifest(folder)["kind"] == "eval" and config["step"] == "all" and lines:
        return _checkpoints_scored(Path(config["init"]), len(lines), elapsed)
    return HowFar(f"for {clock(elapsed)}, time left not known")


def seconds_left(lines: list[dict[str, Any]]) -> float | None:
    """At the pace of a log's latest steps, if it has any."""
    if not lines or not {"seconds", "steps"} <= lines[-1].keys():
        return None
    pace = fmean(line["seconds"] for line in lines[-_STEPS_TIMED:] if "seconds" in line)
    return (lines[-1]["steps"] - lines[-1]["step"]) * pace


def _checkpoints_scored(run: Path, scored: int, elapsed: float) -> HowFar:
    if not run.exists():  # a relative path, from another directory
        return HowFar(f"{scored} checkpoints scored")
    total = len(read_result(run, "rl")["curve"])
    left = elapsed / scored * (total - scored)
    return HowFar(f"checkpoint {scored} of {total}, {clock(left)} left", left)


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(0, round(seconds))))
