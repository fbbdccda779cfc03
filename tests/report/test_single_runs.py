"""`report` and `show` on one training folder. These are real ones, which release 0.1.0 stored."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from chesslm.store.locks import locked
from chesslm.train.history import RunHistory, smoothed
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_jsonl
from tests.report.reading import ALL_DRAWN, table, traces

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


def write_jsonl(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def unfinished(stored, tmp_path):
    run = shutil.copytree(stored / "rl", tmp_path / "run")
    for name in ("result.json", "model.json", "model.safetensors"):
        (run / name).unlink()
    return run


def test_an_rl_run_shows_its_log_and_its_rollouts_and_keeps_those_being_read(
    watch, open_page, unfinished, tmp_path
):
    saved = read_jsonl(unfinished / "rollouts.jsonl")
    last = read_jsonl(unfinished / "metrics.jsonl")[-1]

    def reach(step):
        steps = range(1, step + 1)
        write_jsonl(unfinished / "metrics.jsonl", [last | {"step": s} for s in steps])
        write_jsonl(unfinished / "rollouts.jsonl", [x | {"step": s} for s in steps for x in saved])

    def meanwhile():
        page = open_page(tmp_path / "out")
        assert_shows(page, last, saved)
        card = page.locator("#saved-0-2 .puzzle").first
        card.evaluate("card => scrollBy(0, card.getBoundingClientRect().top - 150)")
        reach(7)  # the new page has only steps 1, 4 and 7 of its own
        yield
        page.locator("#saved-0-7").wait_for()
        page.wait_for_function(ALL_DRAWN)
        assert card.is_visible() and card.bounding_box()["y"] == pytest.approx(150, abs=2)
        page.close()

    reach(2)
    watch(meanwhile(), input=unfinished, out=tmp_path / "out")


def assert_shows(page, last, saved):
    assert traces(page, "rl-reward")[0]["y"][-1] == pytest.approx(last["reward"], rel=1e-5)
    first = [line for line in saved if line["id"] == saved[0]["id"]]
    card = page.locator("#rollouts .puzzle").first
    headings = [text.replace("−", "-").split() for text in card.locator("h4").all_inner_texts()]
    rewards = sorted((line["reward"] for line in first), reverse=True)
    assert [float(words[1]) for words in headings] == pytest.approx(rewards, rel=1e-2)
    assert card.locator("img").count() == len(first)


def test_a_run_without_its_puzzles_still_has_the_same_board(shown, stored, tmp_path):
    moved = shutil.copytree(stored / "rl", tmp_path / "rl")
    there, here = shown(stored / "rl").splitlines(), shown(moved).splitlines()
    differing = [(old, new) for old, new in zip(there, here, strict=True) if old != new]
    assert differing and all(old.startswith(f"{new} Solution") for old, new in differing)
    assert "1  K . . . . . R ." in here and "reward -0.06" not in shown(moved, summary=True)


def test_a_rewards_parts_and_trace_truth_are_drawn_and_shown_apart(
    chesslm, shown, unfinished, tmp_path
):
    line = read_jsonl(unfinished / "metrics.jsonl")[-1]
    line |= {"reward/../a b": 0.25, "val/trace_truth": 0.5, "kl": -1.234567e-105}
    write_jsonl(unfinished / "metrics.jsonl", [line])
    figures = chesslm("report", input=unfinished, out=tmp_path / "out")["figures"]
    assert "rl-val-trace_truth" in figures
    assert figures[figures.index("rl-reward") + 1] == "rl-reward-2e2e-a20b"
    words = " ".join(shown(unfinished, summary=True).split())
    for row in ("Reward: ../a b 0.25 0.25", "truth 50.0% 50.0%", "start -1.23e-105 -1.23e-105"):
        assert row in words


def test_a_cooldown_is_drawn_with_its_trunk(stored):
    run = RunHistory(stored / "chess/pretrain/100k-2k-s0")
    logs = [*stored.glob("chess/trunk/*/metrics.jsonl"), run.folder / "metrics.jsonl"]
    logged = [[line["tokens"], line["loss"]] for log in logs for line in read_jsonl(log)]
    assert len(logs) == 2 and run.curve(run.metrics()[0]).tolist() == logged


@pytest.mark.parametrize("steps", [201, 300, 399])
def test_smoothing_is_even_and_reaches_both_ends(steps):
    lines = [{"step": step, "loss": (-1) ** step} for step in range(steps)]
    x, y = smoothed(lines, "step", "loss", 200).T
    assert not y.any() and (x[0], x[-1]) == (0.5, steps - 1.5)


def test_an_unfinished_run_is_running_collapsed_or_failed(chesslm, shown, unfinished, tmp_path):
    run = unfinished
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


def test_runs_side_by_side_are_named_by_their_difference(chesslm, stored, tmp_path):
    for name, lr in (("a", 0.001), ("b", 0.002)):
        run = shutil.copytree(stored / f"chess/sft/100k-2k-s0+sft.lr={lr}", tmp_path / name)
        config = yaml.safe_load((run / "config.yaml").read_text())
        (run / "config.yaml").write_text(yaml.safe_dump(config | {"init": f"moved/to/{name}"}))
    chesslm("report", input=f"[{tmp_path}/a,{tmp_path}/b]", out=tmp_path / "out")
    rows = table(tmp_path / "out", "settings")
    assert [(row["Run"], row["Folder"]) for row in rows] == [("lr=0.001", "a"), ("lr=0.002", "b")]
    assert 'data-group="lr=0.002"' in (tmp_path / "out/report.html").read_text(encoding="utf-8")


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
