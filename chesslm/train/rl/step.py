"""An RL run's state, and one step of it: sample, reward, update. Start at `RlRun.step`."""

import functools
import math
from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from chesslm.eval import evaluate
from chesslm.eval.scores import flatten, summarise
from chesslm.model import sizes
from chesslm.model.card import NO_RL, ModelCard, RlSpent
from chesslm.model.runtime import Runtime
from chesslm.model.weights import save_model
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import ROLLOUTS, checkpoint_path, digest_of, read_metrics
from chesslm.store.writer import Folder
from chesslm.tasks.choosing import still_held_out
from chesslm.tasks.policy import Policy, RolloutGroup, Sampling, token_limit
from chesslm.tasks.rewards import Episode
from chesslm.train.chosen import settled
from chesslm.train.learner import Learner
from chesslm.train.loop import Metrics
from chesslm.train.optimizers import warm_up
from chesslm.train.rl import branching, grpo
from chesslm.train.rl.checked import CheckedFunctions
from chesslm.train.rl.puzzle_choice import Pool, shuffled, training_problems
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.train.settings import RlSettings
from chesslm.utils import ranks
from chesslm.utils.errors import UserError
from chesslm.utils.seeds import seed_of

_GROUPS_SAVED = 4
_GROUPS_FOR_KL = 16


