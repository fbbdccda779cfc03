"""What rounding to bf16 would do to RL's objective, and what undoes it."""

import copy
import dataclasses

import pytest
import torch

from chesslm import commands
from chesslm.model.batch import Batch, Group
from chesslm.model.runtime import Runtime
from chesslm.sampling.sampler import Request, sample
from chesslm.tasks.policy import RolloutGroup
from chesslm.train.learner import Learner
from chesslm.train.rl import grpo, objectives
from chesslm.train.rl.checked import CheckedFunctions
from chesslm.train.settings import RlSettings

pytestmark = pytest.mark.gpu
ADVANTAGES = objectives.standardised(torch.tensor([[1.0, 0, 0, 1]] * 8))


def updated(model, words, lr, change=lambda groups: groups):
    """The metrics of one step from these weights, its rollouts, and its last gradient."""
    given = f"init=. puzzles=. out=. grad_clip=1e9 max_new_tokens=12 {words}"
    settings = commands.parse("rl", given.split())
    runtime = Runtime(settings)
    model = copy.deepcopy(model).to(runtime.device)
    learner = Learner(model, runtime, settings, settings.recipe(model.shape, 0))
    requests = [Request(list(range(i + 2, 3 * i + 5)), [()] * 4, (i,)) for i in range(8)]
    rollouts = sample(model, learner.runtime, requests, 12)
    groups = [RolloutGroup(None, r.prompt, g, []) for r, g in zip(requests, rollouts, strict=True)]
    functions = CheckedFunctions(settings)
    metrics, _ = grpo.update(learner, model, change(groups), ADVANTAGES, functions, settings, lr)
    return metrics, groups, torch.cat([each.grad.flatten() for each in model.parameters()])


def test_gspo_clips_what_moved_and_not_what_was_rounded(tiny_model, monkeypatch):
    def clipped(lr):
        return updated(tiny_model, "algorithm=gspo precision=bf16", lr)[0]["clip_fraction"]

    assert clipped(1e-6) < 0.1 < 0.5 < clipped(1e-3)
    monkeypatch.setattr(RlSettings, "needs_exact_ratio", lambda _: False)
    assert clipped(1e-6) > 0.3


def test_the_clip_fraction_counts_ratios_outside_the_range(tiny_model, monkeypatch):
    seen, update = [], Learner.update
    monkeypatch.setattr(
        Learner, "update", lambda *a: seen.append(copy.deepcopy(a[0].model)) or update(*a)
    )
    metrics, groups, _ = updated(tiny_model, "updates=2 precision=fp32 clip_high=0.3", 0.003)
    batch = Batch([Group.answering(g.prompt, [x.tokens for x in g.rollouts]) for g in groups])
    before_N, after_N = (model.cpu()(batch) for model in seen)
    ratio_N = (after_N - before_N).exp()
    outside = ((ratio_N < 0.8) | (ratio_N > 1.3)).float().mean().item()
    assert outside > 0.05 and metrics["clip_fraction"] == pytest.approx(outside / 2, abs=0.003)


@pytest.mark.parametrize(("shift", "weight"), [(0.5, 0.607), (-0.5, 1.649), (-3, 2)])
def test_a_token_is_weighted_by_its_truncated_ratio_to_the_sampler(tiny_model, shift, weight):
    def shifted(groups):
        return [
            g._replace(
                rollouts=[dataclasses.replace(x, logprobs=x.logprobs + shift) for x in g.rollouts]
            )
            for g in groups
        ]

    plain, weighted = (updated(tiny_model, "precision=bf16", 0, *x)[2] for x in ([], [shifted]))
    assert (weighted - weight * plain).norm() < 0.05 * weighted.norm()
