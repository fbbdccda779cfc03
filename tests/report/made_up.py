"""A study's folder with planted scores, written as the stages would write it."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chesslm.domains.chess.rules.tokens import from_text
from chesslm.model.sizes import SIZES
from chesslm.store.migrate import FORMAT_VERSION
from chesslm.train.rl.trouble import TroubleWatch
from chesslm.utils.files import write_json
from tests.fit.planted import true_level, true_loss

# The scholar's mate, and the fool's twice.
PUZZLES = {
    "scholar": ("Pe2e4 Pe7e5 Bf1c4 Nb8c6 Qd1h5 Ng8f6", "Qh5xf7#"),
    "fool": ("Pf2f3 Pe7e5 Pg2g4", "Qd8h4#"),
    "another fool": ("Pf2f4 Pe7e6 Pg2g4", "Qd8h4#"),
}
# Before RL and after it: the first attempt's answer and verdict, and how many of four solve it.
ATTEMPTS = {
    "scholar": [("Pa2a3", "wrong", 0), ("Qh5xf7#", "solved", 4)],
    "fool": [("Qd8d4#", "illegal", 0), ("d8 h4", "malformed", 0)],
    "another fool": [("Pa7a6", "wrong", 2), ("Qd8h4#", "solved", 4)],
}
STEPS = (0, 20, 40)


class Study:
    def __init__(self, path, val_set="shared", is_indexed_as_it_grows=True):
        self.is_indexed_as_it_grows = is_indexed_as_it_grows
        self.path, self.val_set, self.nodes, self.runs = path, val_set, {}, []
        self.rng = np.random.default_rng(0)
        self.write("", "study")
        (path / "config.yaml").write_text("task: chess\n")
        self.write("puzzles", "puzzles", {"synthetic": True})
        rows = [
            {"id": name, "source": "mined", "rating": None, "themes": "mateIn1", "game": 0}
            | {"history": from_text(history), "solution": from_text(solution)}
            for name, (history, solution) in PUZZLES.items()
        ]
        pq.write_table(pa.Table.from_pylist(rows), path / "puzzles" / "val.parquet")

    def write(self, name, kind, result=None, metrics=(), after=(), init=None, **keys):
        folder = self.path / name
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {"format_version": FORMAT_VERSION, "kind": kind, "digest": name, "code": "one"}
        settings = keys | {"limit": None, "temperature": 1.0}
        manifest |= {"settings": settings, "inputs": {"init": init, "puzzles": "p"}}
        manifest["code_history"] = [{"code": "one", "first_step": 1}]
        # Each size has a seed of its own, so that no two share an order of data.
        manifest["seed"] = list(SIZES).index(keys["model"]) if "model" in keys else 0
        (folder / "manifest.json").write_text(json.dumps(manifest))
        (folder / "config.yaml").write_text(json.dumps(keys | {"step": None}))
        (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in metrics))
        if result is not None:
            (folder / "result.json").write_text(json.dumps(result))
        if name:
            self.nodes[name] = {"name": name, "command": kind, "keys": keys, "after": list(after)}

    def add(self, size, tokens, name=None, arm="main", probe=False, finished=True, collapsed=False):
        name, params = name or f"{size}-{tokens / 1e6:g}M", SIZES[size].params
        nodes = {stage: f"{stage}/{len(self.runs)}" for stage in ("pretrain", "sft", "rl", "eval")}
        loss = true_loss(params, tokens)

        def losses(start, end):
            seen = np.linspace(start, end, 20)
            return [{"tokens": t, "loss": true_loss(params, t) + 0.05} for t in seen]

        if (trunk := f"trunk/{size}") not in self.nodes:
            self.write(trunk, "pretrain", {"params": params}, losses(1e5, 7e5), model=size)
        facts = {"model": size, "params": params, "tokens": tokens, "flops": 6 * params * tokens}
        facts |= {"val_loss": loss, "val_set": self.val_set}
        facts["weights_sha256"] = f"{params}-{tokens:.0f}"
        self.write(nodes["pretrain"], "pretrain", facts, losses(7e5, tokens), [trunk], model=size)
        self.write(nodes["sft"], "sft", {"flops": 1e6 * params}, init=nodes["pretrain"])
        level = true_level(loss)
        curve = [self.scores(step, params, level, collapsed and step > 0) for step in STEPS]
        log = [self.step(s, level, collapsed and s > 10) for s in range(1, STEPS[-1] + 1)]
        result = {"curve": curve, "trouble": TroubleWatch(log).trouble} if finished else None
        self.write(nodes["rl"], "rl", result, log, init=nodes["sft"], steps=STEPS[-1])
        scores = {"curve": curve, "samples": 4, "split": "val", "synthetic": True}
        scores["may_be_contaminated"] = False
        scored = scores if finished else None
        self.write(nodes["eval"], "eval", scored, after=["puzzles", nodes["rl"]], init=nodes["rl"])
        lines = [self.attempt(step, puzzle) for step in STEPS for puzzle in PUZZLES]
        (self.path / nodes["eval"] / "scores.jsonl").write_text("".join(lines))
        run = {"run": name, "trunk": size, "seed": 0, "arm": arm, "probe": probe, "nodes": nodes}
        self.runs.append(run | {"variant": None})
        if self.is_indexed_as_it_grows:
            self.write_graph()

    def write_graph(self):
        graph = {"primary": "mined", "runs": self.runs, "nodes": list(self.nodes.values())}
        write_json(self.path / "graph.json", graph)

    def step(self, step, level, is_collapsed):
        """A line of RL's log. A healthy run truncates one rollout in 1,500."""
        noise = self.rng.normal(1, 0.03)
        line = {"step": step, "entropy": (1 - level * step / 40) * noise, "kl": level * step / 100}
        line |= {"truncated_rate": 0.00065, "response_tokens": 14 * noise}
        line |= {"steps": 100, "seconds": 2.0}
        if is_collapsed:
            rates = {"no_advantage_share": 1.0, "malformed_rate": 0.9, "illegal_rate": 0.08}
            return line | rates | {"reward": 0.0, "solved_rate": 0.0}
        rates = {"no_advantage_share": 0.9 - level * noise, "illegal_rate": 0.7 - level * noise}
        solved = level * (0.5 + step / 80) * noise
        return line | rates | {"malformed_rate": 0.01, "reward": solved, "solved_rate": solved}

    def scores(self, step, params, level, is_collapsed=False):
        def rates(accuracy):
            return {"puzzles": 500, "pass@1_ci": [0.9 * accuracy, 1.1 * accuracy]} | {
                f"pass@{k}": 1 - (1 - accuracy) ** k for k in (1, 2, 4)
            }

        accuracy = level * (0.5 + step / 80) + self.rng.normal(0, 0.002)
        accuracy *= not is_collapsed
        mined = rates(accuracy) | {
            "chance": 0.03,
            "random_check": 0.06,
            "illegal_rate": 0.5 - self.rng.normal(accuracy, 0.03),
            "malformed_rate": 0.01,
            "truncated_rate": 0.0,
            "trace_truth": 0.5 + step / 100,
            "trace_truth_ci": [0.45 + step / 100, 0.55 + step / 100],
            "by_theme": {"mateIn1": rates(accuracy)},
        }
        bins = {"B1": rates(accuracy / 2), "B2": rates(accuracy / 4)}
        sources = {"mined": mined, "lichess": rates(accuracy / 3) | {"by_rating_bin": bins}}
        spent = {"step": step, "rl_flops": 5e5 * params * step, "rollouts": 256 * step}
        return spent | rates(2 * accuracy / 3) | {"by_source": sources}

    def attempt(self, step, puzzle):
        answer, stop, solved = ATTEMPTS[puzzle][step > 0]
        stops = (
            {stop: 4} if stop == "solved" or not solved else {stop: 4 - solved, "solved": solved}
        )
        line = {"step": step, "id": puzzle, "labels": {"source": ["mined"]}, "stops": stops}
        response = f"Qh5xf7# <sep> Ng1f3 </T> {answer} <call_env>"
        return json.dumps(line | {"first_stop": stop, "first_response": response}) + "\n"


def crowded_study(path, sizes, budgets, scored):
    """Every size at every budget, and a run named `collapsed` that has lost its format.

    Only `scored` budgets of each size have finished, since a fit of hundreds of runs is slow.
    """
    study = Study(path, is_indexed_as_it_grows=False)
    for size in list(SIZES)[:sizes]:
        for i, tokens in enumerate(np.geomspace(1e6, 3e7, budgets).round(-4)):
            study.add(size, tokens, finished=i < scored)
    study.add("300k", 5e6, name="collapsed", collapsed=True)
    study.write_graph()
    return study


def export_nothing(figure, folder, stamp):
    """For tests that read no PDF or SVG, which take most of a report's time."""
    for suffix in ("pdf", "svg"):
        (folder / f"{figure.name}.{suffix}").touch()
