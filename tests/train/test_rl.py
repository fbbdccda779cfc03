import copy
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import scipy.stats
import torch

from chesslm import commands
from chesslm.domains.chess.rules.tokens import from_text
from chesslm.model.huggingface import to_transformers
from chesslm.model.runtime import Runtime
from chesslm.sampling.sampler import Request, sample
from chesslm.store.contract import digest_of
from chesslm.tasks.policy import Policy, RolloutGroup
from chesslm.train.learner import Learner
from chesslm.train.rl import grpo, objectives
from chesslm.train.rl.checked import CheckedFunctions
from chesslm.train.rl.step import RlRun
from chesslm.utils.errors import UserError
from chesslm.utils.files import read_json, read_jsonl

SMALL = {"prompts": 6, "group_size": 4, "eval_puzzles": 5, "eval_samples": 2}
REWARDS = torch.tensor([[1.0, 0, 0, 1], [0, 0, 0, 0], [0.5, 0, 1, 0], [1, 1, 1, 1]])


def slow_loss(qwen3, old, reference, groups, settings):
    """GRPO as the papers write it: every rollout alone, with its own prompt, none skipped."""
    losses = []
    for group, rewards in zip(groups, REWARDS, strict=True):
        for rollout, reward in zip(group.rollouts, rewards, strict=True):
            advantage = reward - rewards.mean()
            if settings.advantage == "standardised":
                advantage = advantage / (rewards.std() + 1e-6)
            ids = torch.tensor(group.prompt + rollout.tokens)
            now, before, fixed = (
                (model(ids[None, :-1]).logits[0] / settings.temperature)
                .log_softmax(1)
                .gather(1, ids[1:, None])[len(group.prompt) - 1 :, 0][rollout.is_sampled]
                for model in (qwen3, old, reference)
            )
            ratio = (now - before.detach()).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            kl = (fixed.detach() - now).exp() - (fixed.detach() - now) - 1
            losses.append(settings.kl_coef * kl - gain)
    if settings.loss_average == "token":
        return torch.cat(losses).mean()
    return torch.stack([loss.mean() for loss in losses]).mean()


@pytest.mark.parametrize(
    "words",
    [
        "",
        "advantage=centred loss_average=sequence micro_tokens=24",
        "kl_coef=0.3 temperature=0.7",
        "updates=2 lr=0.01 kl_coef=0.1",
    ],
)
def test_the_fast_update_has_the_slow_ones_gradient(tiny_model, words):
    words = ["init=.", "puzzles=.", "out=.", "grad_clip=1e9", "max_new_tokens=12", *words.split()]
    settings = commands.parse("rl", words)
    learner = Learner(tiny_model, Runtime(settings), settings, settings.recipe(tiny_model.shape, 0))
    reference = copy.deepcopy(tiny_model)
    reference.final_norm.weight.data *= 0.8
    requests = [
        Request(list(range(i, 5 * i + 3)), [()] * 4, (i,), lambda r: [9, 9] if r[-1] % 2 else None)
        for i in range(4)
    ]
    rollouts = sample(
        tiny_model, learner.runtime, requests, 12, settings.temperature, range(0, 85, 5)
    )
    assert not all(each.is_sampled.all() for group in rollouts for each in group)
    groups = [RolloutGroup(None, r.prompt, g, []) for r, g in zip(requests, rollouts, strict=True)]

    before_each_update, update = [], learner.update
    learner.update = lambda *a: before_each_update.append(to_transformers(tiny_model)) or update(*a)
    advantages = getattr(objectives, settings.advantage)(REWARDS)
    metrics, _ = grpo.update(
        learner,
        reference,
        groups,
        advantages,
        CheckedFunctions(settings),
        settings,
        learner.recipe.lr,
    )

    old, qwen3 = before_each_update[0], before_each_update[-1]
    loss = slow_loss(qwen3, old, to_transformers(reference), groups, settings)
    loss.backward()
    assert len(before_each_update) == settings.updates
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert metrics["logprob_gap"] < 1e-5
    for parameter in tiny_model.parameters():
        parameter.data = parameter.grad
    for got, expected in zip(
        to_transformers(tiny_model).parameters(), qwen3.parameters(), strict=True
    ):
        torch.testing.assert_close(got.data, expected.grad, atol=1e-5, rtol=1e-3)


