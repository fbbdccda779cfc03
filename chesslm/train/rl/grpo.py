"""The update of GRPO and its variants: from rollouts and their advantages to new weights."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.model.batch import Batch, Group, within_budget
from chesslm.model.transformer import Transformer
from chesslm.sampling.sampler import Rollout
from chesslm.tasks.policy import RolloutGroup
from chesslm.train.learner import Learner
from chesslm.train.loop import Metrics
from chesslm.train.rl.checked import CheckedFunctions
from chesslm.train.rl.objectives import kl_estimate, loss_divisors, rollout_means
from chesslm.train.settings import RlSettings
from chesslm.utils import ranks


@dataclass
class MicroBatch:
    batch: Batch
    advantage_N: Tensor
    weight_N: Tensor  # a token's share of its mini-batch's loss; 0 for the environment's replies
    even_weight_N: Tensor  # the same in a plain mean over tokens, whatever `loss_average` is
    sampler_logprob_N: Tensor
    rollout_N: Tensor  # which of the micro-batch's rollouts a token belongs to
    old_logprob_N: Tensor | None = None
    reference_logprob_N: Tensor | None = None

    @property
    def is_sampled_N(self) -> Tensor:
        return self.weight_N > 0


class TokensRun(NamedTuple):
    """How many tokens went through a model, on all ranks and in all passes."""

    scored: int  # forward only
    trained: int


def update(
    learner: Learner,
    reference: Transformer,
    groups: Sequence[RolloutGroup],
    advantage_PG: Tensor,
    functions: CheckedFunctions,
    settings: RlSettings,
    lr: float,
) -> tuple[Metrics, TokensRun]:
    """An optimizer step on each mini-batch, `updates` times over. The loss shown is the last's."""
    if not groups:  # dynamic sampling kept none
        return {"loss": 0.0, "grad_norm": 0.0, "lr": lr}, TokensRun(0, 0)
    splits = np.array_split(range(len(groups)), min(settings.mini_batches, len(groups)))
    mini_batches = [
        _pack_needed(learner, [groups[p] for p in some], advantage_PG[some], settings)
        for some in splits
    ]
    micros = [micro for mini_batch in mini_batches for micro in mini_batch]
    # The first mini-batch meets the sampling policy itself. The others are scored before it moves.
    rescored = micros[len(mini_batches[0]) :]
    for micro in rescored:
        micro.old_logprob_N = _score(learner, learner.model, micro, settings.temperature)
    for micro in micros if settings.kl_coef else []:
        micro.reference_logprob_N = _score(learner, reference, micro, settings.temperature)

    lr *= _lr_share(advantage_PG, settings.full_lr_groups)
    loss_of = functools.partial(_loss, learner, functions, settings)
    for _ in range(settings.updates):
        for mini_batch in mini_batches:
            metrics: Metrics = learner.update(mini_batch, loss_of, lr)

    tokens = _tokens_in(micros)
    if tokens:
        # Above rounding, this gap means that sampler and trainer disagree about the policy.
        metrics["logprob_gap"] = _mean(
            micros, lambda m: (m.old_logprob_N - m.sampler_logprob_N).abs()
        )
    if settings.kl_coef:
        metrics["kl"] = _mean(micros, lambda m: kl_estimate(m.old_logprob_N, m.reference_logprob_N))
    scored = _tokens_in(rescored) + (tokens if settings.kl_coef else 0)
    return metrics, TokensRun(scored, settings.updates * tokens)


def _lr_share(advantage_PG: Tensor, full_lr_groups: int) -> float:
    """Adam moves as far on one lucky rollout as on a hundred, and coasts on when there are none."""
    groups = advantage_PG.any(dim=1).sum().item()
    return 1.0 if groups >= full_lr_groups else groups / full_lr_groups


def _loss(
    learner: Learner, functions: CheckedFunctions, settings: RlSettings, micro: MicroBatch
) -> Tensor:
    entropy_N = None
    if settings.entropy_coef or functions.loss_needs_entropy:
        both_N2 = learner.logprobs(micro.batch, settings.temperature, with_entropy=True)
        logprob_N, entropy_N = both_N2.unbind(dim=1)
    else:
        logprob_N = learner.logprobs(micro.batch, settings.temperature)
    if micro.old_logprob_N is None:
        micro.old_logprob_N = logprob_N.detach()

    new_N, old_N, is_sampled_N = logprob_N, micro.old_logprob_N, micro.is_sampled_N
    if settings.ratio == "sequence":
        new_N = rollout_means(new_N, micro.rollout_N, is_sampled_N)
        old_N = rollout_means(old_N, micro.rollout_N, is_sampled_N)
    on_offer = {"entropy": entropy_N, "rollout": micro.rollout_N, "is_sampled": is_sampled_N}
    loss_N = functions.policy_loss(new_N, old_N, micro.advantage_N, **on_offer)
    if micro.reference_logprob_N is not None:
        loss_N = loss_N + settings.kl_coef * kl_estimate(logprob_N, micro.reference_logprob_N)
    loss = (loss_N * micro.weight_N).sum()
    if entropy_N is not None:
        loss = loss - settings.entropy_coef * (entropy_N * micro.even_weight_N).sum()
    return loss


