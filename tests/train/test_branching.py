"""`rl branch=`, and a checkpoint's folder as any command's `init=`."""

import logging
import shutil

import pytest

from chesslm.model.runtime import Runtime
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl, write_json

# Everything that a step carries over: Adam's moments, the KL's reference, an uneven use of puzzles.
KEYS = {"algorithm": "dapo", "mini_batches": 2, "prompts": 3, "sampling_rounds": 3, "kl_coef": 0.1}
KEYS |= {"lr": 1e-3, "warmup_steps": 3, "group_size": 4, "max_new_tokens": 16}
KEYS |= {"eval_every": 2, "eval_puzzles": 3, "eval_samples": 2, "keep_optimizer": True}


@pytest.fixture(scope="module")
def run(chesslm, finetuned, puzzles, tmp_path_factory):
    out = tmp_path_factory.mktemp("branching") / "run"
    chesslm("rl", init=finetuned, puzzles=puzzles, steps=4, **KEYS, out=out)
    return out


def test_an_unchanged_branch_and_a_resumed_run_end_on_the_same_weights(chesslm, run, tmp_path):
    whole = read_json(run / "result.json")
    assert len({point["weights_sha256"] for point in whole["curve"]}) == 3
    for step in (0, 2):
        branch = chesslm("rl", branch=run, step=step, out=tmp_path / str(step))
        assert branch["curve"] == whole["curve"][step // 2 :]
    assert [line["step"] for line in read_jsonl(tmp_path / "2/metrics.jsonl")] == [2, 3, 4]
    chesslm("verify", input=tmp_path / "2", recompute=True)

    stopped = tmp_path / "stopped"
    chesslm("rl", branch=run / "checkpoints/step-000002", steps=3, out=stopped)
    again = chesslm("rl", branch=stopped, step=3, steps=4, out=tmp_path / "again")
    resumed = chesslm("rl", branch=run, step=2, out=stopped)
    assert again["curve"][-1] == resumed["curve"][-1] == whole["curve"][-1]


def test_a_branch_takes_changed_keys_and_an_unfinished_run(chesslm, run, tmp_path, caplog):
    unfinished = shutil.copytree(run, tmp_path / "unfinished")
    (unfinished / "result.json").unlink()
    with caplog.at_level(logging.WARNING):
        keys = {"algorithm": "raft", "optimizer": "muon"}
        branch = chesslm("rl", branch=unfinished, step=2, **keys, out=tmp_path / "branch")
    assert "optimizer=muon starts with none" in caplog.text
    settings = read_json(tmp_path / "branch/manifest.json")["settings"]
    assert (settings["advantage"], settings["lr"]) == ("best", 1e-3)
    assert branch["weights_sha256"] != read_json(run / "result.json")["weights_sha256"]


def test_verify_checks_the_run_that_a_branch_came_from(chesslm, run, tmp_path, capsys):
    parent = shutil.copytree(run, tmp_path / "parent")
    chesslm("rl", branch=parent, step=2, steps=3, out=tmp_path / "branch")
    (parent / "checkpoints/step-000002/model.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="checks"):
        chesslm("verify", input=tmp_path / "branch")
    assert "step-000002/model.safetensors" in capsys.readouterr().out


def test_what_cannot_be_branched_is_refused(chesslm, run, pretrained, tmp_path):
    bare = shutil.copytree(run, tmp_path / "bare", ignore=shutil.ignore_patterns("optimizer.pt"))
    for keys, message in [
        ({"branch": run, "step": 3}, r"kept a checkpoint: \[0, 2, 4\]"),
        ({"branch": run, "step": 4}, "must exceed step=4"),
        ({"branch": run, "step": 2, "init": pretrained}, "keeps its run's KL reference"),
        ({"branch": bare, "step": 2}, "keep_optimizer=true"),
        ({"branch": pretrained, "step": 0}, "expected rl"),
    ]:
        with pytest.raises(UserError, match=message):
            chesslm("rl", **keys, out=tmp_path / "out")


def test_a_checkpoint_serves_as_init(chesslm, run, puzzles, traces, games, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init, point = run / "checkpoints/step-000002", read_json(run / "result.json")["curve"][1]
    scoring = {"puzzles": puzzles, "split": "val", "limit": 3, "samples": 2}
    scores = chesslm("eval", init=init, **scoring, out="scores")
    assert scores == chesslm("eval", init=run, step=2, **scoring, out="by_step")
    chesslm("verify", input="scores", recompute=True)
    more = chesslm("rl", like=run, init=init, steps=1, out="more")
    assert more["curve"][0] == point | {"step": 0}
    chesslm("sft", init=init, traces=traces, tokens=300, out="sft")
    assert read_json(tmp_path / "sft/model.json")["sft"]["init"] == point["weights_sha256"]
    chesslm("export", init=init, out="export")
    assert "val, all sources pooled, during RL" in (tmp_path / "export/README.md").read_text()
    (tmp_path / "mine.py").write_text("def f(episode): return {'length': episode.sampled_tokens}")
    assert "change" in chesslm("analyze", analysis="mine:f", init=init, **scoring, out="analysis")
    with pytest.raises(UserError, match="is the checkpoint of step 2"):
        chesslm("eval", init=init, step=4, **scoring, out="refused")
    with pytest.raises(UserError, match="is one checkpoint of an RL run"):
        chesslm("pretrain", init=init, games=games, out="refused")


def test_a_branch_keeps_the_recipe_that_its_run_settled_on(chesslm, run, tmp_path):
    parent = shutil.copytree(run, tmp_path / "parent")
    settled = read_json(parent / "recipe.json") | {"momentum": 0.9}  # as other code chose it
    write_json(parent / "recipe.json", settled)
    branch = chesslm("rl", branch=parent, step=2, steps=3, out=tmp_path / "branch")
    assert branch["recipe"] == settled


def test_a_run_with_no_state_does_not_go_back_to_its_old_checkpoints(chesslm, run, tmp_path):
    crashed = shutil.copytree(run, tmp_path / "crashed", ignore=shutil.ignore_patterns("state"))
    (crashed / "result.json").unlink()
    chesslm("rl", steps=2, out=crashed)
    assert read_jsonl(crashed / "metrics.jsonl")[-1]["step"] == 2


@pytest.mark.parametrize("is_done", [True, False])
def test_a_run_does_not_go_back_in_another_precision(chesslm, run, tmp_path, monkeypatch, is_done):
    def on_other_hardware(runtime, settings):
        begin(runtime, settings)
        runtime.precision = "bf16"

    copy, begin = shutil.copytree(run, tmp_path / "copy"), Runtime.__init__
    if not is_done:
        (copy / "result.json").unlink()
    monkeypatch.setattr(Runtime, "__init__", on_other_hardware)
    with pytest.raises(UserError, match="began in fp32"):
        chesslm("rl", steps=3, kernels=False, out=copy)
    assert (copy / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()
    assert (copy / "result.json").exists() == is_done