def test_equal_rewards_have_exactly_no_advantage():
    assert not objectives.standardised(torch.full((1, 7), 1 / 3)).any()


@pytest.mark.gpu
def test_sft_teaches_the_format_and_rl_raises_accuracy_on_held_out_puzzles(chesslm, tmp_path):
    games, puzzles, base, traces, sft, rl, scores = (tmp_path / str(i) for i in range(7))
    chesslm("games", source="selfplay", games=9000, mine_share=0.6, out=games)
    keys = {"mined": 2400, "mate_shares": "[1]", "max_history_tokens": 130, "val_share": 0.25}
    chesslm("puzzles", mine=games, balanced_share=0, max_answer_share="null", **keys, out=puzzles)
    chesslm("pretrain", games=games, model="100k", tokens=6e5, out=base)
    chesslm("traces", init=base, puzzles=puzzles, out=traces)
    assert not chesslm("sft", init=base, traces=traces, out=sft)["trouble"]
    keys = {"steps": 50, "eval_puzzles": 8}
    assert not chesslm("rl", init=sft, puzzles=puzzles, **keys, out=rl)["trouble"]
    chesslm("eval", init=rl, puzzles=puzzles, step="all", coverage_k="null", out=scores)
    lines = sorted(read_jsonl(scores / "scores.jsonl"), key=lambda line: line["id"])
    before, after = (
        [x["stops"].get("solved", 0) for x in lines if x["step"] == s] for s in (0, 50)
    )
    assert scipy.stats.ttest_rel(after, before, alternative="greater").pvalue < 0.01


def test_rl_records_what_it_did(chesslm, finetuned, puzzles, tmp_path):
    keys = {"steps": 30, "prompts": 8, "eval_every": 20, "eval_puzzles": 5}
    result = chesslm("rl", init=finetuned, puzzles=puzzles, **keys, out=tmp_path)
    first, *steps = read_jsonl(tmp_path / "metrics.jsonl")
    assert "val/pass@1" in first and {"entropy", "truncated_rate"} <= steps[0].keys()
    assert steps[0]["kl"] < 1e-6 < steps[20]["kl"]
    assert max(line.get("logprob_gap", 0) for line in steps) < 1e-4
    assert result["executed_flops"] < result["flops"] / 2

    curve = result["curve"]
    assert [(p["step"], p["rl_flops"]) for p in curve] == [
        (0, 0),
        (20, steps[19]["flops"]),
        (30, result["flops"]),
    ]
    assert curve[0]["weights_sha256"] == read_json(finetuned / "result.json")["weights_sha256"]
    assert curve[-1]["weights_sha256"] == result["weights_sha256"]
    saved = read_jsonl(tmp_path / "rollouts.jsonl")
    assert all(line["reward"] == (line["stop"] == "solved") for line in saved)
    assert all(line["advantage"] * (line["reward"] - 0.5) >= 0 for line in saved)


@pytest.mark.parametrize(("kl_coef", "factor"), [(0, 8), (0.001, 10)])
def test_flops_are_the_papers_count(
    chesslm, finetuned, pretrained, puzzles, tmp_path, kl_coef, factor
):

    keys = SMALL | {"steps": 1, "prompts": 4, "kl_coef": kl_coef}
    result = chesslm("rl", init=finetuned, puzzles=puzzles, **keys, out=tmp_path)
    saved = read_jsonl(tmp_path / "rollouts.jsonl")
    tokens = sum(len(from_text(f"{line['prompt']} {line['response']}")) for line in saved)
    assert len(saved) == 16
    assert result["flops"] == factor * read_json(pretrained / "result.json")["params"] * tokens


