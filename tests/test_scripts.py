import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from chesslm.model.sizes import SIZES

SCRIPTS = Path(__file__).parents[1] / "scripts"


def run(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_killed_stages_end_as_if_left_alone():
    assert run("kill_check.py", "--kills", "4").count("1 kills in") == 4


@pytest.mark.parametrize(("stage", "fsdp"), [("pretrain", True), ("rl", False)])
def test_the_default_budgets_fit_1b_on_8_cards_and_use_them(stage, fsdp):
    peak_bytes = runpy.run_path(SCRIPTS / "memory_check.py")["peak_bytes"]
    assert 0.6 < peak_bytes(SIZES["1b"], stage, 8, fsdp, 80 * 10**9) / 80e9 < 0.92


def test_trace_formats_are_compared_in_a_study_that_was_moved(
    chesslm, preset, in_this_process, tmp_path
):
    keys = ["sweep.traces.format=[marked_answer,tree]", "eval.samples=16", "eval.coverage_k=16"]
    result = chesslm("study", preset, *keys, budgets="[4000]", seeds=2, out=tmp_path / "study")
    printed = run("compare_traces.py", (tmp_path / "study").rename(tmp_path / "moved"))
    assert len({row["run"] for row in result["runs"]}) == 4
    assert re.findall(r"^(\w+): .* of 2 runs$", printed, re.MULTILINE) == ["marked_answer", "tree"]
