"""A wrong fast path is caught, said once, left out, and so recorded. The kernels are stand-ins."""

import sys

import pytest
import torch

from chesslm.model import flash
from chesslm.model.runtime import Runtime
from chesslm.model.settings import Needs, RuntimeSettings
from chesslm.model.sizes import SIZES, Architecture
from chesslm.sampling import decode_kernel, decoder, fast_paths
from chesslm.utils.files import read_jsonl
from tests.model import stand_ins
from tests.model.stand_ins import GPU_PATHS

KEYS = {"precision": "bf16", "micro_tokens": 256}


@pytest.fixture(autouse=True)
def gpu(monkeypatch, finetuned):
    with stand_ins.pretend_gpu(monkeypatch):
        yield


def lose_a_prefix_key(patch):
    def attend(*arguments):
        *rest, prefix_length_B, cursor_B = arguments
        is_inside_a_page_B = prefix_length_B % decoder.PAGE_SIZE > 1
        return stand_ins.attend_to_pages(*rest, prefix_length_B - 1 * is_inside_a_page_B, cursor_B)

    patch.setattr(decode_kernel, "attend_to_pages", attend)


def keep_one_rows_gradient_of_a_prefix(patch):
    def scatter(sequences, grad_KHD, tokens):
        grad_NHD = grad_KHD.new_zeros(tokens, *grad_KHD.shape[1:])
        return grad_NHD.index_copy_(0, sequences.token_K.long(), grad_KHD)

    patch.setattr(flash._Sequences, "scatter", scatter)


def replay_nothing(patch):
    patch.setattr(stand_ins.Graph, "replay", lambda graph: None)


def replay_with_stale_keys(patch):
    def replay(graph):
        sound(graph)
        decoder._kept[0].cache[0, 0] *= 0.5

    sound = stand_ins.Graph.replay
    patch.setattr(stand_ins.Graph, "replay", replay)


def lack_triton(patch):
    patch.setitem(sys.modules, "chesslm.sampling.decode_kernel", None)


@pytest.mark.parametrize(
    ("plant", "faults"),
    [
        (keep_one_rows_gradient_of_a_prefix, {"flash_attention": "error in the gradient"}),
        (replay_nothing, {"cuda_graphs": "add no tokens"}),
        (replay_with_stale_keys, {"cuda_graphs": "error in the"}),
        (lack_triton, {"decode_kernel": "cannot run here", "cuda_graphs": "needs decode_kernel"}),
    ],
)
def test_only_the_faulty_path_is_left_out(plant, faults, monkeypatch):
    plant(monkeypatch)
    runtime = Runtime(RuntimeSettings(**KEYS))
    runtime.needs = Needs(trains=True)
    finding = fast_paths.examine(Architecture(2, 64, 96, 4, 2, head_size=32), runtime)
    assert finding.sound == GPU_PATHS - faults.keys()
    assert all(words in finding.faults[path] for path, words in faults.items())


def test_rl_records_the_paths_that_ran(chesslm, finetuned, puzzles, tmp_path, monkeypatch, caplog):
    keys = KEYS | {"init": finetuned, "puzzles": puzzles, "steps": 1, "prompts": 4, "kl_coef": 0.1}
    keys |= {"max_new_tokens": 12, "eval_puzzles": 2}
    sound = chesslm("rl", **keys, out=tmp_path / "sound")
    assert sound["fast_paths"] == sorted(GPU_PATHS) and "is off" not in caplog.text
    assert read_jsonl(tmp_path / "sound/metrics.jsonl")[-1]["logprob_gap"] < 0.02

    lose_a_prefix_key(monkeypatch)
    fast_paths._findings.clear()  # as in a new process
    decoder.release()
    faulty = chesslm("rl", **keys, out=tmp_path / "faulty")
    assert faulty["fast_paths"] == ["flash_attention"]
    assert caplog.text.count("decode_kernel is off") == 1  # though the run loads two models


def test_a_run_that_falls_back_is_the_plain_run(chesslm, games, tmp_path, monkeypatch):
    keys = KEYS | {"games": games, "model": "100k", "tokens": 1000, "val_tokens": 500}
    plain = chesslm("pretrain", **keys, kernels=False, out=tmp_path / "plain")

    def without_mask(query, key, value, sees_QK):
        return attention(query, key, value, torch.ones_like(sees_QK))

    attention = stand_ins.softmax_attention
    monkeypatch.setattr(stand_ins, "softmax_attention", without_mask)
    fallen = chesslm("pretrain", **keys, out=tmp_path / "fallen")
    assert fallen["fast_paths"] == [] and fallen["weights_sha256"] == plain["weights_sha256"]


@pytest.mark.parametrize(
    ("size", "asked", "is_compiled"), [("2m", None, False), ("2m", True, True), ("5m", None, True)]
)
def test_a_small_model_is_compiled_only_if_asked(size, asked, is_compiled):
    runtime = Runtime(RuntimeSettings(compile=asked))
    runtime.wanted_paths |= {"compile"}  # as on a GPU
    assert ("compile" in fast_paths._suited(SIZES[size], runtime)) == is_compiled
