"""One part of a checkup. It runs as `python -m chesslm.doctor.part NAME KEYS RESULT_FILE`."""

import json
import logging
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from chesslm import stages
from chesslm.config.command import load_keys, merged, read_conf
from chesslm.doctor import workloads
from chesslm.model.runtime import Runtime, memory_advice
from chesslm.model.settings import Needs, RuntimeSettings
from chesslm.model.sizes import SIZES
from chesslm.sampling import fast_paths
from chesslm.sampling.probe import PathProbe
from chesslm.store.contract import SUMMARIES, read_metrics
from chesslm.study.graph import Graph
from chesslm.study.sections import study_command, without_own_keys
from chesslm.utils import files

Figures = dict[str, Any]
# Dense bf16 FLOP/s from NVIDIA's data sheets. For any other device, a matrix product is timed.
_RATED_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}
# Between the sampler's and the trainer's log-probabilities, on average.
_MOST_GAP = {"fp32": 1e-3, "bf16": 3e-2}


def run_part(name: str, keys: dict[str, Any]) -> Figures:
    """`keys` are the hardware keys. The figures' `faults` are sentences."""
    runtime = Runtime(RuntimeSettings(**keys))
    if name == "device":
        return describe_device(runtime)
    figures = run_stages(keys) if name == "stages" else time_stage(*name.split("/"), keys=keys)
    faults = [f"{path} is off. {fault}" for path, fault in fast_paths.faults_found().items()]
    if not figures.get("logprob_gap", 0) <= _MOST_GAP[runtime.precision]:
        faults.append(f"Sampler and trainer differ by {figures['logprob_gap']:.2g} nats a token.")
    if runtime.is_gpu:
        figures["peak_bytes"] = torch.cuda.max_memory_reserved()
    return figures | {"faults": faults}


def describe_device(runtime: Runtime) -> Figures:
    name, memory_bytes = f"{platform.machine()} CPU, threads={torch.get_num_threads()}", None
    if runtime.is_gpu:
        card = torch.cuda.get_device_properties(runtime.device)
        name, memory_bytes = card.name, card.total_memory
    is_whole_in_bf16 = runtime.precision == "bf16" and "MIG" not in name
    rated = [flops for card, flops in _RATED_FLOPS.items() if card in name and is_whole_in_bf16]
    return {
        "device": name,
        "is_gpu": runtime.is_gpu,
        "memory_bytes": memory_bytes,
        "torch": str(torch.__version__),
        "precision": runtime.precision,
        "peak_flops_per_second": rated[0] if rated else _matmul_speed(runtime),
        "faults": _differences_from_the_cpu(runtime) if runtime.is_gpu else [],
    }


def time_stage(stage: str, size: str, *, keys: dict[str, Any]) -> Figures:
    started = time.monotonic()
    learner = workloads.build_learner(stage, size, **keys)
    start = {"start_seconds": time.monotonic() - started}  # compiling, and the self-check
    scale = workloads.PAPER_SCALE if learner.runtime.is_gpu else workloads.CPU_SCALE
    with memory_advice("micro_tokens", learner.micro_tokens):
        figures = workloads.TIMERS[stage](learner, scale)
    return start | figures | {"fast_paths": learner.runtime.fast_paths()}


def run_stages(keys: dict[str, Any]) -> Figures:
    """A tiny study's commands, one after another."""
    study = study_command()
    tiny = merged(without_own_keys(study.default_keys()), load_keys(read_conf("_doctor_study")))
    paths: set[str] = set()
    gaps = []
    with tempfile.TemporaryDirectory() as folder:
        graph = Graph(study.with_keys(tiny | {"out": folder}))
        for node in (node for node in graph.nodes.values() if node.command not in SUMMARIES):
            print(node.name, flush=True)
            settings = node.settings
            if isinstance(settings, RuntimeSettings):
                settings = settings.model_copy(update=keys | {"wandb": "disabled"})
            result = stages.execute(stages.table()[node.command], settings)
            paths.update((result or {}).get("fast_paths", []))
            gaps += [x["logprob_gap"] for x in read_metrics(settings.out) if "logprob_gap" in x]
    return {"logprob_gap": max(gaps), "fast_paths": sorted(paths)}


def _differences_from_the_cpu(runtime: Runtime) -> list[str]:
    """The self-check trusts the device's plain path in fp32, so that is checked here."""
    small = Runtime(runtime.settings.model_copy(update={"micro_tokens": 1024}))
    small.needs = Needs(trains=True)
    strays = PathProbe(SIZES["32m"], small).strays_from_the_cpu()
    return [
        f"The plain path's {name} and the CPU's differ by {stray.error:.2g}."
        for name, stray in strays.items()
        if not stray.is_rounding
    ][:1]


def _matmul_speed(runtime: Runtime) -> float:
    side = 8192 if runtime.is_gpu else 1024
    matrix = torch.randn(side, side, device=runtime.device, dtype=runtime.dtype)
    return 2 * side**3 / min(workloads.seconds_of(lambda: matrix @ matrix) for _ in range(5))


if __name__ == "__main__":
    part, hardware, result_file = sys.argv[1:]
    logging.getLogger("chesslm").setLevel(logging.INFO)
    logging.getLogger("chesslm").addHandler(logging.StreamHandler())
    try:
        found = run_part(part, json.loads(hardware))
    except Exception as error:
        cause = " ".join(f"{error}".split())[:300]
        files.write_json(Path(result_file), {"faults": [f"{type(error).__name__}: {cause}"]})
        raise
    files.write_json(Path(result_file), found)
