"""The Triton kernel without a GPU: run by Triton's interpreter, and compiled for two cards."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton
from packaging.version import Version
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from chesslm.model.sizes import SIZES
from chesslm.sampling import decode_kernel
from chesslm.sampling.decoder import PAGE_SIZE
from tests.model.stand_ins import softmax_attention

TRITON = Version(triton.__version__).release
# Triton chooses its interpreter as it is imported, so this needs a process of its own.
INTERPRET = """
import sys, torch
from chesslm.sampling.decode_kernel import attend_to_pages

cases = torch.load(sys.argv[1])
torch.save([(attend_to_pages(*case), *case[3:5]) for case in cases], sys.argv[1])
"""
# Each row's prefix and cursor: none, whole pages, and one more or less.
LENGTHS = [(0, 0), (0, 64), (1, 0), (64, 63), (65, 1), (130, 129)]
CASES = [(2, 2, 32, torch.float32), (6, 2, 128, torch.float32), (6, 1, 128, torch.float16)]


def paged_case(heads, kv_heads, head_size, dtype):
    """The kernel's arguments, then what it should give and leave. Unused places hold NaN."""
    table_BS = torch.randperm(len(LENGTHS) * 6, dtype=torch.int32).view(-1, 6)
    before = torch.full((2, table_BS.numel(), kv_heads, PAGE_SIZE, head_size), torch.nan).to(dtype)
    after = before.clone()
    query_BHD = 4 * torch.randn(len(LENGTHS), heads, head_size).to(dtype)  # sharp attention
    new, expected = [], []
    for row, (prefix, cursor) in enumerate(LENGTHS):
        own_start = -(-prefix // PAGE_SIZE) * PAGE_SIZE
        places = [*range(prefix), *range(own_start, own_start + cursor + 1)]
        text = torch.randn(2, len(places), kv_heads, head_size).to(dtype)
        for cache, count in [(before, len(places) - 1), (after, len(places))]:
            for i, place in enumerate(places[:count]):
                cache[:, table_BS[row, place // PAGE_SIZE], :, place % PAGE_SIZE] = text[:, i]
        new.append(text[:, -1])
        expected.append(softmax_attention(query_BHD[row, None], *text, torch.tensor(True)))
    lengths = (x.contiguous() for x in torch.tensor(LENGTHS, dtype=torch.int32).T)
    arguments = query_BHD, *torch.stack(new, dim=1), *before, table_BS, *lengths
    return arguments, (torch.cat(expected), *after)


@pytest.mark.skipif(
    TRITON < (3, 7) and Version(np.__version__).release >= (2, 4),
    reason="this Triton's interpreter needs an older NumPy",
)
def test_the_interpreted_kernel_equals_a_plain_softmax(tmp_path):
    torch.manual_seed(0)
    arguments, expected = zip(*(paged_case(*case) for case in CASES), strict=True)
    torch.save(arguments, tmp_path / "cases.pt")
    command = [sys.executable, "-c", INTERPRET, tmp_path / "cases.pt"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    for found, wanted in zip(torch.load(tmp_path / "cases.pt"), expected, strict=True):
        limit = 2e-5 if wanted[0].dtype == torch.float32 else 3e-3  # the interpreter has no bf16
        torch.testing.assert_close(found, wanted, atol=limit, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("capability", "size"), [(80, "300k"), (80, "1b"), (90, "50m")])
def test_the_kernel_compiles_for_tensor_cores(capability, size, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    shape, kernel = SIZES[size], decode_kernel.kernel
    constants = decode_kernel.constants(shape.heads, shape.kv_heads, shape.head_size, PAGE_SIZE)
    types = 6 * ["*bf16"] + 3 * ["*i32"] + ["i32"] + len(constants) * ["constexpr"]
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(9)}  # as torch's tensors are
    signature = dict(zip(kernel.arg_names, types, strict=True))
    if TRITON < (3, 3):
        signature, aligned = {k: v for k, v in signature.items() if k not in constants}, None
    source = ASTSource(kernel, signature, constants, aligned)
    target = GPUTarget("cuda", capability, 32)
    compiled = triton.compile(source, target, decode_kernel.LAUNCH_OPTIONS)
    assert compiled.asm["cubin"] and ".f32.bf16.bf16.f32" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 99 * 1024  # the least on any card that has bf16
