"""Whatever is done to a study, each figure belongs to the weights that it names.

The stages are the real ones, on a model small enough to train in a moment.
"""

import contextlib
import functools
import random
import shutil
from unittest import mock

import pytest

import chesslm as package
from chesslm import cli
from chesslm.eval.loss import mean_loss, validation_rows
from chesslm.model.sizes import SIZES, Architecture
from chesslm.store.contract import SUMMARIES
from chesslm.store.index import read_graph
from chesslm.study import launch
from chesslm.tasks.policy import Policy
from chesslm.train import sft
from chesslm.train.learner import Learner
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, sha256_of_file
from tests.nodes import run_node

VAL_TOKENS = 300
START = (
    "sizes=[100k] budgets=[1000] seeds=1 pretrain.batch_tokens=250 pretrain.warmup_tokens=250 "
    f"pretrain.val_tokens={VAL_TOKENS} traces.format=marked_answer traces.examples=8 sft.epochs=1 "
    "rl.steps=2 rl.prompts=2 rl.eval_every=2 rl.eval_puzzles=1 rl.eval_samples=1 rl.reward=random "
    "rl.keep_optimizer=true eval.limit=2 eval.samples=1 eval.coverage_k=null prompt=history"
)


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


class Desk:
    """A user's studies, and what may be done to them."""

    def __init__(self, root, data, seed):
        self.root, self.data, self.rng = root, data, random.Random(seed)
        self.studies = [root / "first"]
        self.count = 0
        self.run("study", *START.split(), *data, f"out={self.studies[0]}")

    def run(self, *words):
        with contextlib.suppress(Finished):
            cli.run(list(words))

    def new_place(self):
        self.count += 1
        return self.root / f"new-{self.count}"

    def on_a_study(self, *words):
        self.run("study", f"out={self.rng.choice(self.studies)}", *words)

    def a_node(self, stage):
        study = self.rng.choice(self.studies)
        return study / self.rng.choice(read_graph(study)["runs"])["nodes"][stage]

    def grow(self):
        self.on_a_study(self.rng.choice(["budgets=[1000,2000]", "seeds=2", "rl.steps=5"]))

    def shrink(self):
        self.on_a_study(self.rng.choice(["budgets=[1000]", "seeds=1", "rl.steps=1", "rl.steps=2"]))

    def change(self):
        self.on_a_study(f"{self.rng.choice(['pretrain', 'sft', 'rl'])}.lr=7e-4")

    def rerun_from(self):
        stage = self.rng.choice(["pretrain", "sft", "rl"])
        self.on_a_study(f"rerun_from={stage}", f"{stage}.lr={self.rng.choice([1e-4, 1e-2])}")

    def kill(self):
        update, updates_left = Learner.update, [self.rng.randrange(4)]

        def dying(*arguments):
            updates_left[0] -= 1
            if updates_left[0] < 0:
                raise Killed
            return update(*arguments)

        with mock.patch.object(Learner, "update", dying), contextlib.suppress(Killed):
            self.rng.choice([self.grow, self.rerun_from, lambda: self.on_a_study("rl.steps=6")])()

    def reuse(self):
        other, out = self.rng.choice(self.studies), self.new_place()
        self.run(
            "study", f"study={other}/config.yaml", f"reuse={other}", "rl.lr=2e-3", f"out={out}"
        )
        self.studies.append(out)

    def like(self):
        stage, out = self.rng.choice(["pretrain", "sft", "rl"]), self.new_place()
        original = self.a_node(stage)
        self.run(stage, f"like={original}", "seed=77", f"out={out}")
        if (original / "model.json").exists():
            assert weights_in(out) != weights_in(original)

    def branch(self):
        parent, step, out = self.a_node("rl"), self.rng.choice([0, 2]), self.new_place()
        self.run("rl", f"branch={parent}", f"step={step}", "steps=3", f"out={out}")
        first = read_json(out / "result.json")["curve"][0]
        assert first["step"] == step
        assert first["weights_sha256"] == weights_in(parent / f"checkpoints/step-{step:06d}")

    def move(self):
        i = self.rng.randrange(len(self.studies))
        self.studies[i] = shutil.move(self.studies[i], self.new_place())


class Finished(Exception):
    """The fit and the report take most of such a study's time, and have tests of their own."""


def run_all_but_summaries(nodes, flops, study, workers):
    for node in nodes:
        if node.command not in SUMMARIES:
            run_node(node)
    raise Finished


def weights_in(folder):
    return sha256_of_file(folder / "model.safetensors")


def finished_weights(root):
    done = [path.parent for path in root.rglob("result.json")]
    return {sha256_of_file(p) for folder in done for p in folder.glob("model.safetensors")}


def all_weights(root):
    return {sha256_of_file(path): path.parent for path in root.rglob("model.safetensors")}


def check_rows(study, root, loss_of):
    runs = {run["run"]: run for run in read_graph(study)["runs"]}
    stored, rows = all_weights(root), package.load_study(study)
    for row in rows:
        nodes = runs[row["run"]]["nodes"]
        checkpoint = study / nodes["rl"] / f"checkpoints/step-{row['step']:06d}"
        pretrained = read_json(checkpoint / "model.json")["sft"]["init"]
        assert pretrained.startswith(row["weights"])
        assert row["val_loss"] == pytest.approx(loss_of(stored[pretrained]), abs=1e-6)
        scored = [
            point["by_source"]["balanced"]
            for path in study.glob("eval/*/result.json")
            for point in read_json(path)["curve"]
            if point["weights_sha256"] == weights_in(checkpoint) and point["step"] == row["step"]
        ]
        reported = row["accuracy"], row.get("solution_logprob")
        assert reported in [(each["pass@1"], each.get("solution_logprob")) for each in scored]
    return len(rows)


