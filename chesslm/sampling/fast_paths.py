"""No fast path runs before it has matched the plain one, on this device and at this shape."""

import logging
from pathlib import Path
from typing import NamedTuple

import torch

from chesslm.model import cpu
from chesslm.model.card import ModelCard
from chesslm.model.runtime import Runtime, memory_advice
from chesslm.model.sizes import Architecture, is_laptop_size
from chesslm.model.transformer import Transformer
from chesslm.model.weights import read_model
from chesslm.sampling.probe import PathProbe
from chesslm.utils import ranks
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_ORDER = ("cpu_kernels", "flash_attention", "decode_kernel", "compile", "cuda_graphs")


class Finding(NamedTuple):
    sound: frozenset[str]
    faults: dict[str, str]  # for each fast path that may not run, why


_findings: dict[tuple, Finding] = {}


def load_model(
    folder: Path, runtime: Runtime, step: int | None = None
) -> tuple[Transformer, ModelCard]:
    model, card = read_model(folder, runtime.device, step)
    speed_up(model, runtime)
    return model, card


def speed_up(model: Transformer, runtime: Runtime) -> None:
    """Switch on those of the wanted fast paths that pass, and warn once of the others."""
    if not _suited(model.shape, runtime):
        return
    tokens = runtime.micro_tokens(model.shape)
    use = runtime.needs, runtime.is_sharded, runtime.wanted_paths
    key = model.shape, runtime.device, runtime.dtype, tokens, use
    if key not in _findings:
        with memory_advice("micro_tokens", tokens):
            _findings[key] = examine(model.shape, runtime)
        # Only errors are shown from other ranks, yet another machine may lack a compiler.
        speaks_for_machine = ranks.local_rank() == 0 and not ranks.is_main()
        level = logging.ERROR if speaks_for_machine else logging.WARNING
        for path, fault in _findings[key].faults.items():
            log.log(level, "Warning: %s is off, and the slower plain path runs. %s", path, fault)
    model.use(_findings[key].sound)
    runtime.used_paths |= model.fast_paths


def faults_found() -> dict[str, str]:
    """Each fast path that has failed a check in this process, and why."""
    return {path: why for each in _findings.values() for path, why in each.faults.items()}


def examine(shape: Architecture, runtime: Runtime) -> Finding:
    """Try all the wanted paths together. If that fails, add them one at a time."""
    probe, wanted = PathProbe(shape, runtime), _suited(shape, runtime)
    if not _fault(probe, wanted):
        return Finding(wanted, {})
    sound: frozenset[str] = frozenset()
    faults = {}
    for path in sorted(wanted, key=_ORDER.index):
        if path == "cuda_graphs" and "decode_kernel" not in sound:
            faults[path] = "It needs decode_kernel."
        elif fault := _fault(probe, sound | {path}):
            faults[path] = fault
        else:
            sound |= {path}
    return Finding(sound, faults)


def _suited(shape: Architecture, runtime: Runtime) -> frozenset[str]:
    paths = runtime.wanted_paths
    if not cpu.can_run(shape):
        paths -= {"cpu_kernels"}
    if runtime.settings.compile is None and is_laptop_size(shape.params):
        paths -= {"compile"}  # it would take longer than it saves
    return paths


def _fault(probe: PathProbe, paths: frozenset[str]) -> str | None:
    try:
        strays = probe.strays(paths)
    except (torch.OutOfMemoryError, UserError):  # the plain path would need more memory still
        raise
    except Exception as error:  # compilers, drivers and older torches each fail in their own way
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        _require_live_device(probe.runtime, cause)
        return f"It cannot run here ({cause})."
    for name, stray in strays.items():
        if not stray.is_rounding:
            return (
                f"Its error in the {name} is {stray.error:.2g}, "
                f"and rounding explains at most {stray.limit:.2g}."
            )
    return None


def _require_live_device(runtime: Runtime, cause: str) -> None:
    """After a kernel has crashed, CUDA refuses all further work from the process."""
    try:
        torch.ones(1, device=runtime.device).item()
    except RuntimeError as error:
        raise UserError(
            f"A fast path crashed the GPU in its self-check ({cause}). "
            "Run again with kernels=false compile=false."
        ) from error
