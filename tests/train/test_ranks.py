"""Two CPU processes under torchrun against one process."""

import json
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from chesslm.train import checkpoints
from chesslm.utils import ranks
from chesslm.utils.errors import Interrupted
from chesslm.utils.files import read_json, read_jsonl
from tests.model.stand_ins import HAS_FSDP_ON_A_CPU, needs_fsdp_on_a_cpu

# One launch runs every command, since starting torch is most of the cost.
SCRIPT = """
import json, os, signal, sys
from chesslm import cli
from chesslm.utils import ranks
from chesslm.utils.errors import Interrupted
from chesslm.train import learner
from chesslm.train.learner import Learner

update, build = Learner.update, learner.build_optimizers
learner.build_optimizers = lambda *arguments: build(*arguments[:-1], splits=True)  # as on GPUs

def signalled_update(*arguments):
    if ranks.rank() == 1:
        os.kill(os.getpid(), signal.SIGUSR1)
    return update(*arguments)

for arguments in json.loads(sys.argv[1]):
    Learner.update = signalled_update if arguments[-1].endswith("stopped") else update
    try:
        cli.run(arguments)
    except Interrupted:
        pass
    ranks.gather(None)
os._exit(0)  # FSDP keeps Gloo's threads alive, and one still in that gather would abort Python
"""
LEAVING_SCRIPT = """
import torch.distributed
from chesslm import cli

cli.main()
assert not torch.distributed.is_initialized()
"""


def on_two_ranks(script, folder, *arguments):
    (folder / "script.py").write_text(script)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, folder / "script.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.fixture(scope="module")
def cases(chesslm, shared, games, pretrained, traces, finetuned, puzzles):
    chesslm("games", input=games, prompt="position", out=shared / "positions")
    pretrain = f"pretrain games={games} model=100k tokens=3000 batch_tokens=600 micro_tokens=200"
    pretrain += " val_tokens=1500 lr=1e-3"
    sft = f"sft init={pretrained} traces={traces} epochs=1 batch_examples=5 context=80"
    rl = f"rl init={finetuned} puzzles={puzzles} eval_puzzles=5 lr=1e-4 inspect_every=3"
    return {
        "pretrain": pretrain,
        "pretrain-fsdp": f"{pretrain} fsdp={HAS_FSDP_ON_A_CPU}",
        "pretrain-position": f"{pretrain} games={shared / 'positions'}",
        "target": f"{pretrain} tokens=3e4 target_loss=3.4",
        "sft": sft,
        "sft-fsdp": f"{sft} fsdp={HAS_FSDP_ON_A_CPU}",
        "rl": f"{rl} steps=10 prompts=3",
        "rl-adaptive": f"{rl} steps=4 prompts=6 sampler=adaptive",
        "rl-kl": f"{rl} steps=2 prompts=1 kl_coef=0.1",
        "rl-mixed": f"{rl} steps=3 prompts=4 algorithm=gspo dynamic_sampling=true mini_batches=2"
        " sampling_rounds=2 clip=0.2 clip_high=0.2 entropy_coef=0.01 full_lr_groups=2",
        "eval": f"eval init={finetuned} puzzles={puzzles} split=train limit=21 samples=4",
    }


@pytest.fixture(scope="module")
def runs(chesslm, cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    for name, line in cases.items():
        chesslm(*line.split(), out=root / "one" / name)

    def save_and_stop(*arguments):
        save(*arguments)
        raise Interrupted(2)

    save = checkpoints.save
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(checkpoints, "save", save_and_stop)
        chesslm(*cases["pretrain"].split(), checkpoint_every=2, out=root / "begun")

    outs = {root / "two" / name: line for name, line in cases.items()}
    outs |= {root / name: cases["pretrain-fsdp"] for name in ("begun", "stopped")}
    lines = [[*line.split(), f"out={out}"] for out, line in outs.items()]
    on_two_ranks(SCRIPT, root, json.dumps(lines))
    return root


def assert_alike(one, two):
    weights = [safetensors.torch.load_file(folder / "model.safetensors") for folder in (one, two)]
    torch.testing.assert_close(*weights, atol=2e-5, rtol=0)
    logs = [read_jsonl(folder / "metrics.jsonl") for folder in (one, two)]
    for first, second in zip(*logs, strict=True):
        assert first.pop("trouble", None) == second.pop("trouble", None)
        assert first | {"seconds": 0} == pytest.approx(second | {"seconds": 0}, rel=1e-3, abs=1e-5)
    results = [read_json(folder / "result.json") for folder in (one, two)]
    for key in ("val_loss", "val_loss_windowed", "flops"):
        assert results[0].get(key, 0) == pytest.approx(results[1].get(key, 0), rel=1e-5)


@pytest.mark.parametrize(
    "name",
    ["pretrain", "pretrain-position", "target", "sft", "rl", "rl-adaptive", "rl-kl", "rl-mixed"],
)
def test_losses_gradients_and_weights_match(runs, name):
    assert_alike(runs / "one" / name, runs / "two" / name)


@needs_fsdp_on_a_cpu
@pytest.mark.parametrize("name", ["pretrain-fsdp", "sft-fsdp"])
def test_they_match_when_sharded(runs, name):
    assert_alike(runs / "one" / name, runs / "two" / name)


def test_rl_met_steps_in_which_a_rank_had_no_group(runs):
    steps = read_jsonl(runs / "two" / "rl" / "metrics.jsonl")[1:]
    assert any(round(3 * (1 - line["no_advantage_share"])) == 1 for line in steps)


def test_scores_match(runs):
    one, two = (read_json(runs / name / "eval" / "result.json") for name in ("one", "two"))
    for result in (one, two, *one["by_source"].values(), *two["by_source"].values()):
        del result["solution_logprob_ci"]
    for own, other in [(one, two), (one["by_source"]["mined"], two["by_source"]["mined"])]:
        assert own.pop("solution_logprob") == pytest.approx(other.pop("solution_logprob"))
    assert one == two


def test_a_checkpoint_resumes_on_another_number_of_devices(chesslm, cases, runs):
    assert_alike(runs / "one" / "pretrain", runs / "begun")
    assert [path.name for path in (runs / "stopped" / "state").iterdir()] == ["step-000000001.pt"]
    chesslm(*cases["pretrain"].split(), out=runs / "stopped")
    assert_alike(runs / "one" / "pretrain", runs / "stopped")


def test_ranks_leave_their_group_before_they_exit(cases, tmp_path):
    on_two_ranks(LEAVING_SCRIPT, tmp_path, *cases["pretrain"].split(), f"out={tmp_path / 'out'}")


def test_a_shell_under_srun_works_alone_and_its_own_steps_do_not(monkeypatch):
    for name, value in {"SLURM_PTY_PORT": "1", "SLURM_STEP_NUM_TASKS": "4"}.items():
        monkeypatch.setenv(name, value)
    assert ranks.world_size() == 1
    terminal = os.openpty()
    for task_input, world_size in [(terminal[1], 1), (subprocess.PIPE, 4)]:
        with subprocess.Popen(["sleep", "60"], stdin=task_input) as task:
            monkeypatch.setenv("SLURM_TASK_PID", str(task.pid))
            found = ranks.world_size()
            task.kill()
        assert found == world_size
    for end in terminal:
        os.close(end)
