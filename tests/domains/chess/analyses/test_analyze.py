"""The `analyze` command on real, if tiny, models."""

from pathlib import Path

import pytest

from chesslm.domains.chess.analyses.result_figures import policy_section
from chesslm.utils.errors import UserError


def test_a_model_against_itself_has_not_changed(chesslm, answering, puzzles, tmp_path):
    keys = {"init": answering, "before": answering, "puzzles": puzzles, "samples": 4}
    found = chesslm("analyze", analysis="policy", **keys, out=tmp_path)
    assert (found["alpha"], found["explained"], found["change"]["pass@4"]) == (1, None, 0)
    assert sum(found["categories"].values()) == found["categories"]["other"] == 1
    assert set(found["categories_by_bin"]) == {"1-move", "2-move"}
    assert found["null"] is None


def test_other_traces_alone_look_like_a_change(chesslm, pretrained, puzzles, tmp_path):
    keys = {"first_moves": 2, "lines": 1, "plies": 1, "marks": False}
    chesslm("traces", puzzles=puzzles, init=pretrained, **keys, out=tmp_path / "traces")
    previews = (tmp_path / "traces/preview.txt").read_text().split("\n\n")
    assert all("#" in x.split("</T>")[1] and "#" not in x.split("</T>")[0] for x in previews)
    keys = {"epochs": 3, "batch_examples": 8, "lr": 4e-3, "optimizer": "muon"}
    chesslm("sft", init=pretrained, traces=tmp_path / "traces", **keys, out=tmp_path / "sft")
    keys = {"init": tmp_path / "sft", "before": tmp_path / "sft", "puzzles": puzzles}
    found = chesslm(
        "analyze", analysis="policy", **keys, samples=2, max_new_tokens=32, out=tmp_path / "policy"
    )
    assert found["categories"]["other"] == found["alpha"] == 1
    assert found["null"]["categories"]["other"] < 1 and found["null"]["beta_r2"] < 0.999
    *_, table = policy_section([found])
    assert [row[2]["value"] for row in table.rows] == [1, found["null"]["alpha"]]


def test_the_policy_is_what_sampling_gives(chesslm, pretrained, answering, puzzles, tmp_path):
    keys = {"puzzles": puzzles, "split": "train", "limit": 30, "samples": 64}
    found = chesslm(
        "analyze", analysis="policy", init=answering, before=pretrained, **keys, out=tmp_path / "a"
    )
    scores = chesslm("eval", init=answering, **keys, out=tmp_path / "e")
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
        ("skills source=lichess", "come from balanced, mined"),
    ],
)
def test_what_cannot_be_analysed_is_named(chesslm, answering, puzzles, tmp_path, analysis, message):
    with pytest.raises(UserError, match=message):
        chesslm(
            "analyze",
            *f"analysis={analysis}".split(),
            init=answering,
            puzzles=puzzles,
            out=tmp_path,
        )


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("return 3", "analyze analysis=odd:f init=M", "must return a dict"),
        ("return 1", "traces format=odd:f", "must return text"),
        ("return 'a1a1'", "traces format=odd:f", "plies: a1a1"),
        ("return (", "traces format=odd:f", "odd.py:2"),
        ("return ''", "traces format=odd.py:f", "without its .py"),
    ],
)
def test_a_mistake_in_a_users_function_is_named(
    chesslm, finetuned, puzzles, tmp_path, monkeypatch, body, line, message
):
    monkeypatch.chdir(tmp_path)
    Path("odd.py").write_text(f"def f(x):\n    {body}\n")
    with pytest.raises(UserError, match=message):
        chesslm(*line.replace("=M", f"={finetuned}").split(), puzzles=puzzles, out="out")
