"""A preset that takes days must be able to answer the first question. Its scores are planted."""

import numpy as np
import pytest

from chesslm import commands
from chesslm.config import overrides
from chesslm.config.command import dotted, load_keys, read_conf
from chesslm.fit import questions
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import read_runs
from chesslm.model.sizes import nominal_rl_flops
from chesslm.study.costs import Estimator
from chesslm.study.graph import Graph
from chesslm.train.settings import PretrainSettings, RlSettings, SftSettings
from tests.fit.planted import write_csv

PUZZLES, TRIALS = 2000, 3
LOSS = {  # the paper's exponents for chess, and Chinchilla's law for text
    "chess": lambda params, tokens: 0.41 + 60 / params**0.4 + 9e4 / tokens**0.68,
    "math": lambda params, tokens: 1.69 + 406 / params**0.34 + 411 / tokens**0.28,
}


def planted_rows(graph, effect, rng):
    """Over the study's own range of losses, accuracy after RL rises by `effect`."""
    estimator, rows, luck = Estimator(graph), [], {}
    runs = [{stage: graph.nodes[name] for stage, name in r["nodes"].items()} for r in graph.runs]
    sizes = [
        (estimator.shape_of(r["pretrain"]).params, r["pretrain"].settings.tokens) for r in runs
    ]
    losses = np.array([LOSS[graph.settings.task](*size) for size in sizes])
    losses += rng.normal(0, 0.003, len(losses))
    merits = (losses.max() - losses) / np.ptp(losses)
    for run, nodes, (params, tokens), loss, merit in zip(
        graph.runs, runs, sizes, losses, merits, strict=True
    ):
        rl, work = nodes["rl"].settings, estimator.workload(nodes["rl"])
        own = luck.setdefault(run["trunk"], rng.normal(0, 0.01))
        for step in range(0, rl.steps + 1, rl.eval_every):
            rollouts = step * estimator.recipe(nodes["rl"]).batch * rl.group_size
            written = rollouts * (work.prompt_tokens + work.response_tokens)
            accuracy = 0.1 + own + effect * merit / 2 * (1 + bool(step)) + 0.03 * np.log10(1 + step)
            rows.append(
                {key: run[key] for key in ("run", "trunk", "seed")}
                | {"params": params, "tokens": tokens, "val_loss": loss, "rollouts": rollouts}
                | {"data_order": nodes["pretrain"].settings.seed}
                | {"rl_flops": nominal_rl_flops(params, written, rl.kl_coef > 0)}
                | {"accuracy": rng.binomial(PUZZLES, accuracy) / PUZZLES}
            )
    return rows


@pytest.mark.parametrize("name", ["gpu", "paper", "math_paper"])
def test_a_large_preset_finds_a_planted_effect_and_invents_none(name, tmp_path):
    graph = Graph(commands.parse("study", [f"study={name}", "out=nowhere"]))

    def answers(effect):
        for trial in range(TRIALS):
            rows = planted_rows(graph, effect, np.random.default_rng(trial))
            runs = read_runs([write_csv(tmp_path / "runs.csv", rows)])[0]
            yield questions.ask(FitData(runs), margin=0.02)["level"]["answer"]

    assert list(answers(0.15)) == ["yes"] * TRIALS
    assert "yes" not in answers(0)


@pytest.mark.parametrize("name", overrides.presets())
def test_no_preset_tunes_by_hand(name):
    tuned = {*PretrainSettings.recipe_keys, *SftSettings.recipe_keys, *RlSettings.recipe_keys}
    keys = dotted(load_keys(read_conf(f"study/{name}"), "study/"))
    assert not {part for key in keys for part in key.split(".")} & {*tuned, "pick_rates"}
