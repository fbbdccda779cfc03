"""From a study's settings to its graph of commands. Runs share every node that they can.

games/all -> puzzles -> games/clean -> trunk ... -> pretrain -> sft -> rl -> eval -> fit, report
                                    -> proposer -> traces ----^
"""

import dataclasses
from pathlib import Path
from typing import Any

import yaml

from chesslm.model.sizes import SIZES, forward_flops, training_flops
from chesslm.runs.errors import UserError
from chesslm.runs.folder import CONFIG, kind_of
from chesslm.study.grid import POST_TRAINING, PRETRAINING, Run, list_runs, short_count
from chesslm.study.node import Node, defaults
from chesslm.study.settings import StudySettings

# Typical lengths, for estimates only.
_PROMPT_TOKENS, _MOVE_TOKENS = 200, 3.4
_PROPOSER_SEED_OFFSET = 1000


class Graph:
    def __init__(self, settings: StudySettings) -> None:
        self.settings, self.out = settings, settings.out.absolute()
        self.nodes: dict[str, Node] = {}  # each after those that it needs
        self.games = self._games()
        self.puzzles = self._puzzles()
        runs = [self._run(run) for run in list_runs(settings)]
        self.runs = list({run["run"]: run for run in reversed(runs)}.values())[::-1]
        for command in ("fit", "report"):
            self.nodes[command] = Node(command, command, {"input": str(self.out)}, [*self.nodes])

    def to_json(self) -> dict[str, Any]:
        nodes = [
            dataclasses.asdict(node) | {"command_line": node.command_line(self.out)}
            for node in self.nodes.values()
        ]
        return {"primary": self.settings.primary, "runs": self.runs, "nodes": nodes}

    def _add(
        self, name: str, command: str, keys: dict[str, Any], flops: float = 0, **own: Any
    ) -> Node:
        """A node with the user's `keys` and the study's `own`, among which are its inputs."""
        for key in {*own, "out"}:
            if keys[key] != defaults(command)[key]:
                raise UserError(
                    f"A study sets {command}'s {key}= itself. See `chesslm study --help`."
                )
        after = [value.name for value in own.values() if isinstance(value, Node)]
        values = keys | {key: self._plain(value) for key, value in own.items()}
        if "wandb_group" in values:
            values["wandb_group"] = values["wandb_group"] or self.out.name
        changed = {
            key: value for key, value in values.items() if value != defaults(command).get(key)
        }
        return self.nodes.setdefault(name, Node(name, command, changed, after, flops))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Node):
            return str(self.out / value.name)
        return str(value.absolute()) if isinstance(value, Path) else value

    def _games(self) -> Node | Path:
        given, seed = self.settings.games, self.settings.seed
        if given is None:
            return self._add(
                "games/all", "games", self.settings.corpus, source="selfplay", seed=seed
            )
        if kind_of(given) == "games":
            return given
        return self._add("games/all", "games", self.settings.corpus, input=given, seed=seed)

    def _puzzles(self) -> Node | Path:
        settings = self.settings
        if settings.puzzles and kind_of(settings.puzzles) == "puzzles":
            if settings.test_puzzles:
                raise UserError("test_puzzles= cannot be added to a prepared puzzles folder.")
            return settings.puzzles
        keys = settings.puzzle_set
        if settings.puzzles or settings.test_puzzles:
            keys = keys | {"history": keys["history"] or self._plain(settings.games)}
        inputs = {"input": settings.puzzles, "test": settings.test_puzzles, "mine": self.games}
        return self._add("puzzles", "puzzles", keys, seed=settings.seed, **inputs)

    def _clean_games(self, run: Run | None) -> Node:
        """The games without any that reach a validation or test position."""
        label = run.label("corpus") if run else ""
        varied = run.varied if run else {}
        changes = {
            k.removeprefix("corpus."): v for k, v in varied.items() if k.startswith("corpus.")
        }
        keys = defaults("games") | {"workers": self.settings.corpus["workers"]} | changes
        name = f"games/clean+{label}".rstrip("+")
        return self._add(name, "games", keys, input=self.games, exclude=self.puzzles)

    def _pretrained(self, run: Run, keys: dict[str, Any]) -> Node:
        games, params = self._clean_games(run), SIZES[run.size].params

        def segment(folder: str, start: int, end: int, schedule: str) -> Node:
            return self._add(
                f"{folder}/{run.name(end, *PRETRAINING)}",
                "pretrain",
                keys | {"schedule": schedule},
                training_flops(params, end - start),
                games=games,
                init=trunk(start) if start else None,
                model=run.size,
                tokens=end,
                seed=run.seed,
            )

        def trunk(end: int) -> Node:
            # A stretch that exists keeps its start, so that a wider grid only adds nodes.
            start = self._recorded_start(f"trunk/{run.name(end, *PRETRAINING)}")
            if start is None:
                start = max([0, *(fork for fork in forks if fork < end)])
            return segment("trunk", start, end, "constant")

        forks = [round(self.settings.trunk_share * budget) for budget in run.budgets]
        if keys["schedule"] != "cooldown" or not self.settings.trunk_share:
            return segment("pretrain", 0, run.budget, keys["schedule"])
        if keys["warmup_tokens"] is None:
            raise UserError("A trunk serves many budgets: give pretrain.warmup_tokens=.")
        return segment(
            "pretrain", round(self.settings.trunk_share * run.budget), run.budget, "cooldown"
        )

    def _recorded_start(self, name: str) -> int | None:
        def config(folder: Path) -> dict[str, Any]:
            return yaml.safe_load((folder / CONFIG).read_bytes())

        for study in filter(None, (self.out, self.settings.reuse)):
            if (study / name / CONFIG).exists():
                parent = config(study / name)["init"]
                return config(study / "trunk" / Path(parent).name)["tokens"] if parent else 0
        return None

    def _traces(self, run: Run) -> Node:
        settings, keys = self.settings, run.keys(self.settings, "traces")
        name = f"traces/shared+{run.label('traces')}".rstrip("+")
        proposer, flops = None, 0
        if keys["format"] != "answer":
            size, tokens = settings.proposer.model, settings.proposer.tokens
            proposer = self._add(
                f"proposer/{size}-{short_count(tokens)}",
                "pretrain",
                settings.pretrain,
                training_flops(SIZES[size].params, tokens),
                games=self._clean_games(None),
                model=size,
                tokens=tokens,
                seed=settings.seed + _PROPOSER_SEED_OFFSET,
            )
            each = 2 * (_PROMPT_TOKENS + _response_tokens(keys))
            flops = forward_flops(SIZES[size].params, self._examples(keys) * each)
        return self._add(
            name, "traces", keys, flops, init=proposer, puzzles=self.puzzles, seed=settings.seed
        )

    def _run(self, run: Run) -> dict[str, Any]:
        settings, params = self.settings, SIZES[run.size].params
        keys = {section: run.keys(settings, section) for section in ("pretrain", *POST_TRAINING)}
        for section, values in keys.items():  # before any arithmetic on them
            stand_ins = {
                key: "." for key, value in values.items() if value == "???" or key == "init"
            }
            checked = Node(section, section, values | stand_ins).settings(self.out)
            keys[section] = values | {k: v for k, v in checked if isinstance(v, int | float)}
        sft_keys, rl_keys, response = keys["sft"], keys["rl"], _response_tokens(keys["traces"])
        name = run.name(run.budget, *PRETRAINING, *POST_TRAINING)

        pretrained = self._pretrained(run, keys["pretrain"])
        tokens = sft_keys["epochs"] * self._examples(keys["traces"]) * (_PROMPT_TOKENS + response)
        sft = self._add(
            f"sft/{run.name(run.budget, *PRETRAINING, 'traces', 'sft')}",
            "sft",
            sft_keys,
            training_flops(params, tokens),
            init=pretrained,
            traces=self._traces(run),
            seed=run.seed,
        )
        group = _PROMPT_TOKENS + rl_keys["group_size"] * response
        tokens = rl_keys["steps"] * rl_keys["prompts"] * group
        flops = forward_flops(params, tokens) + training_flops(params, tokens)
        rl = self._add(
            f"rl/{name}", "rl", rl_keys, flops, init=sft, puzzles=self.puzzles, seed=run.seed
        )
        checkpoints = 1 + -(-rl_keys["steps"] // rl_keys["eval_every"])
        scores = self._add(
            # The name holds the steps and the split, since both may change as a study goes on.
            f"eval/{name}-{rl_keys['steps']}-{settings.split}",
            "eval",
            settings.eval | {"max_new_tokens": rl_keys["max_new_tokens"]},
            forward_flops(params, checkpoints * 1000 * group),
            init=rl,
            puzzles=self.puzzles,
            split=settings.split,
            step="all",
        )
        return {
            "run": name,
            "trunk": run.name(None, *PRETRAINING),
            "seed": run.seed,
            "arm": run.label(*POST_TRAINING) or "main",
            # A probe tests a law that was fitted without it.
            "probe": run.is_extra and not run.label(*POST_TRAINING),
            "nodes": {
                "pretrain": pretrained.name,
                "sft": sft.name,
                "rl": rl.name,
                "eval": scores.name,
            },
        }

    def _examples(self, traces_keys: dict[str, Any]) -> int:
        return traces_keys["examples"] or self.settings.puzzle_set["mined"]


def _response_tokens(traces_keys: dict[str, Any]) -> int:
    plies = traces_keys["first_moves"] * traces_keys["lines"] * traces_keys["plies"]
    return round(_MOVE_TOKENS * (3 + (0 if traces_keys["format"] == "answer" else plies)))