def measure_kl(
    learner: Learner, reference: Transformer, groups: Sequence[RolloutGroup], temperature: float
) -> float:
    """KL from the sampling policy to the reference, for runs whose loss does not compute it."""
    ones_PG = np.ones((len(groups), len(groups[0].rollouts)))
    micros = _pack(learner, groups, ones_PG, ones_PG, 1)
    return _mean(
        micros,
        lambda m: kl_estimate(m.sampler_logprob_N, _score(learner, reference, m, temperature)),
    )


def _pack_needed(
    learner: Learner, groups: Sequence[RolloutGroup], advantage_PG: Tensor, settings: RlSettings
) -> list[MicroBatch]:
    """The groups that can have a gradient. Averages are over all groups, needed or not."""
    advantages = advantage_PG.double().numpy()
    lengths = np.array([[each.is_sampled.sum() for each in group.rollouts] for group in groups])
    limit = settings.max_new_tokens or int(lengths.max())  # a run has filled it in by now
    weights = 1 / loss_divisors(settings.loss_average, lengths, advantages, limit)
    needed = np.flatnonzero(advantages.any(axis=1) | settings.learns_without_advantage())
    some = [groups[p] for p in needed.tolist()]
    return _pack(learner, some, advantages[needed], weights[needed], 1 / lengths.sum())


def _pack(
    learner: Learner,
    groups: Sequence[RolloutGroup],
    advantage_PG: np.ndarray,
    weight_PG: np.ndarray,
    even_weight: float,
) -> list[MicroBatch]:
    """This rank's share of the groups."""
    budget, device = learner.micro_tokens, learner.runtime.device

    # A part is a whole group, unless that alone overflows a micro-batch.
    parts: list[tuple[Group, list[tuple[Rollout, float, float]]]] = []
    for p, group in enumerate(groups):
        prompt, rollouts = group.prompt, group.rollouts
        members = zip(rollouts, advantage_PG[p], weight_PG[p], strict=True)
        room = max(budget - len(prompt), budget // 2)
        for run in within_budget(members, (len(each.tokens) for each in rollouts), room):
            parts.append((Group.answering(prompt, [each.tokens for each, _, _ in run]), run))

    micros, parts = [], list(ranks.share(parts))
    for some in within_budget(parts, (group.footprint for group, _ in parts), budget):
        rows = [row for _, run in some for row in run]
        columns = [
            (
                np.full(len(each.tokens), advantage),
                weight * each.is_sampled,
                even_weight * each.is_sampled,
                each.logprobs,
            )
            for each, advantage, weight in rows
        ]
        per_token = torch.from_numpy(np.hstack(columns, dtype=np.float32)).to(device)
        rollout_N = torch.repeat_interleave(torch.tensor([len(row[0].tokens) for row in rows]))
        batch = Batch([group for group, _ in some]).to(device)
        advantage_N, weight_N, even_weight_N, logprob_N = per_token
        micros.append(
            MicroBatch(batch, advantage_N, weight_N, even_weight_N, logprob_N, rollout_N.to(device))
        )
    return micros


def _score(learner: Learner, model: Transformer, micro: MicroBatch, temperature: float) -> Tensor:
    with torch.no_grad(), learner.runtime.autocast():
        return model(micro.batch, temperature)


def _tokens_in(micros: Sequence[MicroBatch]) -> int:
    return sum(ranks.gather(sum(len(micro.batch.tokens_N) for micro in micros)))


def _mean(micros: Sequence[MicroBatch], values_of: Callable) -> float:
    """The mean of a per-token quantity over sampled tokens."""
    own = [values_of(micro)[micro.is_sampled_N] for micro in micros]
    totals = ranks.gather((sum(x.sum().item() for x in own), sum(map(len, own))))
    return sum(total for total, _ in totals) / sum(count for _, count in totals)
