"""`algorithm=`, the controls, collapse, and users' functions, through the commands."""

import logging

import numpy as np
import pytest
import safetensors.torch
import torch

from chesslm import commands
from chesslm.domains.chess.task import ChessTask
from chesslm.study.graph import Graph
from chesslm.tasks import rewards
from chesslm.tasks.policy import Policy
from chesslm.train.rl import grpo
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl


@pytest.fixture
def rl(chesslm, finetuned, puzzles, tmp_path, monkeypatch):
    """A small run, in a folder of its own. Returns its result and its steps' metrics."""
    monkeypatch.chdir(tmp_path)

    def run(words, out="run"):
        small = "steps=1 prompts=4 group_size=4 eval_puzzles=2 eval_samples=1"
        result = chesslm(
            "rl", *f"{small} {words}".split(), init=finetuned, puzzles=puzzles, out=out
        )
        return result, read_jsonl(tmp_path / out / "metrics.jsonl")[1:]

    return run


def test_a_key_that_is_set_wins_over_the_algorithm_and_like_keeps_it(rl):
    rl("algorithm=gspo clip=0.1 mini_batches=1")
    same = commands.parse("rl", ["like=run", "out=."])
    assert (same.ratio, same.clip, same.clip_high, same.mini_batches) == ("sequence", 0.1, 4e-4, 1)
    dapo = commands.parse("rl", ["like=run", "algorithm=dapo", "out=."])
    assert (dapo.ratio, dapo.clip, dapo.clip_high, dapo.mini_batches) == ("token", 0.1, 0.28, 1)


def test_a_study_sweeps_algorithms_under_the_keys_that_it_sets(preset, tmp_path):
    def arms(*words):
        graph = Graph(commands.parse("study", [preset, f"out={tmp_path}", *words]))
        nodes = {run["arm"]: graph.nodes[run["nodes"]["rl"]] for run in graph.runs}
        found = {arm: x.settings for arm, x in nodes.items()}
        return {arm: (each.ratio, each.loss_average) for arm, each in found.items()}

    assert arms("sweep.rl.algorithm=[grpo,gspo]", "rl.loss_average=token") == {
        "main": ("token", "token"),
        "rl.algorithm=gspo": ("sequence", "token"),
    }
    assert arms("rl.algorithm=gspo", "sweep.rl.loss_average=[token,sequence]") == {
        "rl.loss_average=token": ("sequence", "token"),
        "main": ("sequence", "sequence"),
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algorithm=ppo", "choose from cispo, dapo, dr_grpo, grpo, gspo, raft, rloo"),
        ("advantage=pass_at_k", "pass_k=4 must be below group_size=4"),
        ("step=1 steps=2", "branch= and step= go together"),
    ],
)
def test_keys_that_cannot_work_are_refused(rl, words, message):
    with pytest.raises(UserError, match=message):
        rl(words)


def test_dynamic_sampling_trains_on_mixed_groups_and_pays_for_all(
    rl, pretrained, tmp_path, monkeypatch
):
    sampled, trained, attempt, update = [], [], Policy.attempt, grpo.update

    def recorded_attempt(policy, problems, sampling, seeds, *others):
        groups = attempt(policy, problems, sampling, seeds, *others)
        sampled.extend(zip(groups, seeds, strict=True) if sampling.samples == 4 else [])
        return groups

    monkeypatch.setattr(Policy, "attempt", recorded_attempt)
    monkeypatch.setattr(grpo, "update", lambda *a: trained.append(a[2]) or update(*a))
    result, steps = rl("algorithm=dapo steps=2 sampling_rounds=50")
    assert [len(batch) for batch in trained] == [4, 4]
    for group in (group for batch in trained for group in batch):
        assert {outcome.stop == "solved" for outcome in group.outcomes} == {True, False}
    groups, seeds = zip(*sampled, strict=True)
    assert len({group.problem.id for group in groups}) == len(set(seeds)) == len(groups) > 8
    tokens = sum(
        len(group.prompt) + len(each.tokens) for group in groups for each in group.rollouts
    )
    assert result["flops"] == 8 * read_json(pretrained / "result.json")["params"] * tokens
    assert result["rollouts"] == 4 * len(groups)
    assert steps[0]["discarded_share"] == 1 - 16 / steps[0]["rollouts"]


def test_max_rollouts_ends_any_algorithm_at_the_same_count(rl):
    for name in ("grpo", "dapo"):
        result, steps = rl(f"algorithm={name} steps=50 max_rollouts=48", out=name)
        assert result["rollouts"] == result["curve"][-1]["rollouts"] == 48
        assert result["steps"] == len(steps) <= 3
    assert rl("algorithm=dapo steps=60 max_rollouts=48", out="dapo")[0] == result


def test_full_lr_groups_slows_a_weak_step_and_stops_an_empty_one(rl, tmp_path):
    _, steps = rl("full_lr_groups=2 lr=1e-3 steps=12 eval_every=1 prompts=3")
    counts = [round(3 * (1 - line["no_advantage_share"])) for line in steps]
    assert [line["lr"] for line in steps] == [1e-3 * min(1, count / 2) for count in counts]
    paths = sorted(tmp_path.glob("run/checkpoints/*/model.safetensors"))
    weights = [safetensors.torch.load_file(path)["embedding.weight"] for path in paths]
    has_moved = [not torch.equal(*weights[i : i + 2]) for i in range(12)]
    assert has_moved == [count > 0 for count in counts]
    assert False in has_moved[has_moved.index(True) :]  # where Adam would have coasted


