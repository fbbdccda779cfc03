"""Run a graph on Slurm, with no process left on the login node.

Nodes become jobs with dependencies. One more job, the driver, waits in the queue: it submits what
a cap on jobs held back and, once nothing is left, runs the fit and the report.
"""

import shutil
from importlib import resources
from pathlib import Path

from chesslm.store import index, jobs
from chesslm.store.jobs import DRIVER
from chesslm.store.locks import locked
from chesslm.store.user_code import UserCode
from chesslm.study.node import Node
from chesslm.study.settings import StatusSettings
from chesslm.study.slurm.packing import depths
from chesslm.study.slurm.site import Site, resources_of
from chesslm.study.slurm.submission import Submission
from chesslm.study.summary import REPORT
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.slurm import Refused


def check(study: Path, nodes: list[Node], site: Site) -> None:
    for node in nodes:
        resources_of(site, node)
    if ledger := jobs.read_ledger(study):
        queued = {node["name"]: node["keys"] for node in index.read_graph(study)["nodes"]}
        changed = [
            n.name for n in nodes if n.name in ledger and queued.get(n.name, n.keys) != n.keys
        ]
        queue = jobs.queue(study) if changed else {}
        if live := [name for name in changed if ledger[name] in queue]:
            raise UserError(f"{live[0]} is queued with other settings. Use `chesslm cancel` first.")
        cluster = jobs.controller_of(study).cluster
        if cluster != site.cluster() and jobs.queue(study).keys() & ledger.values():
            where = f"the cluster {cluster}" if cluster else "the default cluster"
            raise UserError(f"{study} has jobs on {where}. Use `chesslm cancel` first.")


def check_idle(study: Path) -> None:
    """Before a local run of a study that Slurm may be running."""
    ledger = jobs.read_ledger(study)
    if ledger and shutil.which("squeue") and jobs.queue(study).keys() & ledger.values():
        raise UserError(f"{study} has jobs in Slurm's queue. Use `chesslm cancel` first.")


def launch(study: Path, pending: list[Node], failed: set[str], site: Site) -> None:
    """Submit what is neither done nor queued. Nodes that failed get another try."""
    queue, depth = jobs.queue(study), depths(pending)
    ledger = jobs.read_ledger(study)
    ledger = {name: job for name, job in ledger.items() if job in queue and name not in failed}
    cancelled = {ledger.pop(DRIVER)} if DRIVER in ledger else set()
    # A job that waits for one that failed would start before the new try ends.
    for node in sorted(pending, key=lambda node: depth[node.name]):
        parents = [ledger.get(name) for name in node.after if name in depth]
        if node.name in ledger and not {None, *cancelled}.isdisjoint(parents):
            job = ledger.pop(node.name)
            if queue[job].state == "PENDING":  # a running pack has others' work in it
                cancelled.add(job)
    if cancelled:
        jobs.controller_of(study).call("scancel", *cancelled)
    jobs.write_ledger(study, {name: job for name, job in ledger.items() if job not in cancelled})
    record = {
        "site": site.model_dump(),
        "cluster": site.cluster(),
        "code": str(_snapshot(study, pending)),
        "directory": str(Path.cwd()),
        "nodes": [node.to_json() for node in pending],
    }
    files.write_json(study / jobs.LAUNCH, record)
    _submit(study)


def _submit(study: Path) -> None:
    (study / jobs.REFUSAL).unlink(missing_ok=True)
    submission = Submission(study, jobs.controller_of(study))
    try:
        submission.fill_queue()
    except Refused as refusal:
        if DRIVER not in (ledger := jobs.read_ledger(study)):
            raise UserError(f"{DRIVER}: {refusal}") from None
        if refusal.is_queue_full:
            message = f"The queue is at the site's limit, so more jobs wait for room. {refusal}"
            files.write_json(study / jobs.REFUSAL, {"message": message, "failures": 0})
            print(message)
        elif submission.live:
            advice = "The jobs before it are queued. Launch again to submit the rest."
            raise UserError(f"{refusal}\n{advice}") from None
        else:
            submission.controller.call("scancel", ledger[DRIVER])
            raise
    print(f"Submitted {submission.submitted} jobs. The report will be {study / REPORT}")
    if submission.held_back:
        print(f"The driver will submit {len(submission.held_back)} more, from a compute node.")
    print(f"Follow them with: chesslm status input={study}")


def cancel(settings: StatusSettings) -> None:
    study = settings.input.absolute()
    index.read_graph(study)
    if not (ledger := jobs.read_ledger(study)):
        raise UserError(f"{study} has no Slurm jobs. Ctrl-C stops a local study.")
    with locked(study, jobs.LOCK_SECONDS):  # or a driver could be submitting more
        ledger, queue = jobs.read_ledger(study), jobs.queue(study)
        live = sorted(queue.keys() & ledger.values(), key=int, reverse=True)
        if live:
            jobs.controller_of(study).call("scancel", *live)
        jobs.write_ledger(study, {name: job for name, job in ledger.items() if job not in live})
        (study / jobs.REFUSAL).unlink(missing_ok=True)
    print(f"Cancelled {len(live)} jobs. Launch the study again to go on.")


def _snapshot(study: Path, nodes: list[Node]) -> Path:
    """A copy of the code as it is now, for jobs to run: the package, and the user's functions."""
    sources = {f"chesslm/{name}": resources.files(f"chesslm.{name}") for name in ("conf", "slurm")}
    folders = {"chesslm": resources.files("chesslm")} | sources
    copies = {
        Path(target, path.relative_to(str(folder))): path
        for target, folder in folders.items()
        for path in files.expand(Path(str(folder)))
    }
    for key, name in {each for node in nodes for each in node.functions() if ":" in each[1]}:
        own = UserCode(key, name)
        if own.root.samefile("."):  # otherwise it is installed
            copies |= {path.relative_to(own.root): path for path in own.all_files()}
    code = sorted(path for path in copies if "__pycache__" not in path.parts)
    digest = files.sha256_of_json(
        [[str(path), files.sha256_of_file(copies[path])] for path in code]
    )
    root = study / "slurm" / f"code-{digest[:12]}"
    if not root.exists():
        partial = root.with_suffix(files.PARTIAL_SUFFIX)
        for target, source in copies.items():
            (partial / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, partial / target)  # with its date, which compiled caches check
        partial.rename(root)
    return root
