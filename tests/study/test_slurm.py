"""Against a real Slurm on loopback, which `scripts/local_slurm.sh` starts."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from chesslm import cli
from chesslm.store import jobs
from chesslm.study.slurm.site import read_site
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl
from chesslm.utils.slurm import Controller
from tests.conftest import WITHOUT_KERNELS

ROOT = Path(__file__).parents[2]
SLURM = Controller()
SITE = {
    "max_jobs": 4,
    "setup": ["export GREETING='set up'"],
    "resources": {"default": {"time": "20:00"}, "sft": {"nodes": 2}, "rl": {"pack": 2}},
}
# Waits for a signal from the test, so that the job is surely mid-run when it comes.
REWARDS = """
import os, pathlib, time

def waits(outcome):
    assert os.environ["GREETING"] == "set up"
    pathlib.Path("waiting").touch()
    while not pathlib.Path("signalled").exists():
        time.sleep(0.1)
    return 0

def breaks(outcome):
    raise ValueError("a bad reward")
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not shutil.which("slurmctld") or os.geteuid() != 0:
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    state, script = tmp_path_factory.mktemp("slurm"), ROOT / "scripts" / "local_slurm.sh"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(state / "slurm.conf"))
        try:
            subprocess.run([script, "start", state], check=True)
            yield
        finally:
            subprocess.run([script, "stop", state])


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert len(SLURM.queue()) <= SITE["max_jobs"] and time.monotonic() < deadline
        time.sleep(0.3)


def test_a_study_with_a_requeue_and_a_failure(
    slurm, preset, all_games, puzzles, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("site.yaml").write_text(yaml.safe_dump(SITE))
    Path("ours.py").write_text("from helpers import waits, breaks")
    Path("helpers.py").write_text(REWARDS)
    # As a user's profile, or an interactive job, may leave them.
    for name in ("SQUEUE_NAMES", "SBATCH_PARTITION", "SLURM_PTY_PORT"):
        monkeypatch.setenv(name, "1")
    study = tmp_path / "my study"
    words = [preset, "launcher=slurm", "site=site.yaml", f"out={study}", "budgets=[4000]"]
    words += [
        f"games={all_games}",
        f"puzzles={puzzles}",
        "traces.format=marked_answer",
        "trunk_share=0",
        *WITHOUT_KERNELS,
    ]
    arms = "sweep.rl.reward=[ours:waits,ours:breaks]"

    cli.run(["study", *words, arms])
    first = jobs.read_ledger(study)
    cli.run(["study", *words, arms])
    assert jobs.read_ledger(study) | {"driver": ""} == first | {"driver": ""}
    launched = {path: path.read_text() for path in Path().glob("*.py")}
    for path in launched:
        path.write_text("raise RuntimeError('edited after the launch')")

    wait_for(Path("waiting").exists)
    good, bad = (f"rl/100k-4k-s0+rl.reward=ours_{name}" for name in ("waits", "breaks"))
    job = jobs.read_ledger(study)[good]
    assert jobs.read_ledger(study)[bad] == job
    cli.run(["status", f"input={study}"])
    assert f"running  {good}" in capsys.readouterr().out
    wait_for((study / bad / "failure.txt").exists)
    SLURM.call("scancel", "--batch", "--signal=USR1", job)  # as before a time limit
    time.sleep(2)
    Path("signalled").touch()
    wait_for(lambda: SLURM.queue()[job].state == "PENDING")
    time.sleep(4)  # a job that restarts within a second or two finds its credential revoked
    SLURM.call("scontrol", "update", f"job={job}", "StartTime=now")  # Slurm would wait 2 minutes
    wait_for(lambda: not SLURM.queue())

    assert "Resuming after step 1" in (study / "logs" / f"{good}.log").read_text()
    assert [line["step"] for line in read_jsonl(study / good / "metrics.jsonl")] == [0, 1, 2]
    assert "Starting with 2 processes" in (study / "logs" / "sft/100k-4k-s0.log").read_text()
    cli.run(["status", f"input={study}"])
    printed = capsys.readouterr().out
    assert "8 done, 1 failed, 1 blocked" in printed and "a bad reward (log: " in printed
    assert "ours_breaks" in (study / "report.html").read_text()
    assert not (study / "result.json").exists()

    # Without the bad arm, only the fit and the report are left to do.
    for path, code in launched.items():
        path.write_text(code)
    before = len(list(study.glob("slurm/*.sbatch")))
    cli.run(["study", *words, "rl.reward=solved", "sweep.rl.reward=[ours:waits]"])
    wait_for(lambda: not SLURM.queue())
    assert len(list(study.glob("slurm/*.sbatch"))) == before + 1
    assert len(read_json(study / "result.json")["runs"]) == 3


def test_cancel_empties_the_queue(slurm, preset, tmp_path, capsys):
    (tmp_path / "site.yaml").write_text("resources: {default: {options: [--hold]}}")
    study = tmp_path / "study"
    launch = ["study", preset, "launcher=slurm", f"site={tmp_path / 'site.yaml'}", f"out={study}"]
    cli.run(launch)
    with pytest.raises(UserError, match="queued with other settings"):
        cli.run([*launch, "rl.steps=9"])
    assert len(SLURM.queue()) == len(read_json(study / "graph.json")["nodes"]) - 1
    with pytest.raises(UserError, match="chesslm cancel"):
        cli.run(["study", preset, f"out={study}"])
    cli.run(["cancel", f"input={study}"])
    assert not SLURM.queue()
    cli.run(["status", f"input={study}"])
    assert "not running" in capsys.readouterr().out


def test_the_example_site_layers_its_entries():
    site = read_site(ROOT / "slurm" / "site.yaml")
    large, small = site.resources_for("pretrain", "1b"), site.resources_for("sft", "5m")
    assert (large.nodes, large.gpus, large.time, large.account) == (2, 8, "12:00:00", "my-lab")
    assert (small.nodes, small.gpus, small.pack) == (1, 1, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_job: 5", "max_job"),
        ("resources: {pretrain/2b: {gpus: 8}}", "pretrain/2b is not"),
        ("resources: {rl: {gpu: 8}}", "gpu: Extra inputs"),
        ("setup: [", "expected"),
        ("resources: {rl: {options: [--clusters=a]}, sft: {options: [-Mb]}}", "not a, b"),
    ],
)
def test_a_mistake_in_a_site_is_named(text, message, tmp_path):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_site(tmp_path / "site.yaml")
