"""The driver job: it submits what was held back and, once nothing is left, sums the study up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from chesslm.store import jobs
from chesslm.store.contract import RESULT, SUMMARIES, is_done, log_path
from chesslm.store.jobs import DRIVER
from chesslm.store.locks import locked
from chesslm.store.writer import is_up_to_date
from chesslm.study.node import Node
from chesslm.study.slurm.submission import Submission
from chesslm.study.summary import REPORT, collect
from chesslm.study.worker import python_arguments
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.slurm import Controller, Refused

_MAX_FAILURES = 30  # in a row; a full queue is no failure, and is waited out
_LOGIN_NODES_ONLY = (
    "If compute nodes may not submit jobs here, set submit_host in the site file, "
    "or launch again from a login node as jobs end."
)


def drive(study: Path) -> None:
    job = os.environ["SLURM_JOB_ID"]
    with locked(study, jobs.LOCK_SECONDS):
        if jobs.read_ledger(study).get(DRIVER) != job:
            return  # a later launch has taken over, or the study was cancelled
        launch = files.read_json(study / jobs.LAUNCH)
        controller = Controller(launch["cluster"], launch["site"]["submit_host"])
        try:
            submission = Submission(study, controller)
            if has_more_to_do := bool(submission.live or submission.held_back):
                submission.fill_queue()
        except Refused as refusal:
            _try_again_later(study, controller, job, refusal)
            sys.exit(int(not refusal.is_queue_full))
        (study / jobs.REFUSAL).unlink(missing_ok=True)
        if not has_more_to_do:
            _sum_up(study, submission.nodes)


def _try_again_later(study: Path, controller: Controller, job: str, refusal: Refused) -> None:
    failures = 0 if refusal.is_queue_full else jobs.last_refusal(study).get("failures", 0) + 1
    next_driver = jobs.read_ledger(study)[DRIVER]
    message = f"The driver could not submit more jobs. {str(refusal).rstrip('.')}."
    if refusal.is_queue_full:
        message += " It waits for room in the queue."
    elif next_driver == job and not controller.ssh_host:
        message += f" {_LOGIN_NODES_ONLY}"
    if failures >= _MAX_FAILURES:
        message += f" It gave up after {failures} tries."
    print(message, flush=True)
    files.write_json(study / jobs.REFUSAL, {"message": message, "failures": failures})
    try:
        if next_driver == job and failures < _MAX_FAILURES:
            controller.call("scontrol", "requeue", job)  # this needs no new place in the queue
        elif next_driver != job and failures >= _MAX_FAILURES:
            controller.call("scancel", next_driver)
    except Refused as error:
        print(error)


def _sum_up(study: Path, nodes: list[Node]) -> None:
    for node in nodes:
        if node.command in SUMMARIES:
            with log_path(study, node.name).open("ab") as file:
                command = [sys.executable, *python_arguments(node, study)]
                subprocess.run(command, stdout=file, stderr=file, check=False)
    if is_done(study / "report"):
        shutil.copyfile(study / "report" / REPORT, study / REPORT)
    if missing := [node.name for node in nodes if not _is_current(node)]:
        sys.exit(f"The study is incomplete. Not done: {', '.join(missing)}")
    files.write_json(study / RESULT, collect(study))
    shutil.rmtree(study / "state", ignore_errors=True)  # as for any finished folder


def _is_current(node: Node) -> bool:
    """A result alone is no proof: a job that failed may have left an older one in place."""
    try:
        return is_up_to_date(node.command, node.settings)
    except UserError:
        return False


if __name__ == "__main__":
    drive(Path(sys.argv[1]))