@pytest.fixture
def never_ends(monkeypatch):
    """Every rollout is cut off at its first token."""
    monkeypatch.setattr(ChessTask, "token_limit", lambda *_: 1)


def test_random_rewards_go_on_when_nothing_is_solved(rl, never_ends):
    _, steps = rl("reward=random prompts=40 steps=2")
    assert all(line["truncated_rate"] == 1 and 0.35 < line["reward"] < 0.65 for line in steps)
    assert steps[0]["reward"] != steps[1]["reward"] and steps[1]["grad_norm"] > 0


def test_the_legal_reward_does_not_favour_a_wrong_first_move():
    outcomes = [("solved", 1), ("wrong", 0), ("illegal", 0.5), ("illegal", 0), ("malformed", 0)]
    episodes = [rewards.Episode(*outcome, 1, None, None, []) for outcome in outcomes]
    assert [rewards.legal(episode) for episode in episodes] == [1, 1, 1, 0, 0]


def test_shuffling_within_groups_keeps_each_groups_total(rl, tmp_path):
    rl("shuffle_rewards=group steps=10 inspect_every=1")
    saved = read_jsonl(tmp_path / "run/rollouts.jsonl")
    paid = np.reshape([line["reward"] for line in saved], (-1, 4))
    earned = np.reshape([line["stop"] == "solved" for line in saved], (-1, 4))
    assert (paid.sum(axis=1) == earned.sum(axis=1)).all() and (paid != earned).any()


def test_a_collapse_is_in_the_log_the_metrics_and_the_result_across_a_resume(
    rl, never_ends, caplog
):
    assert [*rl("steps=6")[0]["trouble"]] == ["format_not_learnt"]
    with caplog.at_level(logging.WARNING):
        result, steps = rl("steps=11")
    codes = [line["trouble"][1:] for line in steps]
    assert codes == 9 * [[]] + 2 * [["no_signal", "lost_format"]]
    assert "100% of responses were malformed or truncated" in result["trouble"]["lost_format"]
    assert caplog.text.count("no_signal") == caplog.text.count("lost_format") == 1


def test_trouble_ends_when_a_run_recovers():
    def line(step, is_well):
        rates = {"no_advantage_share": 0.9 if is_well else 1, "malformed_rate": 0.2}
        return {"step": step, "reward": 0.0, "truncated_rate": 0.1, **rates}

    watch = TroubleWatch(line(step, False) for step in range(1, 50))
    assert [*watch.trouble] == ["no_signal"]
    assert [watch.see(line(step, True)) for step in range(50, 54)][::3] == [["no_signal"], []]


@pytest.mark.parametrize(
    ("key", "code", "message"),
    [
        ("reward", "lambda episode: None", "a dict of them, but returned None"),
        ("reward", "lambda episode: [1, 0]", r"a dict of them, but returned list \[1, 0\]"),
        ("reward", "lambda episode: float('nan')", "a dict of them, but returned float nan"),
        ("reward", "lambda episode, board: 1", r"must take \(episode\).*'board'"),
        ("advantage", "lambda r: r.flatten()", r"shape \(4, 4\).* Tensor of shape \(16,\)"),
        ("advantage", "lambda r: r.numpy()", r"a tensor .* ndarray of shape \(4, 4\)"),
        ("advantage", "lambda r: 0 * r / 0", "finite numbers, but returned float nan"),
        ("policy_loss", "lambda new, *_: new.mean()", r"shape \(\d+,\), .* of shape \(\)"),
        ("policy_loss", "lambda new, *_: new[:, None]", r"shape \((\d+),\), .* shape \(\1, 1\)"),
        ("policy_loss", "lambda new, old, *_: old", "no gradient"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_is_named(rl, tmp_path, key, code, message):
    (tmp_path / "mine.py").write_text(f"f = {code}")
    with pytest.raises(UserError, match=f"^{key}=mine:f .*{message}"):
        rl(f"{key}=mine:f")


def test_a_users_loss_may_ask_for_entropies_and_boundaries(rl, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def f(logprob, old, advantage, clip, entropy, rollout, is_sampled, clip_high='mine'):\n"
        "    assert clip_high == 'mine' and rollout.unique_consecutive().tolist() == [*range(16)]\n"
        "    lengths = rollout[is_sampled].bincount()\n"
        "    per_rollout = is_sampled.sum() / 16 / lengths[rollout]\n"
        "    return -(logprob - old).exp() * advantage * per_rollout - 0.3 * entropy\n"
    )
    _, (own,) = rl("policy_loss=mine:f reward=random", out="own")
    _, (built_in,) = rl("loss_average=sequence entropy_coef=0.3 reward=random")
    for key in ("loss", "grad_norm"):
        assert own[key] == pytest.approx(built_in[key], rel=1e-4)
