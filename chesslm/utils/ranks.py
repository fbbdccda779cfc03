"""This process's place among those that `torchrun` or `srun` started for one command.

Every rank computes the same batches and takes its share of them; only the main one writes.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def _from_launcher(torchrun_name: str, srun_name: str, alone: int) -> int:
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ[torchrun_name])
    # A batch script sees its job's task count too, and so does a shell under `srun --pty`.
    is_step = "SLURM_STEP_NUM_TASKS" in os.environ and not _is_under_a_shell()
    return int(os.environ[srun_name]) if is_step else alone


def _is_under_a_shell() -> bool:
    """A step that such a shell starts inherits its variables, but its tasks have no terminal.

    It is the task's input that tells, since `nohup` takes this process's own terminal away.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    task_input = Path(f"/proc/{os.environ.get('SLURM_TASK_PID')}/fd/0")
    return not task_input.is_symlink() or task_input.readlink().is_relative_to("/dev/pts")


def work_alone() -> None:
    """For the main rank, in a command that the others sit out."""
    for name in ("LOCAL_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
        os.environ.pop(name, None)


def rank() -> int:
    return _from_launcher("RANK", "SLURM_PROCID", 0)


def local_rank() -> int:
    return _from_launcher("LOCAL_RANK", "SLURM_LOCALID", 0)


def world_size() -> int:
    return _from_launcher("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", 1)


def machines() -> int:
    return _from_launcher("GROUP_WORLD_SIZE", "SLURM_STEP_NUM_NODES", 1)


def is_main() -> bool:
    return rank() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: world_size()]


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    import torch.distributed

    values = [value] * world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def gather_shares(own: Sequence[T]) -> list[T]:
    """The inverse of `share`: every rank's results, back in the items' order."""
    shares = gather(own)
    return [shares[i % len(shares)][i // len(shares)] for i in range(sum(map(len, shares)))]


def leave() -> None:
    """After a command has succeeded. Gloo's threads can abort a process that exits without this."""
    if world_size() == 1:
        return
    import torch.distributed

    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