@pytest.fixture
def desk(request, games, puzzles, tmp_path, monkeypatch):
    monkeypatch.setitem(SIZES, "100k", Architecture(1, 8, 16, 1, 1, head_size=8))
    monkeypatch.setattr(launch, "run_locally", run_all_but_summaries)
    monkeypatch.setattr(sft, "measure_format", lambda *_: None)
    return Desk(tmp_path, [f"games={games}", f"puzzles={puzzles}"], getattr(request, "param", 0))


@pytest.fixture
def loss_of(games, cpu):
    rows = validation_rows(games, VAL_TOKENS)
    return functools.cache(lambda folder: mean_loss(Policy.load(folder, cpu).model, cpu, rows))


STEPS = ["grow", "shrink", "change", "rerun_from", "kill", "reuse", "like", "branch", "move"]


@pytest.mark.parametrize("desk", range(4), indirect=True)
def test_any_history_keeps_each_figure_with_its_weights(desk, loss_of, tmp_path):
    rows_checked = 0
    for step in desk.rng.sample(STEPS, len(STEPS)) + desk.rng.sample(STEPS, 3):
        finished = finished_weights(tmp_path)
        rows = [package.load_study(study) for study in desk.studies]
        try:
            getattr(desk, step)()
        except UserError:
            assert rows == [package.load_study(study) for study in desk.studies], step
        assert finished <= all_weights(tmp_path).keys(), step
        loss_of.cache_clear()
        rows_checked += sum(check_rows(study, tmp_path, loss_of) for study in desk.studies)
    assert rows_checked > 20


def test_redoing_a_study_leaves_one_that_reused_it_as_it_was(desk, loss_of, tmp_path):
    desk.reuse()
    first, second = desk.studies
    before = package.load_study(second)
    desk.run("study", f"out={first}", "rerun_from=pretrain", "pretrain.lr=1e-4")
    assert package.load_study(first)[0]["val_loss"] != before[0]["val_loss"]
    assert package.load_study(second) == before


def test_links_that_an_earlier_release_made_still_give_the_losses_that_were_reused(desk):
    desk.reuse()
    first, second = desk.studies
    before = package.load_study(second)
    for name in ("pretrain/100k-1k-s0", "sft/100k-1k-s0"):
        shutil.rmtree(second / name)
        (second / name).symlink_to(first / name)
    desk.run("study", f"out={first}", "rerun_from=pretrain", "pretrain.lr=1e-4")
    assert package.load_study(second) == before
    shutil.rmtree(first / "replaced")
    with pytest.raises(UserError, match="no longer what"):
        package.load_study(second)


def test_too_many_steps_by_mistake_cost_nothing(desk):
    (study,) = desk.studies
    before, update = package.load_study(study), Learner.update

    def dying(learner, *arguments):
        if len(list(study.glob("rl/*/checkpoints/*"))) > 2:
            raise Killed
        return update(learner, *arguments)

    with mock.patch.object(Learner, "update", dying), pytest.raises(Killed):
        desk.on_a_study("rl.steps=40000")
    assert package.load_study(study) == before
    for steps, kept in [(4, [0, 2, 4]), (3, [0, 2, 3]), (6, [0, 2, 4, 6]), (2, [0, 2])]:
        desk.on_a_study(f"rl.steps={steps}")
        assert [row["step"] for row in package.load_study(study)] == kept
    assert package.load_study(study) == before


def test_like_does_not_pass_a_cooldown_off_as_a_whole_run(desk):
    run = desk.a_node("pretrain")
    for key in ("seed=1", "lr=1e-4"):
        with pytest.raises(UserError, match=r"add init=null cooldown_share=0\.15"):
            desk.run("pretrain", f"like={run}", key, f"out={desk.new_place()}")
    out = desk.new_place()
    desk.run("pretrain", f"like={run}", "seed=1", "init=null", "cooldown_share=0.15", f"out={out}")
    assert weights_in(out) != weights_in(run)


def test_like_a_branch_at_another_step_starts_from_the_parents(desk):
    parent, branch, out = desk.a_node("rl"), desk.new_place(), desk.new_place()
    desk.run("rl", f"branch={parent}", "step=2", "steps=3", f"out={branch}")
    desk.run("rl", f"like={branch}", "step=0", f"out={out}")
    start = read_json(out / "result.json")["curve"][0]
    assert start["weights_sha256"] == weights_in(parent / "checkpoints/step-000000")


def test_a_stopped_rerun_is_not_undone_by_reuse_and_the_source_may_go(desk):
    desk.reuse()
    first, second = desk.studies
    with mock.patch.object(Learner, "update", side_effect=Killed), pytest.raises(Killed):
        desk.run("study", f"out={second}", "rerun_from=pretrain", "pretrain.lr=1e-4")
    desk.run("study", f"out={second}")
    assert read_json(second / "pretrain/100k-1k-s0/result.json")["lr"] == 1e-4
    shutil.rmtree(first)
    desk.run("study", f"out={second}", "seeds=2")
    assert len({row["run"] for row in package.load_study(second)}) == 2
