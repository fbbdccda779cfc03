"""Studies with analyses, imported models and math, from the command line to the page."""

import re
from pathlib import Path

import pytest

from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_every_analysis_reaches_the_report(chesslm, preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [
        preset,
        "budgets=[3e4]",
        "sweep.traces.format=[marked_answer,tree,reflection,skill]",
        "sft.tokens=2e4",
        "sft.epochs=null",
    ]
    words += [
        "sft.batch_examples=2",
        "sft.lr=5e-3",
        "rl.steps=1",
        "analyze.samples=4",
        "analyze.engine=null",
    ]
    words += [
        "analyses={policy:'*-s0',traces:'*-s0',skills:'*-s0'}",
        "analyses.reflection=*=reflection",
    ]
    chesslm("study", *words, out="out/demo")
    found = {
        p.parent.name.split("-")[0]: read_json(p)
        for p in Path("out/demo/analyze").glob("*/result.json")
    }
    assert {"marked_answer", "tree", "think_again", "reflection"} <= found["reflection"][
        "before"
    ].keys()
    assert not [caveat for caveat in found["reflection"]["caveats"] if "tokens" not in caveat]
    assert sum("exemplars" in model for model in found["skills"]["models"].values()) == 1
    page = Path("out/demo/report.html").read_text(encoding="utf-8")
    assert all(f'<section id="{name}">' in page for name in found) and len(found) == 4
    chesslm("verify", input="out/demo")

    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(import chesslm.*?)```", manual, re.DOTALL)[1]
    names = {}
    exec(example.replace("300k-1.6M-s0", "100k-30k-s0"), names)
    assert len(names["chances"]) == 29 and len(names["replies"]) == 4
    assert names["rows"] == read_json(Path("out/demo/result.json"))["runs"]


def test_an_imported_model_is_a_starting_point_scored_on_the_studys_games(
    chesslm, preset, pretrained, tmp_path
):
    chesslm("export", init=pretrained, out=tmp_path / "hf")
    before = chesslm("import", input=tmp_path / "hf", out=tmp_path / "released")
    words = [preset, "budgets=[4000]", "traces.format=marked_answer", "rl.steps=1"]
    rows = chesslm("study", *words, imported=tmp_path / "released", out=tmp_path / "study")["runs"]
    own, imported = ({row["run"]: row for row in rows}[name] for name in ("100k-4k-s0", "released"))
    assert imported["val_set"] == own["val_set"] != before["val_set"]
    assert imported["tokens"] == 100_000 and imported["val_loss"] < own["val_loss"]


def test_a_study_with_picked_rates_can_be_reused(chesslm, preset, tmp_path):
    words = [preset, "budgets=[4000]", "traces.format=marked_answer", "pick_rates.sft=[1e-3,2e-3]"]
    words += ["pick_rates.widen=0"]

    def made_at(study):
        return (study / "rates/100k-sft/result.json").stat().st_mtime_ns

    first = chesslm("study", *words, out=tmp_path / "a")
    again = chesslm("study", *words, reuse=tmp_path / "a", out=tmp_path / "b")
    assert again["runs"] == first["runs"] and made_at(tmp_path / "a") == made_at(tmp_path / "b")


def test_a_math_study_with_annealed_branches(chesslm, tmp_path):
    words = [
        "study=math",
        "sizes=[100k]",
        "per_size.100k.seeds=1",
        "budgets=[8000,12000]",
        "text.tokens=3e4",
    ]
    words += [
        "cooldown.tokens=3000",
        "cooldown.data.step_shares=[1]",
        "pretrain.warmup_tokens=1000",
        "text.val_share=0.05",
    ]
    words += [
        "problems.problems=150",
        "traces.examples=16",
        "rl.steps=1",
        "rl.prompts=4",
        "eval.samples=2",
    ]
    rows = chesslm("study", *words, out=tmp_path)["runs"]
    assert [(row["tokens"], row["step"]) for row in rows] == [
        (t, s) for t in (8000, 12000) for s in (0, 1)
    ]
    assert sorted(path.name for path in (tmp_path / "trunk").iterdir()) == [
        "100k-5k-s0",
        "100k-9k-s0",
    ]
    trunk, branch = (
        read_json(tmp_path / name / "model.json")
        for name in ("trunk/100k-9k-s0", "pretrain/100k-12k-s0")
    )
    assert (len(trunk["reading"]), len(branch["reading"])) == (1, 2)
    assert trunk["pretraining"]["val_set"] == branch["pretraining"]["val_set"]
    assert "How many" in (tmp_path / "report.html").read_text(encoding="utf-8")
    chesslm("verify", input=tmp_path, recompute=True)
    with pytest.raises(UserError, match="matches no run"):
        chesslm("study", *words, "analyses.policy=300k-*", out=tmp_path)