class RlRun:
    def __init__(self, settings: RlSettings, folder: Folder) -> None:
        self.folder = folder
        self.functions = CheckedFunctions(settings)
        runtime = Runtime(settings)
        self.policy = policy = Policy.load(settings.branch or settings.init, runtime)
        self.reference, self.reference_card = load_model(settings.init, runtime)
        usual = settings.recipe(policy.model.shape, runtime.gpus)
        self.recipe = settled(folder, settings, branching.inherited(settings) or usual)
        self.learner = Learner(policy.model, runtime, settings, self.recipe)
        self.problems = training_problems(policy.task, settings)
        if settings.overfit:  # the first step's puzzles; each step still samples new rollouts
            first = shuffled(settings.seed, 0, len(self.problems))[: self.recipe.batch]
            self.problems = [self.problems[i] for i in first]
        self.val = policy.load_problems(settings.puzzles, "val", settings.eval_puzzles)
        self.caveats = policy.caveats(settings.puzzles)
        answers = [policy.task.answer_tokens(problem) for problem in self.problems]
        self.limit = settings.max_new_tokens or token_limit([policy.card], self.problems)
        self.too_long = sum(tokens > self.limit for tokens in answers) / len(answers)
        if self.too_long > 0.5:
            raise UserError(
                f"max_new_tokens={self.limit} is too few to answer {self.too_long:.0%} of the "
                "puzzles. With max_new_tokens=null, the limit follows from the puzzles."
            )
        self.settings = settings.model_copy(update={"max_new_tokens": self.limit})
        self.card = policy.card.replace(
            max_new_tokens=self.limit,
            spare_tokens=max(0, self.limit - max(answers)),
            synthetic=self.caveats["synthetic"],
            held_out=still_held_out(policy.card, settings.hold_out),
            tuned_on=sorted({*policy.card.tuned_on, digest_of(settings.puzzles)}),
            overfit=settings.overfit or None,
        )
        earlier = self.card.rl or NO_RL  # init may have had RL too
        self.totals: dict[str, Any] = {
            "flops": earlier.rl_flops,
            "rollouts": earlier.rollouts,
            "executed_flops": 0,
            "curve": [],
        }
        self.pool = Pool(self.problems, settings.seed, self.totals)
        if self.is_out_of_rollouts():
            raise UserError(
                f"max_rollouts= includes earlier RL, so it must exceed {earlier.rollouts:,}."
            )
        if settings.branch:
            self.totals |= branching.restore(
                settings.branch,
                self.learner,
                self.reference_card.weights_sha256,
                settings,
                len(self.pool),
            )

    @functools.cached_property
    def watch(self) -> TroubleWatch:
        """Made on first use, by when a resumed run has rewound its log. One rank reports."""
        if not ranks.is_main():
            return TroubleWatch([])
        return TroubleWatch(
            branching.earlier_metrics(self.settings) + read_metrics(self.folder.path)
        )

    def step(self, step: int) -> Metrics:
        settings = self.settings
        groups, reward_PG, parts, kept = self.collect(step)
        advantage_PG = torch.zeros_like(reward_PG)
        if kept:
            advantage_PG[kept] = self.functions.advantage(reward_PG[kept]).to(reward_PG)

        metrics = _describe(groups, reward_PG, advantage_PG)
        metrics |= {f"reward/{name}": x / reward_PG.numel() for name, x in parts.items() if name}
        if settings.dynamic_sampling:
            metrics["discarded_share"] = 1 - len(kept) / len(groups)
        if step % settings.inspect_every == 0:
            metrics |= self.inspect(step + 1, groups, reward_PG, advantage_PG)
        lr = self.recipe.lr * warm_up(step + 1, self.recipe.warmup)
        batch = [groups[p] for p in kept]
        losses, tokens_run = grpo.update(
            self.learner, self.reference, batch, advantage_PG[kept], self.functions, settings, lr
        )
        metrics |= losses | self.count(groups, tokens_run)
        if codes := self.watch.see({"step": step + 1} | metrics):
            metrics["trouble"] = codes
        return metrics

    def step_and_validate(self, step: int) -> Metrics:
        metrics = self.step(step)
        is_last = step + 1 == self.settings.steps or self.is_out_of_rollouts()
        if (step + 1) % self.settings.eval_every == 0 or is_last:
            metrics |= self.validate(step + 1)
        return metrics

    @record_function("sample and reward")
    def collect(self, step: int) -> tuple[list[RolloutGroup], Tensor, dict[str, float], list[int]]:
        """A step's groups, their rewards, the sum of each named part, and which to train on."""
        settings = self.settings
        rng = np.random.default_rng(seed_of(settings.seed, "control", step))
        groups: list[RolloutGroup] = []
        rewards: list[Tensor] = []
        parts: dict[str, float] = defaultdict(float)
        for _ in range(settings.sampling_rounds):
            new = self.sample(step, first=len(groups))
            groups += new
            rewards.append(self.rewards(new, rng, step, parts))
            reward_PG = torch.cat(rewards)
            if not settings.dynamic_sampling:
                return groups, reward_PG, parts, list(range(len(groups)))
            is_mixed_P = (reward_PG != reward_PG[:, :1]).any(dim=1)
            kept = np.flatnonzero(is_mixed_P).tolist()[: self.recipe.batch]
            if len(kept) == self.recipe.batch or self.is_out_of_rollouts():
                break
        return groups, reward_PG, parts, kept

    def sample(self, step: int, first: int) -> list[RolloutGroup]:
        """A batch of puzzles, each in one of its images, with their rollouts."""
        settings, count = self.settings, self.recipe.batch
        rng = np.random.default_rng(seed_of(settings.seed, "sampler", step, first))
        numbers = self.functions.draw(self.pool, count, rng, step)
        images = [self.policy.task.images(self.problems[number]) for number in numbers]
        problems = [own[rng.integers(len(own))] for own in images]
        seeds = [seed_of(settings.seed, "rollouts", step, first + i) for i in range(count)]
        sampling = Sampling(settings.group_size, settings.temperature, self.limit)
        groups = self.policy.attempt(problems, sampling, seeds)
        self.pool.see(numbers, [fmean(x.stop == "solved" for x in g.outcomes) for g in groups])
        self.totals["rollouts"] += count * settings.group_size
        return groups

    def rewards(
        self,
        groups: list[RolloutGroup],
        rng: np.random.Generator,
        step: int,
        sums: dict[str, float],
    ) -> Tensor:
        """Each named part is added to `sums`."""

        def reward(episode: Episode) -> float:
            parts = self.functions.reward(episode, rng, step)
            for name, part in parts.items():
                sums[name] += part
            return sum(parts.values())

        episodes = [group.episodes(self.policy.task) for group in groups]
        reward_PG = torch.tensor([list(map(reward, row)) for row in episodes], dtype=torch.float32)
        if not self.settings.shuffle_rewards:
            return reward_PG
        axis = 1 if self.settings.shuffle_rewards == "group" else None
        return torch.from_numpy(rng.permuted(reward_PG.numpy(), axis=axis))

    def is_out_of_rollouts(self) -> bool:
        return self.totals["rollouts"] >= (self.settings.max_rollouts or math.inf)

    def count(self, groups: list[RolloutGroup], tokens_run: grpo.TokensRun) -> Metrics:
        """The nominal count charges for every rollout in full, even one that was discarded."""
        settings, params = self.settings, self.card.pretraining.params
        prompts = sum(len(group.prompt) for group in groups)
        responses = sum(len(each.token_T) for group in groups for each in group.rollouts)
        has_reference = settings.kl_coef > 0
        self.totals["flops"] += sizes.nominal_rl_flops(
            params, settings.group_size * prompts + responses, has_reference, settings.updates
        )
        self.totals["executed_flops"] += sizes.forward_flops(
            params, prompts + responses + tokens_run.scored
        ) + sizes.training_flops(params, tokens_run.trained)
        return {key: self.totals[key] for key in ("flops", "executed_flops", "rollouts")}

    def inspect(
        self, step: int, groups: list[RolloutGroup], reward_PG: Tensor, advantage_PG: Tensor
    ) -> Metrics:
        """Save some rollouts to read, and measure the KL if the loss will not."""
        task = self.policy.task
        for p, group in enumerate(groups[:_GROUPS_SAVED]):
            line = {"step": step, "id": group.problem.id, "prompt": task.decode(group.prompt)}
            for g, episode in enumerate(group.episodes(task)):
                line |= {"response": episode.response, "stop": episode.stop}
                line |= {"reward": reward_PG[p, g].item(), "advantage": advantage_PG[p, g].item()}
                self.folder.append(ROLLOUTS, line)
        if self.settings.kl_coef:
            return {}
        some = groups[:_GROUPS_FOR_KL]
        return {
            "kl": grpo.measure_kl(self.learner, self.reference, some, self.settings.temperature)
        }

    @record_function("validate")
    def validate(self, step: int) -> Metrics:
        """Score the validation puzzles, and keep the weights that were scored."""
        path = checkpoint_path(self.folder.path, step)
        if self.settings.keep_optimizer:
            branching.keep(path, self.learner, self.totals, self.reference_card.weights_sha256)
        sha256 = save_model(path, self.policy.model, self.card_at(step))
        point, summary = self.score(self.policy, self.spent_at(step), sha256)
        self.totals["curve"].append(point)
        gain = point["pass@1"] - self.totals["curve"][0]["pass@1"]
        metrics: Metrics = flatten(summary, "val") | {"val/gain": gain}
        if step == 0 and (codes := self.watch.see({"step": 0} | metrics)):
            metrics["trouble"] = codes
        return metrics

    def score(self, policy: Policy, spent: RlSpent, sha256: str) -> tuple[Metrics, Metrics]:
        """A point of the run's curve, and all the figures behind it."""
        limit = token_limit([self.card], self.val)
        sampling = Sampling(self.settings.eval_samples, self.settings.temperature, limit)
        summary = summarise(evaluate.score(policy, self.val, sampling, seed=0))
        point = {key: summary[key] for key in ("pass@1", "pass@1_ci")}
        point |= {"max_new_tokens": limit, "weights_sha256": sha256}
        return spent.to_json() | point, summary

    def spent_at(self, step: int) -> RlSpent:
        return RlSpent(step=step, rl_flops=self.totals["flops"], rollouts=self.totals["rollouts"])

    def card_at(self, step: int) -> ModelCard:
        return self.card.replace(rl=self.spent_at(step))


def _describe(groups: list[RolloutGroup], reward_PG: Tensor, advantage_PG: Tensor) -> Metrics:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    stops = Counter(outcome.stop for group in groups for outcome in group.outcomes)
    sampled = sum(each.sampled_tokens for each in rollouts)
    # Sampled tokens' surprise estimates the entropy without bias.
    surprise = -np.concatenate([each.logprobs for each in rollouts]).sum(dtype=float)
    return {
        "reward": reward_PG.mean().item(),
        "solved_rate": stops["solved"] / len(rollouts),
        "entropy": float(surprise / sampled),
        "response_tokens": float(np.mean([len(each.token_T) for each in rollouts])),
        "no_advantage_share": (advantage_PG == 0).all(dim=1).float().mean().item(),
        **{f"{s}_rate": stops[s] / len(rollouts) for s in ("truncated", "illegal", "malformed")},
    }
