"""Slurm's own commands, and what can be read from their answers."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from chesslm.utils.errors import UserError

JOB_PREFIX = "chesslm:"
# Filters that would hide jobs, defaults that would beat the site file, and the state of the job
# that we run in, which its children's srun would take for their own.
_MISLEADING = re.compile(r"SQUEUE_|SCANCEL_|SBATCH_(?!ACCOUNT)|SLURM_(?!CONF|JWT)")
# Sites wrap sbatch in scripts that print a banner, and some of those ignore --parsable.
_JOB_ID = re.compile(r"^\s*(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.M)
# Not Slurm's "job submit limit, user's size and/or time limits", which it says of any policy.
_QUEUE_IS_FULL = re.compile(r"MaxSubmit|GrpSubmit|too many (\w+ )?jobs", re.IGNORECASE)


class Refused(UserError):
    """A Slurm command failed."""

    @property
    def is_queue_full(self) -> bool:
        return bool(_QUEUE_IS_FULL.search(str(self)))


class Queued(NamedTuple):
    state: str
    reason: str


@dataclass(frozen=True)
class Controller:
    """The Slurm that holds a study's jobs."""

    cluster: str | None = None
    ssh_host: str | None = None  # where the commands run, if not here

    def queue(self) -> dict[str, Queued]:
        """Every chesslm job that Slurm still holds, by id. Anyone's: colleagues share studies."""
        listing = self.call("squeue", "--noheader", "--all", "--format=%i|%T|%r|%j")
        rows = re.findall(rf"^(\d+)\|(\w+)\|(.*)\|{JOB_PREFIX}", listing, re.MULTILINE)
        return {job: Queued(state, reason) for job, state, reason in rows}

    def submit(self, script: str, options: list[str]) -> str:
        answer = self.call("sbatch", "--parsable", *options, script=script)
        if not (ids := _JOB_ID.findall(answer)):
            raise Refused(f"sbatch gave no job id. It said: {_on_one_line(answer) or 'nothing'}")
        return ids[-1]

    def call(self, program: str, *arguments: str, script: str = "") -> str:
        command = [program, *([f"--clusters={self.cluster}"] if self.cluster else []), *arguments]
        if self.ssh_host:
            command = ["ssh", "-o", "BatchMode=yes", "--", self.ssh_host, shlex.join(command)]
        environment = {k: v for k, v in os.environ.items() if not _MISLEADING.match(k)}
        try:
            done = subprocess.run(
                command, input=script, capture_output=True, errors="replace", env=environment
            )
        except FileNotFoundError:
            advice = "Run this where Slurm is installed."
            raise Refused(f"{command[0]} was not found. {advice}") from None
        except PermissionError:
            raise Refused(f"{command[0]} may not be run on this machine.") from None
        if done.returncode:  # a site's wrapper may give its reason on either stream
            raise Refused(f"{program} failed: {_on_one_line(done.stdout, done.stderr)}")
        return done.stdout


def _on_one_line(*outputs: str) -> str:
    """The last lines of each, which follow any banner."""
    lines = [line for output in outputs for line in output.strip().splitlines()[-5:]]
    return " ".join(" ".join(lines).split())
