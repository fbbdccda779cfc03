import itertools
import math

import pytest

from chesslm import cli
from chesslm.doctor import checkup, part, workloads
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.model.sizes import SIZES
from chesslm.model.transformer import Block
from chesslm.sampling import fast_paths
from chesslm.sampling.probe import PathProbe
from chesslm.study.timing import Timing
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json

HARDWARE = RuntimeSettings().model_dump()
# Python runs this first in each part's process. No part gets as far as importing torch.
MISHAPS = """
import json, os, sys, time

name, _, result = sys.orig_argv[-3:]
if name == "sft/100k":
    os.kill(os.getpid(), 9)
if name == "rl/100k":
    time.sleep(60)
device = {"device": "card", "is_gpu": True, "torch": "2", "precision": "bf16", "memory_bytes": 9}
with open(result, "w") as file:
    json.dump((device if name == "device" else {"flops_per_second": 5}) | {"faults": []}, file)
os._exit(0)
"""


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr(fast_paths, "_findings", {})
    monkeypatch.setattr(workloads, "_MOST_STEPS", 1)


@pytest.fixture
def in_one_process(monkeypatch):
    monkeypatch.setattr(checkup, "_run_apart", lambda name, *_: part.run_part(name, HARDWARE))


def test_every_stage_is_checked_and_timed_for_the_dry_run(
    chesslm, in_one_process, tmp_path, monkeypatch
):
    monkeypatch.setattr(workloads.time, "perf_counter", itertools.count(step=2).__next__)
    result = chesslm("doctor", parts="[pretrain/100k,rl/100k,stages]", out=tmp_path)
    parts, shape = result["parts"], SIZES["100k"]
    assert result["passed"] and parts["stages"]["fast_paths"] == ["cpu_kernels"]
    assert parts["rl/100k"]["response_tokens"] == pytest.approx(30, rel=0.25)
    assert 2 * parts["pretrain/100k"]["tokens_per_second"] == pytest.approx(2048, rel=0.35)
    for stage, flops in [("pretrain", 6), ("rl", 10)]:
        expected = flops * shape.params * parts[f"{stage}/100k"]["tokens_per_second"]
        assert Timing(tmp_path).measured_speed(stage, shape) == pytest.approx(expected)
    without_attention = (
        result["flops_per_second"]["pretrain"]["100k"] / result["peak_flops_per_second"]
    )
    assert 1 < parts["pretrain/100k"]["utilisation"] / without_attention < 2


def test_a_wrong_fast_path_fails_its_part(monkeypatch):
    def without_ffn(block, x_NW, attended_NHD):
        return x_NW + block.attention_out(attended_NHD.flatten(1))

    after_attention = Block.after_attention
    monkeypatch.setattr(
        Block, "after_attention", lambda *x: (after_attention(*x) + without_ffn(*x)) / 2
    )
    figures = part.run_part("sft/100k", HARDWARE)
    assert figures["fast_paths"] == [] and figures["flops_per_second"] > 0
    assert [fault[:18] for fault in figures["faults"]] == ["cpu_kernels is off"]


def test_a_device_that_differs_from_the_cpu_is_found(monkeypatch):
    def scores(probe, model, *arguments, **keys):
        found = true_scores(probe, model, *arguments, **keys)
        return {name: x * factor for name, x in found.items()} if model is probe.plain else found

    true_scores, runtime = PathProbe.scores, Runtime(RuntimeSettings())
    monkeypatch.setattr(PathProbe, "scores", scores)
    monkeypatch.setitem(SIZES, "32m", SIZES["100k"])
    for factor in (1, 1.01, math.nan):
        assert len(part._differences_from_the_cpu(runtime)) == (factor != 1)


def test_a_crash_and_a_hang_hide_nothing_and_a_rerun_measures_anew(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(MISHAPS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    words = ["doctor", "parts=[sft/100k,rl/100k,pretrain/1M]", "minutes=0.1", f"out={tmp_path}/o"]
    with pytest.raises(UserError, match=r"sft/100k: .* signal 9.\n  rl/100k: .* Raise minutes="):
        cli.run(words)
    assert Timing(tmp_path / "o").measured == {"pretrain": {"1m": 5}}

    (tmp_path / "sitecustomize.py").write_text(MISHAPS.replace("/100k", "/other"))
    cli.run(words)
    assert read_json(tmp_path / "o/result.json")["passed"]


def test_an_unknown_part_is_refused(tmp_path):
    with pytest.raises(UserError, match="parts=rl/7b: give stages"):
        cli.run(["doctor", "parts=rl/7b", f"out={tmp_path}"])
