"""The `analyze` command on real, if tiny, models."""

import re
from pathlib import Path

import pytest

from chesslm.runs.errors import UserError


def test_a_model_against_itself_has_not_changed(chesslm, finetuned, puzzles, tmp_path):
    keys = {"init": finetuned, "before": finetuned, "puzzles": puzzles, "samples": 4}
    found = chesslm("analyze", analysis="policy", **keys, out=tmp_path)
    assert (found["alpha"], found["explained"], found["change"]["pass@4"]) == (1, None, 0)
    assert sum(found["categories"].values()) == found["categories"]["other"] == 1
    assert set(found["categories_by_bin"]) == {"1-move", "2-move"}


def test_the_policy_is_what_sampling_gives(chesslm, pretrained, finetuned, puzzles, tmp_path):
    keys = {"puzzles": puzzles, "split": "train", "limit": 30, "samples": 64}
    found = chesslm(
        "analyze", analysis="policy", init=finetuned, before=pretrained, **keys, out=tmp_path / "a"
    )
    scores = chesslm("eval", init=finetuned, **keys, out=tmp_path / "e")
    legal = 1 - sum(scores[f"{stop}_rate"] for stop in ("illegal", "malformed", "truncated"))
    assert found["after"]["legal_move"] == pytest.approx(legal, abs=0.05)
    assert found["after"]["right_move"] > found["before"]["right_move"]
    assert sum(found["categories"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ("policy", "needs before="),
        ("traces", "tuned on trees"),
        ("reflection", "format=reflection"),
        ("skill", "choose from policy"),
        ("skills source=lichess", "come from mined"),
    ],
)
def test_what_cannot_be_analysed_is_named(chesslm, finetuned, puzzles, tmp_path, analysis, message):
    with pytest.raises(UserError, match=message):
        chesslm(
            "analyze",
            *f"analysis={analysis}".split(),
            init=finetuned,
            puzzles=puzzles,
            out=tmp_path,
        )


def test_the_manuals_own_format_and_measure_plug_in(
    chesslm, pretrained, puzzles, tmp_path, monkeypatch
):
    manual = (Path(__file__).parents[2] / "docs/analyses.md").read_text(encoding="utf-8")
    (tmp_path / "my_ideas.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    chesslm("traces", format="my_ideas:checks_first", puzzles=puzzles, examples=16, out="traces")
    assert "+ <sep>" in Path("traces/preview.txt").read_text()
    chesslm("sft", init=pretrained, traces="traces", epochs=1, out="sft")
    keys = {"init": "sft", "puzzles": puzzles, "samples": 2, "max_new_tokens": 9}
    found = chesslm("analyze", analysis="my_ideas:response_length", **keys, out="length")
    assert 1 <= found["tokens"] <= 9 and found["sources"]["mined"] > 10
