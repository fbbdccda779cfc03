"""Writing one job's script, and submitting it."""

import json
import shlex
import sys
from importlib import resources
from pathlib import Path
from typing import Any

from chesslm.store.jobs import ledger_path
from chesslm.study.slurm.site import Resources, Site
from chesslm.utils import files
from chesslm.utils.slurm import JOB_PREFIX, Controller


def submit_job(
    controller: Controller,
    study: Path,
    launch: dict[str, Any],
    tasks: dict[str, tuple[list[str], Path]],
    wanted: Resources,
    conditions: list[str],
    can_resume: bool = False,
) -> str:
    """Submit one job, whose tasks (name -> Python's arguments and log) run side by side."""
    import jinja2

    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"quote": lambda text: shlex.quote(str(text)), "words": shlex.join}
    template = (resources.files("chesslm.slurm") / "job.sbatch").read_text(encoding="utf-8")
    for _, log in tasks.values():
        log.parent.mkdir(parents=True, exist_ok=True)
    script = environment.from_string(template).render(
        states=[str(study / name / "state") for name in tasks if can_resume],
        site=Site(**launch["site"]),
        job=wanted,
        tasks=tasks.values(),
        launch=launch,
        compiled=study / "slurm" / "compiled",
        python=sys.executable,
    )
    options = [
        f"--job-name={JOB_PREFIX}{next(iter(tasks))}",
        f"--output={str(study).replace('%', '%%')}/slurm/%j.out",
        f"--chdir={launch['directory']}",
        *([f"--account={wanted.account}"] if wanted.account else []),  # or SBATCH_ACCOUNT would win
        *conditions,
    ]
    job = controller.submit(script, options)
    with ledger_path(study).open("a", encoding="utf-8") as file:
        file.write(json.dumps({"job": job, "nodes": list(tasks)}) + "\n")
    files.write_text(study / "slurm" / f"{job}.sbatch", script)
    return job
