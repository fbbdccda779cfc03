"""Run a graph on this machine: each worker has a share of the cores, and of a GPU if any."""

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from chesslm.model.sizes import SIZES, is_laptop_size
from chesslm.store.contract import FAILURE, SUMMARIES, log_path
from chesslm.store.node_states import STARTED
from chesslm.study.node import Node
from chesslm.study.worker import work
from chesslm.utils import files
from chesslm.utils.errors import Interrupted
from chesslm.utils.signals import deferred_signals
from chesslm.utils.threads import usable_cores

# Imported once, before workers fork: this is seconds of each node's time.
_PRELOAD = [
    "chesslm.train.rl.run",
    "chesslm.train.sft",
    "chesslm.train.pretrain",
    "chesslm.model.cpu.layers",
    "chesslm.study.worker",
    "wandb",
]
_MAX_CPU_WORKERS = 8
_SMALL_NODES_PER_GPU = 4  # they fit in 8 GB


def run_locally(
    nodes: list[Node], flops: dict[str, float], study: Path, workers: int | None
) -> list[Node]:
    """Run `nodes`, whose other inputs are done. Returns those that failed."""
    slots = _slots(workers, nodes)
    context: Any = multiprocessing.get_context("spawn" if slots[0].get("gpu") else "forkserver")
    context.set_forkserver_preload(_PRELOAD)
    # Or the fork server would preload a chesslm from the working folder, and not this one.
    os.environ["PYTHONSAFEPATH"] = "1"
    ahead = _work_ahead(nodes, flops)
    waiting = sorted(nodes, key=lambda node: -ahead[node.name])
    running: dict[Any, tuple[Any, Node, dict[str, Any]]] = {}
    failed: list[Node] = []
    unfinished, lost = {node.name for node in nodes}, set[str]()
    with deferred_signals() as signals, tqdm(total=len(nodes), desc="study", disable=None) as bar:
        while unfinished and not signals:
            for node in [node for node in waiting if unfinished.isdisjoint(node.after)]:
                if node.command not in SUMMARIES and lost.intersection(node.after):
                    waiting.remove(node)
                    unfinished.remove(node.name)
                    lost.add(node.name)
                elif slots:
                    waiting.remove(node)
                    slot = slots.pop(0)
                    _note_started(study, [node, *(each for _, each, _ in running.values())])
                    process = context.Process(target=_work, args=(node, study, slot))
                    with _without_main_module():
                        process.start()
                    running[process.sentinel] = process, node, slot
            bar.set_postfix_str(", ".join(node.name for _, node, _ in running.values()))
            for sentinel in multiprocessing.connection.wait(list(running), 1 if running else 0):
                process, node, slot = running.pop(sentinel)
                process.join()
                slots.append(slot)
                unfinished.remove(node.name)
                _note_started(study, [each for _, each, _ in running.values()])
                outcome = f"done {node.name}"
                if process.exitcode:
                    lost.add(node.name)
                    failed.append(node)
                    cause = "" if signals else _cause(study, node, process.exitcode)
                    outcome = f"stopped {node.name}" if signals else f"FAILED {node.name}: {cause}"
                bar.update()
                bar.write(f"[{len(nodes) - len(unfinished)}/{len(nodes)}] {outcome}", sys.stderr)
        for process, _, _ in running.values():
            process.terminate()  # a training stage saves first
        for process, _, _ in running.values():
            process.join()
    if signals:
        raise Interrupted(signals[0])
    return failed


def _note_started(study: Path, nodes: list[Node]) -> None:
    """For `status`: a process may spend a minute on imports before it opens its folder."""
    files.write_json(study / STARTED, [node.name for node in nodes])


@contextlib.contextmanager
def _without_main_module() -> Iterator[None]:
    """Or each worker would begin by running the script that called `chesslm.run` again."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _cause(study: Path, node: Node, exit_code: int) -> str:
    """Also noted for a node that could not say why: it was killed, or never opened its folder."""
    note, log = study / node.name / FAILURE, log_path(study, node.name)
    if not note.exists():
        said = log.read_text("utf-8", "replace").strip() if exit_code > 0 and log.exists() else ""
        ending = f"killed by signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        files.write_text(note, said.rpartition("\n")[2] or ending)
    return note.read_text(encoding="utf-8").partition("\n")[0]


def nodes_per_gpu(nodes: Iterable[Node]) -> int:
    """A laptop size leaves a GPU waiting for its host, so several such nodes share one."""
    are_small = all(is_laptop_size(SIZES[node.size].params) for node in nodes if node.size)
    return _SMALL_NODES_PER_GPU if are_small else 1


def _usual_workers(nodes: list[Node], gpus: int, cores: int) -> int:
    if not gpus:
        return min(cores, _MAX_CPU_WORKERS)
    return max(gpus, min(cores, gpus * nodes_per_gpu(nodes)))


def _slots(workers: int | None, nodes: list[Node]) -> list[dict[str, Any]]:
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    cores = usable_cores()
    workers = workers or _usual_workers(nodes, len(gpus), cores)
    shares = {
        "threads": max(1, cores // workers),
        "sharing": math.ceil(workers / max(1, len(gpus))),
    }
    return [shares | {"gpu": gpus[i % len(gpus)] if gpus else None} for i in range(workers)]


def _work_ahead(nodes: list[Node], flops: dict[str, float]) -> dict[str, float]:
    """The FLOPs on the longest path from each node: starting those first ends the study soonest."""
    ahead: dict[str, float] = {}
    for node in reversed(nodes):
        ahead[node.name] = ahead.get(node.name, 0) + flops[node.name]
        for name in node.after:
            ahead[name] = max(ahead.get(name, 0), ahead[node.name])
    return ahead


def _work(node: Node, study: Path, slot: dict[str, Any]) -> None:
    """In a new process: the node's command, with its output in its log."""
    if slot["gpu"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = slot["gpu"]
        os.environ["CHESSLM_TASKS_PER_GPU"] = str(slot["sharing"])
    import torch

    torch.set_num_threads(slot["threads"])
    log = log_path(study, node.name)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    work(node, study)


def _stop_with_parent() -> None:
    """If the study is killed outright, its nodes must not live on and hold their locks."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