def test_more_steps_go_on_exactly(chesslm, finetuned, puzzles, tmp_path):
    keys = {"init": finetuned, "puzzles": puzzles, "eval_every": 2, "lr": 1e-3, **SMALL}
    whole = chesslm("rl", steps=4, **keys, out=tmp_path / "whole")
    chesslm("rl", steps=2, **keys, out=tmp_path / "grown")
    assert chesslm("rl", steps=4, **keys, out=tmp_path / "grown") == whole
    assert [path.name for path in (tmp_path / "grown/state").iterdir()] == ["step-000000004.pt"]
    for steps in (3, 2):  # it kept a checkpoint at only one of them
        fresh = chesslm("rl", steps=steps, **keys, out=tmp_path / str(steps))
        assert chesslm("rl", steps=steps, **keys, out=tmp_path / "grown") == fresh
        assert digest_of(tmp_path / "grown") == digest_of(tmp_path / str(steps))
    assert chesslm("rl", steps=4, **keys, out=tmp_path / "grown") == whole


def test_a_pass_meets_each_training_puzzle_once(finetuned, puzzles, tmp_path):
    words = [f"init={finetuned}", f"puzzles={puzzles}", "out=.", "prompts=7"]
    run = RlRun(commands.parse("rl", words), SimpleNamespace(path=tmp_path))
    met = [run.problems[i] for _ in range(100) for i in run.pool.in_order(run.recipe.batch)]
    count = read_json(puzzles / "result.json")["train"]
    assert len(set(met[:count])) == len(set(met[count : 2 * count])) == count
    assert met[:count] != met[count : 2 * count]
    assert {problem.split for problem in met} == {"train"}
    assert {problem.split for problem in run.val} == {"val"}


def test_no_two_groups_share_their_random_numbers(
    chesslm, finetuned, puzzles, tmp_path, monkeypatch
):
    seeds, attempt = [], Policy.attempt

    def noting_seeds(policy, problems, sampling, own, *more):
        seeds.extend(own if problems[0].split == "train" else [])
        return attempt(policy, problems, sampling, own, *more)

    monkeypatch.setattr(Policy, "attempt", noting_seeds)
    for seed in (0, 1):
        keys = {"init": finetuned, "puzzles": puzzles, "steps": 2, "seed": seed, **SMALL}
        chesslm("rl", **keys, out=tmp_path / str(seed))
    assert len(set(seeds)) == 2 * 2 * SMALL["prompts"]


def test_a_users_own_reward(chesslm, finetuned, puzzles, tmp_path, monkeypatch):
    (tmp_path / "my_reward.py").write_text("def always(outcome):\n    return 7\n")
    monkeypatch.chdir(tmp_path)
    keys = {"init": finetuned, "puzzles": puzzles, "steps": 1, **SMALL}
    with pytest.raises(UserError, match="choose from progress, solved"):
        chesslm("rl", reward="always", **keys, out="run")
    chesslm("rl", reward="my_reward:always", **keys, out="run")
    line = read_jsonl(tmp_path / "run" / "metrics.jsonl")[-1]
    assert (line["reward"], line["no_advantage_share"], line["grad_norm"]) == (7, 1, 0)


