"""How far an unfinished folder has got, and how long it still needs."""

import datetime
import time
from pathlib import Path
from statistics import fmean

from chesslm.store.contract import CONFIG, read_config, read_manifest, read_metrics, read_result
from chesslm.store.locks import LOCK, is_being_written

TROUBLE = "TROUBLE:"
_STEPS_TIMED = 200


def progress(folder: Path, is_running: bool) -> str:
    if not (folder / CONFIG).exists():
        return "starting" if is_running else ""
    locks = folder.glob(f"state/*/{LOCK}")
    if trial := next((lock.parent for lock in locks if is_being_written(lock.parent)), None):
        return f"trial {trial.name}: {progress(trial, True)}"  # how many will follow is not known
    config, lines = read_config(folder), read_metrics(folder)
    if steps := [line for line in lines if "seconds" in line and "steps" in line]:
        last, recent = steps[-1], steps[-_STEPS_TIMED:]
        total = last["steps"]
        left = (total - last["step"]) * fmean(line["seconds"] for line in recent)
        codes = ["overfit"] if config.get("overfit") else last.get("trouble")
        trouble = f". {TROUBLE} {', '.join(codes)}" if codes else ""
        return f"step {last['step']} of {total}, {_clock(left)} left{trouble}"
    if not is_running:
        return ""
    begun = (folder / CONFIG).stat().st_mtime
    elapsed = time.time() - begun
    if read_manifest(folder)["kind"] == "eval" and config["step"] == "all" and lines:
        return _checkpoints_scored(Path(config["init"]), len(lines), elapsed)
    return f"for {_clock(elapsed)}, time left not known"


def _checkpoints_scored(run: Path, scored: int, elapsed: float) -> str:
    if not run.exists():  # a relative path, from another directory
        return f"{scored} checkpoints scored"
    total = len(read_result(run, "rl")["curve"])
    return f"checkpoint {scored} of {total}, {_clock(elapsed / scored * (total - scored))} left"


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(0, round(seconds))))
