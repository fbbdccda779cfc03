import copy

import numpy as np
import pytest
import torch
from scipy import stats

from chesslm.model.huggingface import to_transformers
from chesslm.model.runtime import GPU_PACING, Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.sampling.sampler import Request, sample
from chesslm.sampling.wave import random_numbers
from chesslm.utils.errors import UserError

PAUSES = range(0, 85, 6)
MAX_TOKENS = 14


def reply(response):
    """An environment that ends some turns, lets some go on, and answers the rest."""
    return [None, [], [6, 7, 8], [12]][sum(response) % 4]


def make_requests():
    rng = np.random.default_rng(0)
    shapes = [(7, 4), (1, 3), (23, 5), (7, 1), (12, 4), (3, 6)]
    return [
        Request(
            rng.integers(85, size=length).tolist(),
            [rng.integers(85, size=i % 3).tolist() for i in range(count)],
            (index,),
            reply,
        )
        for index, (length, count) in enumerate(shapes)
    ]


@torch.no_grad()
def sample_slowly(qwen3, request, member, temperature):
    """One rollout, a whole forward pass for each token."""
    draws = random_numbers(request, MAX_TOKENS)[:, member]
    tokens = list(request.starts[member])
    logprobs = [None] * len(tokens)
    while len(tokens) < MAX_TOKENS:
        logits = qwen3(torch.tensor([request.prompt + tokens])).logits[0, -1]
        probabilities = (logits.double() / temperature).softmax(0).numpy()
        token = int(np.searchsorted(probabilities.cumsum(), draws[len(tokens)], side="right"))
        tokens.append(token)
        logprobs.append(np.log(probabilities[token]))
        if token in PAUSES:
            said = reply(tokens)
            if said is None or len(tokens) + len(said) >= MAX_TOKENS:
                break
            tokens += said
            logprobs += [None] * len(said)
    return tokens, logprobs


@pytest.mark.parametrize("gpu_pacing", [False, True])
@pytest.mark.parametrize("cache_tokens", [None, 400, 1])  # all at once; refilled; one row
def test_sampler_equals_the_slow_obvious_one(tiny_model, cache_tokens, gpu_pacing):
    runtime = Runtime(RuntimeSettings(device="cpu", cache_tokens=cache_tokens, micro_tokens=16))
    if gpu_pacing:
        runtime.pacing = GPU_PACING
    requests, qwen3 = make_requests(), to_transformers(tiny_model)
    groups = sample(tiny_model, runtime, requests, MAX_TOKENS, 1.3, PAUSES)
    for request, group in zip(requests, groups, strict=True):
        assert len(group) == len(request.starts)
        for member, rollout in enumerate(group):
            tokens, logprobs = sample_slowly(qwen3, request, member, 1.3)
            assert rollout.tokens == tokens
            assert rollout.is_sampled.tolist() == [value is not None for value in logprobs]
            np.testing.assert_allclose(rollout.logprobs, [v or 0 for v in logprobs], atol=1e-4)
    lengths = {len(rollout.tokens) for group in groups for rollout in group}
    assert MAX_TOKENS in lengths and len(lengths) > 4


def test_greedy_equals_generate(tiny_model):
    prompt = [0, 8, 42, 44]
    runtime = Runtime(RuntimeSettings(device="cpu"))
    [[ours]] = sample(tiny_model, runtime, [Request(prompt, [()], (0,))], 20, temperature=0)
    theirs = to_transformers(tiny_model).generate(torch.tensor([prompt]), max_new_tokens=20)
    assert ours.tokens == theirs[0, len(prompt) :].tolist()


def test_a_model_that_gives_nan_is_not_scored(tiny_model):
    broken, runtime = copy.deepcopy(tiny_model), Runtime(RuntimeSettings(device="cpu"))
    broken.final_norm.weight.data[0] = torch.nan
    with pytest.raises(UserError, match="not numbers"):
        sample(broken, runtime, [Request([0, 8], [()], (0,))], 4, temperature=1)


def test_tokens_follow_the_models_distribution(tiny_model):
    prompt, count = [0, 8, 42], 20_000
    runtime = Runtime(RuntimeSettings(device="cpu"))
    [group] = sample(tiny_model, runtime, [Request(prompt, [()] * count, (0,))], 1)
    with torch.no_grad():
        expected = (
            to_transformers(tiny_model)(torch.tensor([prompt])).logits[0, -1].double().softmax(0)
        )
    observed = np.bincount([rollout.tokens[0] for rollout in group], minlength=85)
    assert stats.chisquare(observed, count * expected.numpy()).pvalue > 1e-3


def test_bf16_sampling_agrees_with_fp32_scoring(tiny_model):
    from chesslm.model.batch import Batch, Group

    runtime = Runtime(RuntimeSettings(device="cpu", precision="bf16"))
    prompt = list(range(20))
    [group] = sample(tiny_model, runtime, [Request(prompt, [()] * 4, (0,))], 10)
    exact = tiny_model(Batch([Group.answering(prompt, [each.tokens for each in group])]))
    gap = np.abs(np.concatenate([each.logprobs for each in group]) - exact.detach().numpy())
    assert 1e-5 < gap.mean() < 0.05


def test_running_out_of_memory_names_the_key(tiny_model, monkeypatch):
    def overflow(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "zeros", overflow)
    runtime = Runtime(RuntimeSettings(device="cpu", cache_tokens=500))
    with pytest.raises(UserError, match=r"Lower cache_tokens= \(now 500\)"):
        sample(tiny_model, runtime, make_requests(), 4)
