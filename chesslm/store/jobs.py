"""A study's `slurm/` folder: its launch, its jobs, and why Slurm last refused one."""

import json
from pathlib import Path
from typing import Any

from chesslm.store import migrate
from chesslm.utils import files
from chesslm.utils.slurm import Controller, Queued

DRIVER = "driver"  # the job that submits more jobs, and at last runs the fit and the report
LAUNCH = "slurm/launch.json"
REFUSAL = "slurm/refusal.json"  # a `message` for `status`, and the count of `failures` in a row
LOCK_SECONDS = 600


def controller_of(study: Path) -> Controller:
    if not (study / LAUNCH).exists():
        return Controller()
    return Controller(migrate.slurm_cluster(files.read_json(study / LAUNCH)))


def queue(study: Path) -> dict[str, Queued]:
    return controller_of(study).queue()


def last_refusal(study: Path) -> dict[str, Any]:
    try:
        return files.read_json(study / REFUSAL)
    except FileNotFoundError:
        return {}


def ledger_path(study: Path) -> Path:
    return study / "slurm" / "jobs.jsonl"


def read_ledger(study: Path) -> dict[str, str]:
    """The latest job of each node that has been submitted."""
    lines = files.read_jsonl(ledger_path(study)) if ledger_path(study).exists() else []
    return {name: line["job"] for line in lines for name in line["nodes"]}


def write_ledger(study: Path, ledger: dict[str, str]) -> None:
    lines = [json.dumps({"job": job, "nodes": [name]}) + "\n" for name, job in ledger.items()]
    files.write_text(ledger_path(study), "".join(lines))
