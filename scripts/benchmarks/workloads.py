"""chesslm's side of the benchmarks: its real code on random tokens."""

import statistics
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import torch

from chesslm.doctor.workloads import build_learner as build_learner
from chesslm.doctor.workloads import seconds_of
from chesslm.domains.chess.rules.tokens import PRETRAIN_VOCAB_SIZE
from chesslm.model.batch import pack_rows
from chesslm.sampling.sampler import Request, sample
from chesslm.tasks.policy import RolloutGroup
from chesslm.train.learner import Learner
from chesslm.train.pretrain import next_token_update
from chesslm.train.rl import grpo, objectives
from chesslm.train.rl.checked import CheckedFunctions


def random_rows(lengths: Sequence[int] | np.ndarray) -> list[list[int]]:
    rng = np.random.default_rng(0)
    return [rng.integers(3, PRETRAIN_VOCAB_SIZE, size=length).tolist() for length in lengths]


def pretrain_step(learner: Learner, rows: np.ndarray) -> dict[str, float]:
    batches = pack_rows(rows, learner.micro_tokens)
    return next_token_update(learner, batches, sum(each.outputs for each in batches), lr=1e-4)


def reward_of(tokens: Sequence[int]) -> float:
    """Differs within every group, so that no group is skipped."""
    return sum(tokens) / len(tokens)


def rl_step(learner: Learner, prompts: list[list[int]], new_tokens: int) -> dict[str, float]:
    settings: Any = learner.settings
    requests = [Request(p, [()] * settings.group_size, (i,)) for i, p in enumerate(prompts)]
    rollouts = sample(learner.model, learner.runtime, requests, new_tokens)
    groups = [RolloutGroup(None, p, group, []) for p, group in zip(prompts, rollouts, strict=True)]
    reward_PG = torch.tensor([[reward_of(each.tokens) for each in group] for group in rollouts])
    advantage_PG = objectives.standardised(reward_PG)
    assert (advantage_PG != 0).any(dim=1).all()
    # With kl_coef above 0, the model stands in for its own reference: the work is the same.
    reference, functions = learner.model, CheckedFunctions(settings)
    return grpo.update(learner, reference, groups, advantage_PG, functions, settings, 1e-5)[0]


def time_in_turn(works: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Median seconds after one warm-up. Taking turns spreads any drift of the machine evenly."""
    times = [{name: seconds_of(work) for name, work in works.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in works}


def conditions(precision: str, *peers: str) -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("chesslm", "torch", *peers)}
    gpu = {"gpu": torch.cuda.get_device_name()} if torch.cuda.is_initialized() else {}
    return gpu | {"precision": precision, "threads": torch.get_num_threads(), "versions": versions}
