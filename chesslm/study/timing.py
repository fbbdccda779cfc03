"""How long a node takes: from `doctor`'s figures, or else from a model of an H100.

None of the model's constants has been measured on a GPU.
"""

import math
from pathlib import Path

import numpy as np

from chesslm.model import memory
from chesslm.model.sizes import SIZES, Architecture
from chesslm.store.contract import read_result
from chesslm.study.costs import Cost

_PEAK_FLOPS, _BYTES_PER_SECOND, _MEMORY_BYTES = 989e12, 2e12, 80e9  # bandwidth: 60% of the peak
# Utilisation rises with size, to half of its limit at this many parameters.
_UTILISATION, _HALF_AT_PARAMS = 0.45, 25e6
_UPDATE_SECONDS_PER_LAYER, _DECODE_SECONDS_PER_LAYER = 2e-3, 1e-4  # launching small kernels
_ROLLOUT_SECONDS = 3e-4  # on the host: replies, verdicts and packing
_START_SECONDS, _CPU_START_SECONDS = 90, 20  # imports and compilation
_SCALING = 0.85  # what each of several devices does, against one alone
CPU_CORE_FLOPS = 3e10  # at which the published first study took its time


class Timing:
    def __init__(self, doctor: Path | None) -> None:
        figures = read_result(doctor, "doctor") if doctor else {}
        self.device: str = figures.get("device", "H100")
        self.memory_bytes: float = figures.get("memory_bytes") or _MEMORY_BYTES
        self.measured: dict[str, dict[str, float]] = figures.get("flops_per_second", {})

    def seconds(self, command: str, cost: Cost, devices: int) -> float:
        if cost.shape is None:
            return _CPU_START_SECONDS + cost.cpu_seconds
        speedup = _SCALING * devices if devices > 1 else 1
        if speed := self.measured_speed(command, cost.shape):
            return _START_SECONDS + cost.flops / speed / speedup
        shape = cost.shape
        utilisation = _UTILISATION * shape.params / (shape.params + _HALF_AT_PARAMS)
        shared = (
            cost.flops / (utilisation * _PEAK_FLOPS)
            + cost.cache_reads * memory.cache_bytes(shape) / _BYTES_PER_SECOND
            + cost.rollouts * _ROLLOUT_SECONDS
        )
        decode_step = (
            shape.layers * _DECODE_SECONDS_PER_LAYER + 2 * shape.params / _BYTES_PER_SECOND
        )
        on_every_device = (
            cost.updates * shape.layers * _UPDATE_SECONDS_PER_LAYER
            + cost.decode_steps * decode_step
        )
        return _START_SECONDS + shared / speedup + on_every_device

    def measured_speed(self, command: str, shape: Architecture) -> float | None:
        """Between the sizes that were timed, or that of the nearest. Sampling goes by RL's."""
        stage = command if command in ("pretrain", "sft") else "rl"
        timed = sorted((SIZES[size].params, x) for size, x in self.measured.get(stage, {}).items())
        if not timed:
            return None
        log_params, log_speeds = np.log(timed).T
        return float(np.exp(np.interp(math.log(shape.params), log_params, log_speeds)))
