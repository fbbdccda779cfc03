import copy

import numpy as np
import pytest
import torch

from chesslm.model.batch import Batch, Group
from chesslm.model.cpu import layers, matmul
from chesslm.model.huggingface import to_transformers
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.model.sizes import SIZES, Architecture
from chesslm.model.transformer import Block, Transformer
from chesslm.sampling import fast_paths
from chesslm.sampling.probe import sharp_model
from chesslm.sampling.sampler import Request, sample
from chesslm.train.optimizers import orthogonalise

SHAPES = {
    "own heads": SIZES["100k"],
    "shared heads": Architecture(2, 48, 80, heads=6, kv_heads=2, head_size=64),
}
KERNELS = frozenset({"cpu_kernels"})


@pytest.fixture(params=SHAPES)
def models(request):
    plain = sharp_model(SHAPES[request.param])
    fast = copy.deepcopy(plain)
    fast.use(KERNELS)
    return plain, fast


def ragged_groups():
    """Lengths on both sides of a tile's, and groups that lack a prefix or rows."""
    rng = np.random.default_rng(0)
    lengths = [(70, [2, 34, 33, 5]), (0, [131, 2, 66]), (1, [2]), (33, []), (32, [3] * 20)]
    return [
        Group(rng.integers(81, size=prefix), [rng.integers(81, size=row) for row in rows])
        for prefix, rows in lengths
    ]


def logprobs_by_qwen3(qwen3, prefix, row):
    tokens = torch.tensor([*prefix, *row])
    logprobs = qwen3(tokens[None, :-1]).logits[0].log_softmax(1).gather(1, tokens[1:, None])
    return logprobs[len(prefix) :, 0]


def gradients(model):
    model.zero_grad()
    model(Batch(ragged_groups())).sum().backward()
    return [weight.grad for weight in model.parameters()]


def test_logprobs_are_qwen3s_and_gradients_are_autograds(models):
    plain, fast = models
    qwen3, groups = to_transformers(plain), ragged_groups()
    expected = [
        logprobs_by_qwen3(qwen3, group.prefix, row) for group in groups for row in group.rows
    ]
    torch.testing.assert_close(fast(Batch(groups)), torch.cat(expected), atol=3e-4, rtol=0)
    for ours, autograds in zip(gradients(fast), gradients(plain), strict=True):
        assert (ours - autograds).norm() < 1e-4 * autograds.norm()


def test_threads_change_no_kernels_result_and_keep_their_count():
    from chesslm.model.cpu.tiled_attention import CpuAttention

    batch, found = Batch(ragged_groups()), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        inputs = torch.randn(3, len(batch.tokens_N), 2, 32, requires_grad=True)
        CpuAttention(batch)(0, *inputs).square().sum().backward()
        found.append(inputs.grad)
        assert torch.get_num_threads() == threads
    assert torch.equal(*found)


@pytest.mark.parametrize("cache_tokens", [None, 400])  # all rows at once; rows refilled
def test_sampled_tokens_have_qwen3s_logprobs(models, cache_tokens):
    plain, fast = models
    rng = np.random.default_rng(0)
    requests = [
        Request(rng.integers(81, size=length).tolist(), [()] * count, (length,))
        for length, count in [(1, 3), (40, 35), (7, 1)]  # 35 rollouts overflow a tile
    ]
    runtime = Runtime(RuntimeSettings(device="cpu", cache_tokens=cache_tokens))
    groups = sample(fast, runtime, requests, 12, pause_tokens=range(0, 81, 9))
    qwen3 = to_transformers(plain)
    for request, group in zip(requests, groups, strict=True):
        for each in group:
            row = [request.prompt[-1], *each.tokens]
            expected = logprobs_by_qwen3(qwen3, request.prompt[:-1], row).detach()
            np.testing.assert_allclose(each.logprobs, expected, atol=3e-4)


def test_swiglu_holds_for_extreme_gates_and_passes_nan_on():
    gate = torch.cat([torch.linspace(-20, 20, 1020), torch.tensor([-1e4, -90, 1e4, torch.nan])])
    found = layers._SwiGlu.apply(torch.cat([gate, torch.ones(1024)])[None])[0]
    expected = torch.nn.functional.silu(gate.double()).float()
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-25, equal_nan=True)


def test_an_edited_block_is_not_silently_replaced_by_the_kernels(monkeypatch, caplog, cpu):
    def without_ffn(block, x_NW, attended_NHD):
        return x_NW + block.attention_out(attended_NHD.flatten(1))

    monkeypatch.setattr(Block, "after_attention", without_ffn)
    monkeypatch.setattr(fast_paths, "_findings", {})
    model = Transformer(SIZES["100k"])
    fast_paths.speed_up(model, cpu)
    assert not model.fast_paths
    assert "cpu_kernels is off" in caplog.text


def test_kernels_run_by_default_only_on_shapes_that_they_suit(cpu, tiny_model, caplog):
    model = Transformer(SIZES["100k"])
    for each in (model, tiny_model):
        fast_paths.speed_up(each, cpu)
    assert (model.fast_paths, tiny_model.fast_paths) == (KERNELS, frozenset())
    assert not caplog.text


@pytest.mark.parametrize("shape", [(3, 64, 416), (2, 224, 96)])  # deeper than one tile, and tall
def test_own_matrix_products_are_torchs(shape):
    torch.manual_seed(0)
    stack = torch.randn(shape)
    torch.testing.assert_close(orthogonalise(stack, matmul), orthogonalise(stack))
    x_NW, weight = torch.randn(203, shape[2], requires_grad=True), stack[0].requires_grad_()
    found, expected = (
        (y := product(x_NW, weight), *torch.autograd.grad(y.sin().sum(), [x_NW, weight]))
        for product in (matmul._Linear.apply, torch.nn.functional.linear)
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
