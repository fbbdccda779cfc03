"""From a study's settings to its graph of commands. Runs share every node that they can.

games/all -> puzzles -> games/clean -> trunk ... -> pretrain -> sft -> rl -> eval -> fit, report
                                    -> proposer -> traces ----^
"""

import dataclasses
from pathlib import Path
from typing import Any

from chesslm.runs.errors import UserError
from chesslm.runs.folder import CONFIG, read_config
from chesslm.study.data_nodes import DataNodes
from chesslm.study.grid import POST_TRAINING, PRETRAINING, Run, list_runs, short_count
from chesslm.study.node import SUMMARIES, Node, Nodes, defaults
from chesslm.study.settings import StudySettings

_PROPOSER_SEED_OFFSET = 1000
_UP_TO_SFT = (*PRETRAINING, "traces", "sft")


class Graph:
    def __init__(self, settings: StudySettings) -> None:
        self.settings, self.out = settings, settings.out.absolute()
        self.nodes = Nodes(self.out)
        self.data = DataNodes(settings, self.nodes)
        runs: dict[str, dict[str, Any]] = {}
        for run in map(self._run, list_runs(settings)):
            runs.setdefault(run["run"], run)
        self.runs = list(runs.values())
        for command in SUMMARIES:
            self.nodes[command] = Node(command, command, {"input": str(self.out)}, [*self.nodes])

    def to_json(self) -> dict[str, Any]:
        nodes = [
            vars(node) | {"command_line": node.command_line(self.out)}
            for node in self.nodes.values()
        ]
        return {"primary": self.settings.primary, "runs": self.runs, "nodes": nodes}

    def _run(self, run: Run) -> dict[str, Any]:
        name, split = run.name(run.budget, *PRETRAINING, *POST_TRAINING), self.settings.split
        rl = self._rl(run)
        rl_settings = rl.settings(self.out)
        scores = self.nodes.add(
            # The name holds the steps and the split, since both may change as a study goes on.
            f"eval/{name}-{rl_settings.steps}-{split}",
            "eval",
            self._eval_keys(rl_settings.max_new_tokens),
            run.size,
            init=rl,
            puzzles=self.data.puzzles,
            split=split,
            step="all",
        )
        nodes = {"pretrain": self._pretrained(run), "sft": self._sft(run), "rl": rl, "eval": scores}
        return {
            "run": name,
            "trunk": run.name(None, *PRETRAINING),
            "seed": run.seed,
            "arm": run.label(*POST_TRAINING) or "main",
            # A probe tests a law that was fitted without it.
            "probe": run.is_extra and not run.label(*POST_TRAINING),
            "nodes": {stage: node.name for stage, node in nodes.items()},
        }

    def _eval_keys(self, rl_limit: int) -> dict[str, Any]:
        """A model is scored at the length it was trained at, unless the user says otherwise."""
        keys = self.settings.eval
        is_set = keys["max_new_tokens"] != defaults("eval")["max_new_tokens"]
        return keys if is_set else keys | {"max_new_tokens": rl_limit}

    def _rl(self, run: Run) -> Node:
        return self.nodes.add(
            f"rl/{run.name(run.budget, *PRETRAINING, *POST_TRAINING)}",
            "rl",
            run.keys(self.settings, "rl"),
            run.size,
            init=self._sft(run),
            puzzles=self.data.puzzles,
            seed=run.seed,
            lr_from=self._picked_rate(run, "rl"),
        )

    def _sft(self, run: Run) -> Node:
        return self.nodes.add(
            f"sft/{run.name(run.budget, *_UP_TO_SFT)}",
            "sft",
            run.keys(self.settings, "sft"),
            run.size,
            init=self._pretrained(run),
            traces=self._traces(run),
            seed=run.seed,
            lr_from=self._picked_rate(run, "sft"),
        )

    def _picked_rate(self, run: Run, stage: str) -> Node | None:
        """One pick for each size, made on the main arm, at the first seed and a fixed budget."""
        picking, key = self.settings.pick_rates, f"{stage}.lr"
        if not getattr(picking, stage) or key in run.varied | run.size_keys:
            return None
        budget = picking.budget or min(run.grid_budgets)
        budgets = (*run.grid_budgets, budget)
        typical = dataclasses.replace(run, budget=budget, budgets=budgets, seed=self.settings.seed)
        length = {"rl.steps": picking.rl_steps} if stage == "rl" else {}
        build = self._sft if stage == "sft" else self._rl
        trials = [
            build(dataclasses.replace(typical, varied={key: lr} | length))
            for lr in getattr(picking, stage)
        ]
        return self.nodes.add(
            f"rates/{run.size}-{stage}",
            "rates",
            {key: self.settings.eval[key] for key in ("wandb", "device", "precision")},
            run.size,
            trials=trials,
            puzzles=self.data.puzzles,
            max_new_tokens=self.settings.rl["max_new_tokens"],
        )

    def _traces(self, run: Run) -> Node:
        settings, keys = self.settings, run.keys(self.settings, "traces")
        size, tokens = settings.proposer.model, settings.proposer.tokens
        proposer = None
        if keys["format"] != "answer":
            proposer = self.nodes.add(
                f"proposer/{size}-{short_count(tokens)}",
                "pretrain",
                settings.pretrain,
                size,
                games=self.data.clean_games,
                model=size,
                tokens=tokens,
                seed=settings.seed + _PROPOSER_SEED_OFFSET,
            )
        name = f"traces/shared+{run.label('traces')}".rstrip("+")
        own = {"init": proposer, "puzzles": self.data.puzzles, "seed": settings.seed}
        return self.nodes.add(name, "traces", keys, size, **own)

    def _pretrained(self, run: Run) -> Node:
        keys, share = run.keys(self.settings, "pretrain"), self.settings.trunk_share

        def stretch(folder: str, start: int, end: int, schedule: str) -> Node:
            name = f"{folder}/{run.name(end, *PRETRAINING)}"
            return self.nodes.get(name) or self.nodes.add(
                name,
                "pretrain",
                keys | {"schedule": schedule},
                run.size,
                games=self.data.games_for(run),
                init=trunk(start) if start else None,
                model=run.size,
                tokens=end,
                seed=run.seed,
            )

        def trunk(end: int) -> Node:
            # A stretch that exists keeps its start, so that a wider grid only adds nodes.
            start = self._recorded_start(f"trunk/{run.name(end, *PRETRAINING)}")
            if start is None:
                forks = [round(share * budget) for budget in run.budgets]
                start = max([0, *(fork for fork in forks if fork < end)])
            return stretch("trunk", start, end, "constant")

        if keys["schedule"] != "cooldown" or not share:
            return stretch("pretrain", 0, run.budget, keys["schedule"])
        if keys["warmup_tokens"] is None:
            raise UserError("A trunk serves many budgets: give pretrain.warmup_tokens=.")
        return stretch("pretrain", round(share * run.budget), run.budget, "cooldown")

    def _recorded_start(self, name: str) -> int | None:
        for study in filter(None, (self.out, self.settings.reuse)):
            if (study / name / CONFIG).exists():
                parent = read_config(study / name)["init"]
                return read_config(study / "trunk" / Path(parent).name)["tokens"] if parent else 0
        return None
