"""The nodes that train one run, from its trunk to its RL. Runs share every node that they can.

A trunk is the constant-rate part of a WSD schedule, in segments. `pretrain` cools down from it.
"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from chesslm.config.fields import Positive
from chesslm.model import recipe
from chesslm.store.contract import read_config
from chesslm.study.changes import POST_TRAINING, PRETRAINING, SKIP_SFT, TRUNK, stage_keys, within
from chesslm.study.data_nodes import DataNodes
from chesslm.study.grid import PlannedRun, checked, short_count
from chesslm.study.node import Node, Nodes
from chesslm.study.settings import StudySettings
from chesslm.train.settings import PretrainSettings
from chesslm.utils.errors import UserError

_PROPOSER_SEED_OFFSET = 1000
_UP_TO = {
    "pretrain": PRETRAINING,
    "sft": (*PRETRAINING, "traces", "sft"),
    "rl": (*PRETRAINING, *POST_TRAINING),
}
_LearningRates = Annotated[list[Positive], Field(min_length=2)]


class StageNodes:
    def __init__(self, settings: StudySettings, nodes: Nodes, data: DataNodes) -> None:
        self.settings, self.nodes, self.data = settings, nodes, data

    def rl(self, run: PlannedRun) -> Node:
        init = self.sft(run) or self.pretrained(run)
        return self._stage(run, "rl", init=init, puzzles=self.data.problems)

    def sft(self, run: PlannedRun) -> Node | None:
        if checked(bool, run.varied.get(SKIP_SFT, False), SKIP_SFT):
            return None
        return self._stage(run, "sft", init=self.pretrained(run), traces=self._traces(run))

    def pretrained(self, run: PlannedRun) -> Node:
        keys = run.keys(self.settings, "pretrain")
        if run.imported:
            shared = {key: keys[key] for key in ("val_tokens", "context", "device", "micro_tokens")}
            own = {"input": run.imported, "games": self.data.corpus}
            return self.nodes.add(f"import/{run.name('')}", "import", shared, run.size, **own)
        start = self._fork(run.budget) if keys["schedule"] == "cooldown" else 0
        if "pretrain.cooldown_share" in run.varied | run.size_keys and (start or run.target_loss):
            raise UserError(
                "Runs cannot differ in pretrain.cooldown_share, because trunk_share= sets every "
                "cooldown. With trunk_share=0 and no target_losses, they can."
            )
        if run.target_loss:
            return self._to_target(run, keys)
        cooldown = self.settings.cooldown
        if (run.label("cooldown") or cooldown.data or cooldown.tokens) and not start:
            raise UserError(
                "cooldown.data and cooldown.tokens need pretrain.schedule=cooldown, and a trunk."
            )
        name = f"pretrain/{run.name(run.length, *PRETRAINING)}"
        return self._segment(run, name, start, run.budget, keys["schedule"])

    def _stage(self, run: PlannedRun, stage: str, **inputs: Any) -> Node:
        return self.nodes.add(
            f"{stage}/{run.name(run.length, *_UP_TO[stage])}",
            stage,
            run.keys(self.settings, stage),
            run.size,
            **inputs,
            seed=run.stage_seed(self.settings),
            lr_from=self._picked_lr(run, stage),
        )

    def _picked_lr(self, run: PlannedRun, stage: str) -> Node | None:
        """One pick for each size, at the first seed and a fixed budget."""
        settings, picking = self.settings, self.settings.pick_rates
        key, own_key = f"{stage}.lr", f"pick_rates.{stage}"
        if own_key in run.varied and key in run.varied:
            raise UserError(f"Give {key} or {own_key}, not both.")
        if own_key in run.varied:  # its own pick, made with its own keys
            rates = checked(_LearningRates, run.varied[own_key], own_key)
            kept = within(run.varied, *_UP_TO[stage])
        elif not (rates := getattr(picking, stage)) or key in run.varied | run.size_keys:
            return None
        else:  # the study's, which only another way to pretrain makes again
            kept = within(run.varied, "pretrain") if stage == "pretrain" else {}
        budget = picking.budget or min(run.grid_budgets)
        # Trials of pretraining compare at equal tokens. The others start from a model of the grid.
        loss = max(settings.target_losses, default=None) if stage != "pretrain" else None
        if loss and picking.budget is None:
            budget = max(run.grid_budgets)
        typical = dataclasses.replace(
            run,
            budget=budget,
            budgets=(budget,) if stage == "pretrain" else (*run.grid_budgets, budget),
            seed=settings.seed,
            varied=kept,
            target_loss=None if picking.budget else loss,
        )
        model = run.name("") if run.imported else run.size
        name = f"rates/{'+'.join(filter(None, [model, typical.label(*_UP_TO[stage])]))}-{stage}"
        return self.nodes.get(name) or self._pick(name, typical, stage, rates)

    def _pick(self, name: str, typical: PlannedRun, stage: str, rates: list[float]) -> Node:
        settings, picking = self.settings, self.settings.pick_rates
        varied = {k: v for k, v in typical.varied.items() if k != f"pick_rates.{stage}"}
        varied |= {"rl.steps": picking.rl_steps} if stage == "rl" else {}
        build = {"pretrain": self.pretrained, "sft": self.sft, "rl": self.rl}[stage]
        runs = [dataclasses.replace(typical, varied=varied | {f"{stage}.lr": lr}) for lr in rates]
        own: dict[str, Any] = {"trials": [build(run) for run in runs]}
        if stage != "pretrain":
            length = (settings.rl | stage_keys(varied, "rl"))["max_new_tokens"]
            own |= {"puzzles": self.data.problems, "max_new_tokens": length}
        keys = {key: settings.eval[key] for key in ("wandb", "device", "precision")}
        return self.nodes.add(name, "rates", keys, typical.size, **own, widen=picking.widen)

    def _traces(self, run: PlannedRun) -> Node:
        settings, keys = self.settings, run.keys(self.settings, "traces")
        size, tokens = settings.proposer.model, settings.proposer.tokens
        name, init = f"shared+{run.label('traces')}".rstrip("+"), None
        needed = None if keys["input"] else self.data.domain.trace_format(keys["format"]).init
        if needed == "own_model":
            name, init = run.name(run.length, *PRETRAINING, "traces"), self.pretrained(run)
        elif needed == "tokenizer" and run.imported:  # it has a prompt of its own
            name, init = run.name("", "traces"), self.pretrained(run)
        elif needed == "tokenizer" or (not needed and settings.prompt == "position"):
            init = self.data.corpus
        elif needed == "proposer":
            init = self.nodes.add(
                f"proposer/{size}-{short_count(tokens)}",
                "pretrain",
                settings.pretrain,
                size,
                games=self.data.corpus,
                model=size,
                tokens=tokens,
                seed=settings.seed + _PROPOSER_SEED_OFFSET,
            )
        own = {"init": init, "puzzles": self.data.problems, "seed": settings.seed}
        return self.nodes.add(f"traces/{name}", "traces", keys, size, **own)

    def _to_target(self, run: PlannedRun, keys: dict[str, Any]) -> Node:
        """One node, which has its own trunk: where to leave it is what the node finds out."""
        cooldown = self.settings.cooldown
        if cooldown.tokens or cooldown.data or run.label("cooldown"):
            raise UserError("target_losses= cannot go with cooldown.tokens or cooldown.data.")
        share = round(1 - self.settings.trunk_share, 12)
        keys = keys | {"target_loss": run.target_loss, "cooldown_share": share}
        name = f"pretrain/{run.name(run.length, *PRETRAINING)}"
        return self._pretrain(run, name, keys, self._corpus(run, False), None, run.budget)

    def _fork(self, budget: int) -> int:
        """Where a budget's cooldown leaves the trunk."""
        if not (length := self.settings.cooldown.tokens):
            return round(self.settings.trunk_share * budget)
        if length >= budget:
            raise UserError(f"A budget of {budget:,} must exceed cooldown.tokens.")
        return budget - length

    def _tuned_for(self, run: PlannedRun, budget: int) -> int | None:
        """Budgets with the same answer share a trunk. None if nothing is left to the recipe."""
        keys, middle = run.keys(self.settings, "pretrain"), self.settings.trunks_tuned_for
        is_open = any(keys[key] is None for key in PretrainSettings.recipe_keys)
        return recipe.tuned_for(budget, middle) if middle and is_open else None

    def _trunk(self, run: PlannedRun, end: int) -> Node:
        name = f"trunk/{run.name(short_count(end), *TRUNK)}"
        # A segment that exists keeps its start, so that a wider grid only adds nodes.
        start = self._recorded_start(name)
        if start is None:
            tuned_for = self._tuned_for(run, run.budget)
            shared = [each for each in run.budgets if self._tuned_for(run, each) == tuned_for]
            start = max([0, *(fork for fork in map(self._fork, shared) if fork < end)])
        return self._segment(run, name, start, end, "constant")

    def _segment(self, run: PlannedRun, name: str, start: int, end: int, schedule: str) -> Node:
        if name in self.nodes:
            return self.nodes[name]
        keys = run.keys(self.settings, "pretrain") | {"schedule": schedule}
        if start or name.startswith("trunk/"):
            keys["tuned_for"] = self._tuned_for(run, run.budget)
        corpus = self._corpus(run, is_cooldown=bool(start) and schedule == "cooldown")
        return self._pretrain(
            run, name, keys, corpus, self._trunk(run, start) if start else None, end
        )

    def _pretrain(
        self,
        run: PlannedRun,
        name: str,
        keys: dict[str, Any],
        corpus: Node,
        init: Node | None,
        tokens: int,
    ) -> Node:
        return self.nodes.add(
            name,
            "pretrain",
            keys,
            run.size,
            games=corpus,
            init=init,
            model=run.size,
            tokens=tokens,
            seed=run.stage_seed(self.settings),
            lr_from=self._picked_lr(run, "pretrain"),
        )

    def _corpus(self, run: PlannedRun, is_cooldown: bool) -> Node:
        """The study's, unless the run or its cooldown changes the data's keys."""
        changes, parts = stage_keys(run.varied, "corpus"), [run.label("corpus")]
        if is_cooldown:
            changes |= self.settings.cooldown.data | stage_keys(run.varied, "cooldown")
            parts += ["cooldown" if self.settings.cooldown.data else "", run.label("cooldown")]
        if not changes:
            return self.data.corpus
        return self.data.add_other_corpus("".join(f"+{part}" for part in parts if part), changes)

    def _recorded_start(self, name: str) -> int | None:
        if not (folder := self.nodes.begun(name)):
            return None
        parent = read_config(folder)["init"]
        return read_config(folder.with_name(Path(parent).name))["tokens"] if parent else 0
