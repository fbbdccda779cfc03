import os
import signal

import pytest

from chesslm.runs.errors import Interrupted
from chesslm.runs.files import read_jsonl
from chesslm.train.learner import Learner


@pytest.fixture(params=["pretrain", "sft", "rl"])
def stage(request, games, pretrained, traces, finetuned, puzzles):
    keys = {
        "pretrain": {"games": games, "model": "100k", "tokens": 4200, "batch_tokens": 600},
        "sft": {
            "init": pretrained,
            "traces": traces,
            "epochs": 2,
            "batch_examples": 6,
            "context": 80,
        },
        "rl": {"init": finetuned, "puzzles": puzzles, "steps": 7, "prompts": 8, "eval_every": 3},
    }
    return request.param, keys[request.param]


def timeless_logs(folder):
    logs = {path.name: read_jsonl(path) for path in folder.glob("*.jsonl")}
    return {name: [line | {"seconds": 0} for line in lines] for name, lines in logs.items()}


def test_a_stopped_or_crashed_stage_resumes_exactly(chesslm, stage, tmp_path, monkeypatch):
    command, keys = stage
    whole = chesslm(command, **keys, out=tmp_path / "whole")
    calls, update = [], Learner.update

    def eventful_update(*arguments):
        calls.append(None)
        if len(calls) == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        if len(calls) == 6:  # two steps past the checkpoint at step 3
            raise MemoryError
        return update(*arguments)

    monkeypatch.setattr(Learner, "update", eventful_update)
    out = tmp_path / "eventful"
    for accident in (Interrupted, MemoryError):
        with pytest.raises(accident):
            chesslm(command, checkpoint_every=3, **keys, out=out)
        assert not (out / "result.json").exists()
    assert chesslm(command, **keys, out=out)["weights_sha256"] == whole["weights_sha256"]
    assert len(calls) == whole["steps"] + 3
    assert timeless_logs(out) == timeless_logs(tmp_path / "whole")
