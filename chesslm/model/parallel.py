"""Lightning Fabric on the processes that were started for us, and state that FSDP has sharded."""

import atexit
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.strategies import ModelParallelStrategy
from lightning.fabric.utilities import distributed
from torch import Tensor
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard

from chesslm.model.runtime import Runtime
from chesslm.utils import ranks

log = logging.getLogger(__name__)


def launch(runtime: Runtime, shards: bool = False) -> Fabric:
    """Join the other ranks, if there are any: under DDP, or with `shards` under FSDP2."""
    world = ranks.world_size()
    strategy: Any = "auto"
    environment: Any = LightningEnvironment()
    if world > 1:
        # Lightning insists on this, which `srun -n` does not set.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(world // ranks.machines())
        is_torchrun = TorchElasticEnvironment.detect()
        environment = TorchElasticEnvironment() if is_torchrun else SLURMEnvironment()
        shard = functools.partial(shard_model, dtype=runtime.dtype)
        strategy = ModelParallelStrategy(shard, world, tensor_parallel_size=1) if shards else "ddp"
    fabric = Fabric(
        accelerator=runtime.device.type,
        strategy=strategy,
        devices=world // ranks.machines(),
        num_nodes=ranks.machines(),
        precision="bf16-mixed" if runtime.precision == "bf16" else "32-true",
        plugins=environment,
    )
    if world > 1:
        if ranks.is_main() and not torch.distributed.is_initialized():
            log.info("Waiting for the other %d ranks. It gives up after 30 minutes.", world - 1)
        fabric.launch()
        # It waits for the other ranks, so one that failed alone would hang the job, not end it.
        # `ranks.leave` takes its place.
        atexit.unregister(getattr(distributed, "_destroy_dist_connection", object))
    return fabric


def shard_model(model: Any, mesh: Any, dtype: torch.dtype) -> Any:
    # Blocks are gathered in the type that they compute in. Gradients and activations stay fp32.
    policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for block in model.blocks:
        fully_shard(block, mesh=mesh["data_parallel"], mp_policy=policy)
    return fully_shard(model, mesh=mesh["data_parallel"])


def whole(tensor: Tensor) -> Tensor:
    """With its shards gathered, if it has any. All ranks must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def whole_on_main(state: Any) -> Any:
    """Nested dicts of tensors in the main rank's host memory. The other ranks get Nones.

    They are gathered one at a time: together they might not fit on a card.
    """
    if isinstance(state, dict):
        return {key: whole_on_main(item) for key, item in state.items()}
    gathered = whole(state)
    return gathered.cpu() if ranks.is_main() else None


def laid_out_like(tensor: Tensor, parameter: Tensor) -> Tensor:
    """A whole tensor of a parameter's shape, or a stack of them, sharded if the parameter is."""
    if not isinstance(parameter, DTensor) or tensor.shape[-parameter.ndim :] != parameter.shape:
        return tensor
    mesh = parameter.device_mesh
    # Every rank has it all, and so only keeps its own part.
    replicated = DTensor.from_local(tensor.to(parameter.device), mesh, [Replicate()])
    return replicated.redistribute(mesh, [Shard(tensor.ndim - parameter.ndim)])


def split_among_ranks(work: Callable[[Tensor], Tensor], stack: Tensor) -> Tensor:
    """`work(stack)`, for work that treats each item alone and keeps its shape."""
    world = ranks.world_size()
    size = -(-len(stack) // world)
    own = stack[ranks.rank() * size :][:size]
    padded = stack.new_zeros(size, *stack.shape[1:])
    if len(own):
        padded[: len(own)] = work(own)
    gathered = stack.new_empty(world * size, *stack.shape[1:])
    torch.distributed.all_gather(list(gathered.split(size)), padded)
    return gathered[: len(stack)]
