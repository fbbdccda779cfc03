"""One round of submitting: as many of a study's jobs as there is room for, and a driver."""

import logging
import math
from collections import Counter
from pathlib import Path

from chesslm.store import jobs
from chesslm.store.contract import SUMMARIES, is_done, log_path
from chesslm.store.jobs import DRIVER
from chesslm.study.node import Node
from chesslm.study.slurm.packing import PlannedJob, next_job, pack_jobs
from chesslm.study.slurm.script import submit_job
from chesslm.study.slurm.site import Site, resources_of
from chesslm.study.worker import python_arguments
from chesslm.utils import files
from chesslm.utils.slurm import Controller, Refused

log = logging.getLogger(__name__)


class Submission:
    """The caller holds the study's lock."""

    def __init__(self, study: Path, controller: Controller) -> None:
        self.study, self.controller = study, controller
        self.launch = files.read_json(study / jobs.LAUNCH)
        self.site = Site(**self.launch["site"])
        self.nodes = [Node.from_json(node, study) for node in self.launch["nodes"]]
        self.submitted = 0
        self.live: dict[str, str] = {}  # the job of each node that is in the queue
        self.held_back: list[PlannedJob] = []
        self._look_at_queue()

    def fill_queue(self) -> None:
        """Raises Slurm's refusal, if there is one, but only once the driver is in its place."""
        # The driver goes first, or a site's limit on jobs could leave it out. Until it is told
        # what to wait for, it waits by the clock, so the study outlives a round that is cut short.
        task = (
            ["-P", "-m", "chesslm.study.slurm.driver", str(self.study)],
            log_path(self.study, DRIVER),
        )
        wanted = self.site.resources_for(DRIVER, None, usable_gpus=0).model_copy(
            update={"nodes": 1}
        )
        start = ["--begin=now+10minutes"]
        driver = submit_job(self.controller, self.study, self.launch, {DRIVER: task}, wanted, start)
        try:
            # Two places are kept for drivers, since each submits its successor.
            while len({*self.live.values()}) < self.site.max_jobs - 2:
                if not (job := next_job(self.held_back, self.live, self._free_gpus())):
                    break
                self._submit(job)
        finally:
            if self.live or not self.held_back:
                self._schedule(driver)

    def _look_at_queue(self) -> None:
        ledger, queue = jobs.read_ledger(self.study), self.controller.queue()
        ledger.pop(DRIVER, None)
        self.live = {name: job for name, job in ledger.items() if job in queue}
        lost = {name for name in ledger.keys() - self.live.keys() if not is_done(self.study / name)}
        waiting = []
        for node in self.nodes:
            if lost.intersection(node.after):
                lost.add(node.name)
            elif node.name not in ledger and node.command not in SUMMARIES:
                waiting.append(node)
        self.held_back = pack_jobs(waiting, self.site)

    def _free_gpus(self) -> float:
        queued = {self.live[node.name]: node for node in self.nodes if node.name in self.live}
        taken = sum(resources_of(self.site, node).all_gpus for node in queued.values())
        return (self.site.max_gpus or math.inf) - taken

    def _submit(self, planned: PlannedJob) -> None:
        pack, live, members = planned.nodes, self.live, Counter(self.live.values())
        parents = sorted({live[name] for node in pack for name in node.after if name in live})
        # Slurm knows only whole jobs. Where one holds several nodes, a failure must not stop the
        # others' work, so the job starts anyway and a node whose input is missing exits at once.
        kind = "afterok" if len(pack) == 1 and all(members[p] == 1 for p in parents) else "afterany"
        after = [f"--dependency={':'.join([kind, *parents])}"] if parents else []
        study, wanted = self.study, resources_of(self.site, pack[0])
        tasks = {n.name: (python_arguments(n, study), log_path(study, n.name)) for n in pack}
        can_resume = pack[0].settings.saves_progress
        try:
            job = submit_job(self.controller, study, self.launch, tasks, wanted, after, can_resume)
        except Refused as refusal:
            self._look_at_queue()
            if {*parents} <= {*self.live.values()}:
                raise Refused(f"{pack[0].name}: {refusal}") from None
            return  # a parent has ended meanwhile, and Slurm refuses to wait for one it forgot
        self.live |= dict.fromkeys(tasks, job)
        self.held_back.remove(planned)
        self.submitted += 1

    def _schedule(self, driver: str) -> None:
        """With jobs held back, the driver wakes when any job ends; otherwise, when all have."""
        ends = [f"afterany:{job}" for job in dict.fromkeys(self.live.values())]
        after = [f"Dependency={('?' if self.held_back else ',').join(ends)}"] if ends else []
        try:
            self.controller.call("scontrol", "update", f"job={driver}", *after, "StartTime=now")
        except Refused as refusal:
            log.warning("%s. The driver will look at the queue in 10 minutes instead.", refusal)
