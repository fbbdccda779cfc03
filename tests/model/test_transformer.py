from dataclasses import replace

import numpy as np
import pytest
import torch

from chesslm.model.batch import Batch, Group, pack_rows
from chesslm.model.huggingface import to_transformers
from chesslm.model.sizes import SIZES, nominal_rl_flops, training_flops
from chesslm.model.transformer import Transformer

PAPER_PARAMETERS = {
    "5m": 5_137_408,
    "10m": 11_834_112,
    "20m": 20_496_896,
    "32m": 31_509_504,
    "50m": 47_243_264,
    "100m": 101_534_208,
    "200m": 203_005_440,
    "410m": 411_190_272,
    "680m": 678_487_040,
    "1b": 1_032_031_232,
}


def qwen3_logprobs(qwen3, tokens):
    tokens = torch.tensor(tokens)
    return qwen3(tokens[None, :-1]).logits[0].log_softmax(1).gather(1, tokens[1:, None])[:, 0]


@pytest.mark.parametrize("size", SIZES)
def test_parameter_counts(size):
    with torch.device("meta"):
        built = sum(parameter.numel() for parameter in Transformer(SIZES[size]).parameters())
    assert built == SIZES[size].params
    if size in PAPER_PARAMETERS:
        assert built == PAPER_PARAMETERS[size]
    elif size == "1.5b":  # OLMo-2 1B, with its own vocabulary
        assert replace(SIZES[size], vocab_size=100_278).params == pytest.approx(1.48e9, rel=0.005)
    else:
        assert built == pytest.approx(float(size.replace("k", "e3").replace("m", "e6")), rel=0.15)


def test_flop_counts_are_the_papers():
    assert training_flops(7, 11) == 6 * 7 * 11
    assert nominal_rl_flops(7, 11, has_reference=True) == 10 * 7 * 11
    assert nominal_rl_flops(7, 11, has_reference=False) == 8 * 7 * 11


def test_logits_equal_qwen3s_at_a_study_size():
    torch.manual_seed(0)
    model = Transformer(SIZES["32m"])
    row = torch.randint(81, (41,))
    batch = Batch([Group((), [row.numpy()])])
    with torch.no_grad():
        ours = model.logits(batch.tokens_N, batch.positions_N, batch.attend, batch.outputs)
        torch.testing.assert_close(
            ours, to_transformers(model)(row[None, :-1]).logits[0], atol=2e-5, rtol=0
        )


@pytest.mark.parametrize("tiny_model", [2, 4], indirect=True, ids=["shared heads", "own heads"])
def test_shared_prompts_give_qwen3s_logprobs_and_gradients(tiny_model):
    rng = np.random.default_rng(0)
    lengths = [
        (9, [3, 7, 1]),
        (1, [4, 4]),
        (30, [5]),
        (2, [6, 6, 6]),
        (400, [390, 20]),
        (40, [3, 9, 1]),
    ]
    cases = [
        (rng.integers(85, size=prompt).tolist(), [rng.integers(85, size=n).tolist() for n in rest])
        for prompt, rest in lengths
    ]
    qwen3 = to_transformers(tiny_model)
    ours = tiny_model(Batch([Group.answering(*case) for case in cases]))
    theirs = torch.cat(
        [qwen3_logprobs(qwen3, prompt + r)[-len(r) :] for prompt, rest in cases for r in rest]
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)

    weights = torch.randn(len(ours)) / 4
    (ours @ weights).backward()
    (theirs @ weights).backward()
    for parameter in tiny_model.parameters():
        parameter.data = parameter.grad
    for got, expected in zip(
        to_transformers(tiny_model).parameters(), qwen3.parameters(), strict=True
    ):
        torch.testing.assert_close(got.data, expected.grad, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("budget", [1, 50, 10_000])
def test_packed_rows_do_not_see_each_other(tiny_model, budget):
    rng = np.random.default_rng(1)
    rows = [rng.integers(85, size=n) for n in (2, 20, 21, 22, 21, 40, 5)]
    qwen3 = to_transformers(tiny_model)
    ours = torch.cat([tiny_model(batch) for batch in pack_rows(rows, budget)])
    theirs = torch.cat([qwen3_logprobs(qwen3, row) for row in rows])
    torch.testing.assert_close(ours.sort().values, theirs.sort().values, atol=1e-4, rtol=0)


def test_new_tokens_leave_the_old_logits_alone():
    model = Transformer(SIZES["100k"])
    batch = Batch([Group((), [[0, 8, 42, 44]])])
    arguments = (batch.tokens_N, batch.positions_N, batch.attend, batch.outputs)
    before = model.logits(*arguments)
    model.grow_vocabulary(85)
    after = model.logits(*arguments)
    assert after.shape == (3, 85)
    torch.testing.assert_close(after[:, :81], before)


def test_new_tokens_lie_as_far_from_the_mean_as_asked():
    torch.manual_seed(0)
    model = Transformer(SIZES["100k"])
    torch.nn.init.normal_(model.embedding.weight, mean=1.0, std=0.3)
    model.grow_vocabulary(1081, spread=2)
    old, new = model.embedding.weight.detach().split([81, 1000])
    assert (new - old.mean(dim=0)).std() == pytest.approx(0.6, rel=0.05)
    assert new.mean() == pytest.approx(1.0, abs=0.02)


def test_a_large_vocabularys_logits_are_not_kept_and_give_the_same_gradient():
    torch.manual_seed(0)
    model = Transformer(replace(SIZES["100k"], width=8, vocab_size=100_000, is_tied=False))
    row, saved = np.random.default_rng(0).integers(100_000, size=300), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.numel()) or x, lambda x: x
    ):
        ours = model(Batch([Group((), [row])]))
    assert max(saved) < 1_000_000  # all logits would be 30 million
    qwen3 = to_transformers(model)
    theirs = qwen3_logprobs(qwen3, row)
    (ours.sum() + theirs.sum()).backward()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(model.head.weight.grad, qwen3.lm_head.weight.grad)
