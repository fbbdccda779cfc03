"""`profile=` and `overfit=`."""

import pytest
import torch

from chesslm.store.contract import digest_of, read_metrics
from chesslm.train.learner import Learner
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl


@pytest.fixture
def keys(games, pretrained, traces, finetuned, puzzles):
    rl = {"steps": 4, "prompts": 3, "group_size": 2, "eval_puzzles": 1, "inspect_every": 1}
    return {
        "pretrain": {"games": games, "model": "100k", "tokens": 1200, "batch_tokens": 200}
        | {"val_tokens": 300},
        "sft": {"init": pretrained, "traces": traces, "tokens": 1200, "batch_examples": 2},
        "rl": {"init": finetuned, "puzzles": puzzles, **rl},
    }


@pytest.mark.parametrize("stage", ["pretrain", "sft", "rl"])
def test_a_profile_traces_the_steps_and_changes_nothing(stage, keys, chesslm, tmp_path, caplog):
    chesslm(stage, **keys[stage], out=tmp_path / "plain")
    chesslm(stage, **keys[stage], profile=2, out=tmp_path / "traced")
    assert digest_of(tmp_path / "traced") == digest_of(tmp_path / "plain")
    names = [event["name"] for event in read_json(tmp_path / "traced/profile.json")["traceEvents"]]
    assert sorted(name for name in names if name.startswith("step ")) == ["step 2", "step 3"]
    assert any(name.startswith("aten::") for name in names)
    chesslm(stage, **keys[stage], profile=True, out=tmp_path / "plain")
    assert "no step was left to profile" in caplog.text


@pytest.mark.parametrize("stage", ["pretrain", "sft"])
def test_overfitting_repeats_the_runs_first_batch(stage, keys, chesslm, tmp_path, monkeypatch):
    batches, update = [], Learner.update

    def watched(self, micro_batches, *others):
        batches.append(torch.cat([getattr(x, "batch", x).tokens_N for x in micro_batches]).tolist())
        return update(self, micro_batches, *others)

    monkeypatch.setattr(Learner, "update", watched)
    steps = chesslm(stage, **keys[stage], out=tmp_path / "plain")["steps"]
    result = chesslm(stage, like=tmp_path / "plain", overfit=True, out=tmp_path / "one")
    assert batches[steps:] == [batches[0]] * steps != batches[:steps]
    losses = [line["loss"] for line in read_metrics(tmp_path / "one")]
    assert losses == sorted(losses, reverse=True)
    assert result["overfit"] and [*result["trouble"]] == ["overfit"]
    assert "overfit" not in read_json(tmp_path / "plain/model.json")
    with pytest.raises(UserError, match="overfit=true, on a single batch"):
        chesslm("export", init=tmp_path / "one", out=tmp_path / "exported")


def test_overfit_rl_keeps_its_puzzles_and_is_no_result(keys, chesslm, puzzles, tmp_path, capsys):
    run = tmp_path / "one"
    chesslm("rl", **keys["rl"], overfit=True, out=run)
    lines = read_jsonl(run / "rollouts.jsonl")
    assert len({line["id"] for line in lines}) == 3 and lines[-1]["step"] == 4
    chesslm("status", input=run)
    assert "a check and not a result" in capsys.readouterr().out.splitlines()[-1]
    for model in (run, run / "checkpoints/step-000004"):
        with pytest.raises(UserError, match="overfit=true, on a single batch"):
            chesslm("eval", init=model, puzzles=puzzles, out=tmp_path / "scores")
    with pytest.raises(UserError, match="overfit: true there, false here"):
        chesslm("rl", **keys["rl"], out=run)
    with pytest.raises(UserError, match="is for one run"):
        chesslm("study", "sweep.sft.overfit=[false,true]", out=tmp_path / "study")
