"""The model and the sampler as a run gets them here, with every fast path, against transformers.

`pytest -m gpu` runs these on the real kernels. Otherwise they run on the CPU.
"""

import copy

import numpy as np
import pytest
import torch

from chesslm.model.batch import Batch, Group
from chesslm.model.head import logits_of
from chesslm.model.huggingface import to_transformers
from chesslm.model.runtime import Runtime
from chesslm.model.settings import Needs, RuntimeSettings
from chesslm.model.sizes import Architecture
from chesslm.sampling.fast_paths import speed_up
from chesslm.sampling.probe import sharp_model
from chesslm.sampling.sampler import sample
from tests.model.test_sampler import PAUSES, make_requests
from tests.model.test_transformer import qwen3_logprobs

pytestmark = pytest.mark.gpu
SHAPE = Architecture(2, 64, 96, 4, 2, head_size=32, vocab_size=85)
MEAN_ERROR = {"fp32": 1e-4, "bf16": 0.05}  # nats a token


def ready(precision, **keys):
    """Only bf16 is compiled on a GPU, to save minutes."""
    compiles = precision == "bf16" and torch.cuda.is_available()
    settings = RuntimeSettings(precision=precision, compile=compiles, micro_tokens=256, **keys)
    runtime, model = Runtime(settings), sharp_model(SHAPE)
    runtime.needs, qwen3 = Needs(trains=True), to_transformers(model)
    speed_up(model.to(runtime.device), runtime)
    assert model.fast_paths == runtime.wanted_paths
    return model, runtime, qwen3


@pytest.mark.parametrize("precision", MEAN_ERROR)
def test_logprobs_and_gradients_are_qwen3s(precision):
    (model, runtime, qwen3), rng = ready(precision), np.random.default_rng(0)
    cases = [
        (rng.integers(85, size=prompt).tolist(), [rng.integers(85, size=n).tolist() for n in rest])
        for prompt, rest in [(9, [3, 70, 1]), (1, [4, 4]), (130, [5, 66])]
    ]
    with runtime.autocast():
        ours = model(Batch([Group.answering(*case) for case in cases]).to(runtime.device))
    theirs = torch.cat([qwen3_logprobs(qwen3, p + r)[-len(r) :] for p, rest in cases for r in rest])
    assert (ours.cpu() - theirs).abs().mean() < MEAN_ERROR[precision]

    ours.sum().backward()
    theirs.sum().backward()
    as_weights = sharp_model(SHAPE)
    as_weights.load_state_dict({name: each.grad for name, each in model.named_parameters()})
    for got, own in zip(to_transformers(as_weights).parameters(), qwen3.parameters(), strict=True):
        assert (got - own.grad).norm() < 4 * MEAN_ERROR[precision] * own.grad.norm()


@pytest.mark.parametrize("cache_tokens", [4096, 256])
@pytest.mark.parametrize("precision", MEAN_ERROR)
def test_sampled_tokens_have_qwen3s_logprobs_as_the_weights_change(precision, cache_tokens):
    model, runtime, _ = ready(precision, cache_tokens=cache_tokens)
    for limit in (150, 40):  # the second wave finds the first one's graphs, cache and tokens
        with torch.no_grad():
            model.embedding.weight *= 1.2
            qwen3, requests = to_transformers(copy.deepcopy(model).cpu()), make_requests()
            groups, errors = sample(model, runtime, requests, limit, 1.0, PAUSES[:2]), []
            for request, group in zip(requests, groups, strict=True):
                for each in group:
                    exact = qwen3_logprobs(qwen3, request.prompt + each.tokens)[-len(each.tokens) :]
                    errors.append(abs(exact.numpy() - each.logprobs)[each.is_sampled])
        assert np.concatenate(errors).mean() < MEAN_ERROR[precision]
        assert max(len(each.tokens) for group in groups for each in group) == limit


def test_in_bf16_the_head_keeps_large_logits_exact():
    runtime = Runtime(RuntimeSettings(precision="bf16"))
    torch.manual_seed(0)
    x_NW, table_VW = (torch.randn(n, 256, device=runtime.device).requires_grad_() for n in (40, 85))
    with runtime.autocast():
        ours_NV, rounded_NV = logits_of(x_NW, table_VW), x_NW @ table_VW.T
    exact_NV, weight_NV = x_NW @ table_VW.T, torch.randn_like(ours_NV)
    assert (ours_NV - exact_NV).abs().mean() < (rounded_NV - exact_NV).abs().mean() / 4
    found, wanted = (
        torch.autograd.grad(logits_NV, (x_NW, table_VW), weight_NV)
        for logits_NV in (ours_NV, exact_NV)
    )
    assert all((a - b).norm() < 0.01 * b.norm() for a, b in zip(found, wanted, strict=True))
    assert torch.get_float32_matmul_precision() == "highest"  # or validation would be rounded