def test_a_users_loss_also_meets_groups_without_advantage(
    chesslm, finetuned, puzzles, tmp_path, monkeypatch
):
    code = "def flat(episode): return 0\ndef likelihood(logprob, *_): return -logprob\n"
    (tmp_path / "my_loss.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    keys = {"reward": "my_loss:flat", "policy_loss": "my_loss:likelihood", "steps": 1, **SMALL}
    chesslm("rl", init=finetuned, puzzles=puzzles, **keys, out="run")
    line = read_jsonl(tmp_path / "run" / "metrics.jsonl")[-1]
    assert line["loss"] == pytest.approx(line["entropy"], rel=1e-4) and line["grad_norm"] > 0


def test_an_edited_reward_is_never_taken_for_the_old_one(
    chesslm, finetuned, puzzles, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def run(code):
        sys.modules.pop("edited", None)
        Path("edited.py").write_text(code)
        keys = {"init": finetuned, "puzzles": puzzles, "steps": 1, **SMALL}
        return chesslm("rl", reward="edited:pays", **keys, out="run")

    code = "PAY = 1\ndef wage(): return PAY\ndef pays(episode): return wage()\n"
    with pytest.raises(NameError):
        run(code.replace("PAY = 1", ""))
    first = run(code)  # mended before it had saved a step
    assert run(f"{code}# a comment\ndef another(episode): return 0\n") == first
    with pytest.raises(UserError, match="edited:pays has been edited"):
        run(code.replace("PAY = 1", "PAY = 20"))


def test_like_repeats_a_run_and_eval_keeps_its_length(chesslm, finetuned, puzzles, tmp_path):
    keys = {"init": finetuned, "puzzles": puzzles, "max_new_tokens": 99, "lr": 1e-3, **SMALL}
    chesslm("rl", steps=2, **keys, out=tmp_path / "a")
    chesslm("rl", like=tmp_path / "a", steps=1, out=tmp_path / "b")
    first, again = (read_jsonl(tmp_path / name / "rollouts.jsonl") for name in "ab")
    assert again == first and read_json(tmp_path / "b/result.json")["steps"] == 1
    keys = {"init": tmp_path / "a", "puzzles": puzzles, "limit": 5, "samples": 2}
    assert 99 <= chesslm("eval", **keys, out=tmp_path / "c")["max_new_tokens"] < 105
    config = tmp_path / "a/config.yaml"
    config.write_text(config.read_text().replace(str(finetuned), str(tmp_path / "b")))
    with pytest.raises(UserError, match=r"is no longer what .* give init="):
        chesslm("rl", like=tmp_path / "a", out=tmp_path / "e")
    with pytest.raises(UserError, match="is a folder written by rl; expected sft"):
        chesslm("sft", like=tmp_path / "a", out=tmp_path / "e")


def test_games_not_cleaned_of_the_puzzles_draw_a_warning(
    chesslm, all_games, finetuned, puzzles, tmp_path, caplog
):
    chesslm(
        "pretrain", games=all_games, model="100k", tokens=500, val_tokens=500, out=tmp_path / "m"
    )
    keys = {"puzzles": puzzles, "steps": 1, **SMALL}
    with caplog.at_level(logging.WARNING):
        assert not chesslm("rl", init=finetuned, **keys, out=tmp_path / "a")["may_be_contaminated"]
        assert "exclude=" not in caplog.text
        assert chesslm("rl", init=tmp_path / "m", **keys, out=tmp_path / "b")["may_be_contaminated"]
    assert "exclude=" in caplog.text


def test_shuffled_rewards_keep_their_total_but_not_their_owners(
    chesslm, finetuned, puzzles, tmp_path
):
    keys = {"steps": 20, "prompts": 4, "inspect_every": 1, "eval_puzzles": 1}
    chesslm("rl", init=finetuned, puzzles=puzzles, shuffle_rewards=True, **keys, out=tmp_path)
    saved = read_jsonl(tmp_path / "rollouts.jsonl")
    solved = [line for line in saved if line["stop"] == "solved"]
    assert (
        sum(line["reward"] for line in saved) == len(solved) > 2 * sum(s["reward"] for s in solved)
    )


def test_rl_on_from_rl_counts_on_and_remembers_its_puzzles(
    chesslm, finetuned, puzzles, tmp_path, cpu
):
    keys = {"puzzles": puzzles, "steps": 1, **SMALL}
    first = chesslm("rl", init=finetuned, **keys, out=tmp_path / "a")
    second = chesslm("rl", init=tmp_path / "a", **keys, out=tmp_path / "b")
    assert second["curve"][0]["rl_flops"] == first["flops"] < second["flops"]
    policy = Policy.load(tmp_path / "b", cpu)
    assert not policy.caveats(puzzles)["may_be_contaminated"]
    policy.card.tuned_on.append("another set")
    assert policy.caveats(puzzles)["may_be_contaminated"]
