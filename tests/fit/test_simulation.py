"""Intervals and effects on studies whose truth is known, with trunk effects in the noise.

CHESSLM_TRIALS=320 pytest -s tests/fit/test_simulation.py prints the rates in docs/statistics.md.
"""

import dataclasses
import os

import numpy as np
import pytest
from scipy import stats

from chesslm.fit import equal_loss, held_out, plan
from chesslm.fit.arms import paired_difference
from chesslm.fit.fit_data import FitData
from chesslm.fit.law import LawFit
from tests.fit.planted import REFERENCE, World, true_level

TRIALS = int(os.environ.get("CHESSLM_TRIALS", 120))
# How many trunks each size has; every trunk has four budgets.
DESIGNS = [(1, 1, 1), (3, 1, 1), (2, 2, 2, 2)]


def studies(world, trials=TRIALS):
    rng = np.random.default_rng(world.seeds)
    return (FitData(world.runs(rng)) for _ in range(trials))


def covers(interval, truth):
    return np.mean((interval["low"] <= truth) & (truth <= interval["high"]))


def could_be_at_least(rate, outcomes):
    """False if these outcomes would be a 1 in 100 fluke at that rate."""
    return stats.binom.cdf(round(sum(outcomes)), len(outcomes), rate) > 0.01


def coverage(seeds):
    """For each kind of interval, whether it held the truth in each study."""
    world, rng, trials = World(seeds), np.random.default_rng(1), []
    for data in studies(world):
        relation = held_out.relation(data, data.by_flops.accuracy)
        fitted = LawFit(data, data.by_flops)
        new = world.trunk(rng, 3e5, 9, [3e6])[-1]
        at = (3e5, 3e6, REFERENCE, new["val_loss"])
        trials.append(
            {
                "band": covers(relation["curve"], true_level(np.array(relation["curve"]["loss"]))),
                "decay": covers(fitted.estimate(lambda law: -law.at_reference.growth), 2.2),
                "slope": covers(fitted.estimate(lambda law: law.slope.weights[0]), 0.02),
                "size": covers(equal_loss.size_effect(data, 1).interval(), 0),
                "new run": covers(
                    fitted.predict(lambda law, at=at: law.accuracy(*at), True), new["accuracy"]
                ),
            }
        )
    return {key: [trial[key] for trial in trials] for key in trials[0]}


def test_intervals_cover_a_planted_law():
    by_design = [coverage(seeds) for seeds in DESIGNS]
    for key in by_design[0]:
        held = np.array([each[key] for each in by_design])
        print(f"\n{key}: {' | '.join(f'{rate:.1%}' for rate in held.mean(axis=1))}", end="")
        # Over 360 studies, a true rate of 88% fails this 19 times in 20.
        assert held.mean() >= 0.91, key
        assert all(could_be_at_least(0.93, own) for own in held), key
        assert held.mean() < 0.995, key  # an interval can also cover by being uselessly wide


def test_the_plans_intervals_cover_the_best_split():
    world, budget, trials = World((2, 2, 2, 2)), 1e14, []
    best = plan.Split(*world.best_split(budget)[:3])
    for data in studies(world, TRIALS // 4):
        found = LawFit(data, data.by_flops).band(
            lambda law, s=data: np.log(plan.best_split(s, law, budget))
        )
        trials.append((found["low"] <= np.log(best)) & (np.log(best) <= found["high"]))
    print(f"\nplan: parameters, tokens, RL FLOPs covered {np.mean(trials, axis=0)}")
    assert all(could_be_at_least(0.95, column) for column in np.transpose(trials))


def test_a_size_effect_at_equal_loss_is_found():
    world = World((2, 2, 2, 2), size_effect=0.06)
    effects = [equal_loss.size_effect(data, 1).interval() for data in studies(world, 20)]
    assert np.mean([effect["value"] for effect in effects]) == pytest.approx(0.06, abs=0.008)
    assert sum(effect["low"] > 0 for effect in effects) >= 18


def test_loss_adds_nothing_to_the_competitor_that_is_the_true_cause():
    world = World((2, 2, 2, 2), level=lambda loss: 0.1, size_effect=0.1)
    tables = [held_out.compare_predictors(data) for data in studies(world, 4)]
    assert all(t["params"]["rmse"]["run"] < t["loss"]["rmse"]["run"] for t in tables)
    assert sum(table["params"]["loss_adds"] for table in tables) <= 1
    tables = [held_out.compare_predictors(data) for data in studies(World((2, 2, 2, 2)), 2)]
    assert all(table[name]["loss_adds"] for table in tables for name in ("params", "tokens"))


def test_paired_differences_are_covered_when_an_arm_suits_some_trunks_better():
    rng, covered = np.random.default_rng(0), []
    baseline = World().runs(rng)
    for _ in range(5 * TRIALS):
        luck = {trunk: rng.normal(0.02, 0.01) for trunk in sorted({r.last.trunk for r in baseline})}
        arm = []
        for run in baseline:
            accuracy = run.last.accuracy + luck[run.last.trunk] + rng.normal(0, 0.003)
            last = run.last.model_copy(update={"accuracy": accuracy})
            arm.append(dataclasses.replace(run, curve=(last,)))
        covered.append(covers(paired_difference(arm, baseline)["difference"], 0.02))
    print(f"\npaired differences covered {np.mean(covered):.3f}")
    assert could_be_at_least(0.95, covered) and np.mean(covered) < 0.995
