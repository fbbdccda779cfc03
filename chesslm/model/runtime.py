"""The device and precision, and every default that depends on them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from chesslm.model import memory
from chesslm.model.settings import RuntimeSettings
from chesslm.model.sizes import Architecture
from chesslm.utils import ranks
from chesslm.utils.errors import UserError

_TASKS_PER_GPU = "CHESSLM_TASKS_PER_GPU"  # set by a study's launcher, for a node that has a GPU


@dataclass(frozen=True)
class Pacing:
    """How the sampler trades wasted work against host syncs."""

    steps_per_sync: int
    shrink_below: float  # share of rows still in use
    wave_rollouts: int


GPU_PACING = Pacing(steps_per_sync=8, shrink_below=0.5, wave_rollouts=8192)
CPU_PACING = Pacing(steps_per_sync=1, shrink_below=0.9, wave_rollouts=512)


class Runtime:
    def __init__(self, settings: RuntimeSettings) -> None:
        self.settings, self.needs = settings, settings.needs
        self.is_sharded = getattr(settings, "fsdp", False) and ranks.world_size() > 1
        was_given_one = _TASKS_PER_GPU in os.environ and settings.device == "auto"
        if (settings.device == "cuda" or was_given_one) and not torch.cuda.is_available():
            raise UserError(f"torch {torch.__version__} sees no GPU. Does it suit the driver?")
        self.is_gpu = settings.device != "cpu" and torch.cuda.is_available()
        self.gpus = ranks.world_size() if self.is_gpu else 0
        self.device = torch.device(f"cuda:{ranks.local_rank()}" if self.is_gpu else "cpu")
        if self.is_gpu:
            if ranks.local_rank() >= torch.cuda.device_count():
                raise UserError("Each task needs a GPU and must see them all: use --gres=gpu:N.")
            torch.cuda.set_device(self.device)
        has_fast_bf16 = self.is_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        automatic = "bf16" if has_fast_bf16 else "fp32"
        self.precision = automatic if settings.precision == "auto" else settings.precision
        self.dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        self.wanted_paths = self._wanted_paths()
        self.used_paths: set[str] = set()
        self.pacing = GPU_PACING if self.is_gpu else CPU_PACING
        # cuDNN's attention plans anew for every length, and here lengths seldom repeat.
        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.set_float32_matmul_precision("highest")  # some containers turn TF32 on
        if settings.threads:
            torch.set_num_threads(settings.threads)

    def _wanted_paths(self) -> frozenset[str]:
        """The fast paths to try. Each runs only if it passes the self-check."""
        settings = self.settings
        has_kernels = self.is_gpu and settings.kernels
        decodes = has_kernels and self.needs.samples
        is_plain_cpu = not self.is_gpu and self.precision == "fp32" and not self.is_sharded
        is_wanted = {
            "cpu_kernels": is_plain_cpu and settings.kernels,
            "compile": self.is_gpu if settings.compile is None else settings.compile,
            "flash_attention": has_kernels and self.precision == "bf16",
            "decode_kernel": decodes,
            "cuda_graphs": decodes and settings.cuda_graphs,
        }
        return frozenset(name for name in is_wanted if is_wanted[name])

    def fast_paths(self) -> list[str]:
        """For a result: those that have run, on any rank. All ranks must call this."""
        return sorted(set().union(*ranks.gather(self.used_paths)))

    def autocast(self) -> torch.autocast:
        """bf16 arithmetic on fp32 weights."""
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")

    def micro_tokens(self, shape: Architecture) -> int:
        """Tokens in one forward and backward pass."""
        if self.settings.micro_tokens:
            return self.settings.micro_tokens
        if not self.is_gpu:
            return 2048  # activations stay in the CPU's cache
        return memory.micro_tokens(shape, self.needs, self._spare_bytes(shape), self.dtype.itemsize)

    def cache_tokens(self, shape: Architecture) -> int:
        """Tokens that the sampler's KV cache may hold."""
        if self.settings.cache_tokens:
            return self.settings.cache_tokens
        if not self.is_gpu:
            return (1 << 30) // memory.cache_bytes(shape, self.dtype.itemsize)
        return memory.cache_tokens(shape, self._spare_bytes(shape), self.dtype.itemsize)

    def _spare_bytes(self, shape: Architecture) -> int:
        sharing = int(os.environ.get(_TASKS_PER_GPU, "1"))
        total = torch.cuda.get_device_properties(self.device).total_memory // sharing
        return memory.spare_bytes(shape, self.needs, ranks.world_size(), self.is_sharded, total)


@contextmanager
def memory_advice(key: str, value: int) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(f"Out of GPU memory. Lower {key}= (now {value}).") from error
