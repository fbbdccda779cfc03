"""`report` and `show` on one training folder. These are real ones, which release 0.1.0 stored."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from chesslm.store.locks import locked
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_jsonl
from tests.report.reading import table, traces

pytestmark = pytest.mark.usefixtures("no_exports")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "releases/0.1.0.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return root


@pytest.fixture
def shown(chesslm, capsys):
    def run(folder, **keys):
        capsys.readouterr()
        chesslm("show", input=folder, **keys)
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "status", "figure"),
    [
        ("unfinished", "pretraining run has stopped, at step 1 of 3", "pretrain-loss"),
        ("chess/pretrain/100k-2k-s0", "pretraining run finished", "pretrain-val_loss"),
        ("chess/sft/100k-2k-s0", "SFT run finished", "sft-loss"),
        ("math/rl/100k-2k-s0", "RL run finished", "rl-malformed_rate"),
    ],
)
def test_every_stage_has_a_report_and_is_shown(
    chesslm, shown, stored, tmp_path, name, status, figure
):
    result = chesslm("report", input=stored / name, out=tmp_path)
    assert figure in result["figures"] and "synthetic data" in result["labels"]
    assert status in result["runs"][0]["status"] and status in shown(stored / name)


def test_an_rl_run_shows_its_log_and_its_rollouts_on_a_board(chesslm, open_page, stored, tmp_path):
    chesslm("report", input=stored / "rl", out=tmp_path)
    page, last = open_page(tmp_path), read_jsonl(stored / "rl/metrics.jsonl")[-1]
    assert traces(page, "rl-reward")[0]["y"] == pytest.approx([last["reward"]], rel=1e-5)
    saved = read_jsonl(stored / "rl/rollouts.jsonl")
    first = [line for line in saved if line["id"] == saved[0]["id"]]
    card = page.locator("#rollouts .puzzle").first
    headings = [text.replace("−", "-").split() for text in card.locator("h4").all_inner_texts()]
    rewards = sorted((line["reward"] for line in first), reverse=True)
    assert [float(words[1]) for words in headings] == pytest.approx(rewards, rel=1e-2)
    assert card.locator("img").count() == len(first) and "Solution" in card.inner_text()


def test_a_run_without_its_puzzles_still_has_the_same_board(shown, stored, tmp_path):
    moved = shutil.copytree(stored / "rl", tmp_path / "rl")
    there, here = shown(stored / "rl").splitlines(), shown(moved).splitlines()
    differing = [(old, new) for old, new in zip(there, here, strict=True) if old != new]
    assert differing and all(old.startswith(f"{new} Solution") for old, new in differing)
    assert "1  K . . . . . R ." in here and "reward -0.06" not in shown(moved, summary=True)


def test_an_unfinished_run_is_running_collapsed_or_failed(chesslm, shown, stored, tmp_path):
    run = shutil.copytree(stored / "rl", tmp_path / "run")
    for name in ("result.json", "model.json", "model.safetensors"):
        (run / name).unlink()
    line = read_jsonl(run / "metrics.jsonl")[-1] | {"steps": 50}
    log = "".join(json.dumps(line | {"step": step}) + "\n" for step in range(1, 13))
    (run / "metrics.jsonl").write_text(log + '{"step": 13, "rew')
    with locked(run, patience_seconds=0):
        text = shown(run)
        (state,) = chesslm("report", input=run, out=tmp_path / "out")["runs"]
    assert "is running, at step 12 of 50" in text and "reward -0.06" in text
    assert (state["progress"], list(state["trouble"])) == ("running", ["lost_format"])
    (run / "failure.txt").write_text("Out of memory.\n")
    chesslm("report", input=run, out=tmp_path / "out")
    assert "Out of memory." in [row["Why"] for row in table(tmp_path / "out", "trouble")]


def test_runs_side_by_side_list_the_keys_that_differ(chesslm, stored, tmp_path):
    runs = [f"'{stored}/chess/sft/100k-2k-s0+sft.lr={lr}'" for lr in (0.001, 0.002)]
    chesslm("report", input=f"[{','.join(runs)}]", out=tmp_path)
    rows = table(tmp_path, "settings")
    assert [row["lr"] for row in rows] == ["0.001", "0.002"] and "seed" not in rows[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show input=rl step=0", r"only at these steps: \[1\]"),
        ("show input=unfinished step=1", "needs an rl folder"),
        ("show input=rl split=val", "has no splits"),
        ("report input=rl out=rl/report", "is inside the run"),
        ("report input=[rl,chess] out=mixed", "a report of its own"),
        ("report input=rl margin=0.1 out=fitted", "Single runs are not fitted"),
    ],
)
def test_what_cannot_apply_is_refused(chesslm, stored, monkeypatch, line, message):
    monkeypatch.chdir(stored)
    with pytest.raises(UserError, match=message):
        chesslm(*line.split())
