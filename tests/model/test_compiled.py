"""What a GPU trains with, all at once: compiled blocks, FSDP's bf16 gathers, and flash calls."""

import copy
import functools
import os

import pytest
import torch
from torch import distributed
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh

from chesslm.model import parallel, transformer
from chesslm.model.batch import Batch, Group
from chesslm.model.sizes import Architecture
from chesslm.sampling.probe import sharp_model
from tests.model.stand_ins import flash_on_the_cpu, needs_fsdp_on_a_cpu


@pytest.fixture
def mesh(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield {"data_parallel": init_device_mesh("cpu", (1,))}
    distributed.destroy_process_group()


@pytest.fixture
def compiler(monkeypatch):
    """Inductor's C++ takes a minute to build, so by default the traced graphs run as they are."""
    if "CHESSLM_TEST_INDUCTOR" not in os.environ:
        compile_half = functools.partial(torch.compile, dynamic=True, backend="aot_eager")
        monkeypatch.setattr(transformer, "_compiled", functools.cache(compile_half))
    torch.compiler.reset()


@needs_fsdp_on_a_cpu
def test_compiled_blocks_under_fsdp_have_the_plain_gradients(mesh, compiler):
    plain = sharp_model(Architecture(2, 64, 96, 4, 2, head_size=32))
    fast, gathered = copy.deepcopy(plain), set()
    fast.use(frozenset({"compile", "flash_attention"}))
    parallel.shard_model(fast, mesh, torch.bfloat16)
    fast.blocks[0].register_forward_pre_hook(lambda block, _: gathered.add(block.qkv.weight.dtype))
    torch.manual_seed(0)
    counters.clear()
    for lengths in ([90, 3, 41], [25, 130]):
        batch = Batch([Group((), [torch.randint(81, (length,)).numpy() for length in lengths])])
        with flash_on_the_cpu():
            with torch.autocast("cpu"):
                logprob_N = fast(batch)
            logprob_N.sum().backward()
        exact_N = plain(batch)
        exact_N.sum().backward()
        assert (logprob_N - exact_N).abs().mean() < 0.03
    for ours, exact in zip(fast.parameters(), plain.parameters(), strict=True):
        assert (parallel.whole(ours.grad) - exact.grad).norm() < 0.1 * exact.grad.norm()
    assert gathered == {torch.bfloat16}
    assert counters["stats"]["unique_graphs"] == 2  # all layers and lengths share each half's code


def test_the_faulty_fusion_is_off_for_any_thread_that_compiles(monkeypatch):
    from torch._inductor import config

    monkeypatch.setattr(torch, "compile", lambda _, dynamic, options: options)
    options = transformer._compiled.__wrapped__(None)
    has_fusion = hasattr(config.triton, "mix_order_reduction")
    assert options == ({"triton.mix_order_reduction": False} if has_fusion else {})
