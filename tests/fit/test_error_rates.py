"""How often each of the three questions is answered wrongly, on studies whose truth is known.

CHESSLM_TRIALS=200 pytest -s tests/fit/test_error_rates.py prints the rates in docs/fit.md.
"""

import itertools
import os
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from chesslm.fit import questions
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import CheckpointRow, ScoredRun
from tests.fit.planted import true_level, true_loss

TRIALS = int(os.environ.get("CHESSLM_TRIALS", 8))
MARGIN = 0.02


@dataclass(frozen=True)
class Design:
    seeds: tuple  # of each size
    shares_orders: bool  # whether the trunks of one seed read the same order of data
    budgets: tuple = (1e6, 2e6, 4e6, 8e6)


@dataclass(frozen=True)
class Luck:
    """Standard deviations of accuracy. A tilt is for each doubling of the tokens."""

    order: float = 0.003
    order_tilt: float = 0.001
    trunk: float = 0.003
    trunk_tilt: float = 0.001
    run: float = 0.005


GRIDS = {
    "3 sizes, own orders": Design((1, 1, 1), False),
    "5 sizes, one order": Design((1, 1, 1, 1, 1), True),
    "3 sizes, 3 seeds of one": Design((3, 1, 1), True),
    "3 sizes, 3 seeds": Design((3, 3, 3), True),
    "4 sizes, 2 seeds, own orders": Design((2, 2, 2, 2), False),
}
LARGEST = "4 sizes, 2 seeds, own orders"
USUAL = Luck()
# Each of these makes a false trend look real to a test that is blind to it.
MISLEADING = {
    "shifted trunks": Luck(trunk=0.03),
    "tilted trunks": Luck(trunk_tilt=0.02),
    "tilted orders": Luck(order_tilt=0.02),
}
TILTS = ("tilted trunks", "tilted orders")


class Draw:
    """The pretrained models of one simulated study. Every variant after the first has less loss."""

    def __init__(self, rng, design, variants=1, target_loss=None):
        self.rng, self.rows = rng, []
        for (place, seeds), variant in itertools.product(enumerate(design.seeds), range(variants)):
            for seed, tokens in itertools.product(range(seeds), design.budgets):
                params, trunk = 1e5 * 3**place, f"{place}-{variant}-{seed}"
                loss = true_loss(params, tokens) - 0.05 * bool(variant) + rng.normal(0, 0.01)
                if target_loss:
                    loss = target_loss + rng.uniform(-0.01, 0.01)
                    tokens *= rng.uniform(0.9, 1.1) / (1 + variant)
                self.rows.append(
                    {"params": params, "tokens": tokens, "val_loss": loss, "trunk": trunk}
                    | {"data_order": str(seed) if design.shares_orders else trunk}
                    | {"variant": str(variant), "target_loss": target_loss}
                )
        self.loss, self.variant = self.column("val_loss"), self.column("variant").astype(int)
        # From 0 at the highest loss to 1 at the lowest, and from the smallest size to the largest.
        self.progress = (self.loss.max() - self.loss) / np.ptp(self.loss)
        self.size = np.log(self.column("params") / 1e5) / np.log(3) / max(1, len(design.seeds) - 1)

    def column(self, key):
        return np.array([row[key] for row in self.rows])

    def luck(self, luck=USUAL):
        def shared(key, spread):
            names, which = np.unique(self.column(key), return_inverse=True)
            return self.rng.normal(0, spread, len(names))[which]

        tilt = shared("data_order", luck.order_tilt) + shared("trunk", luck.trunk_tilt)
        shift = shared("data_order", luck.order) + shared("trunk", luck.trunk)
        own = self.rng.normal(0, luck.run, len(self.rows))
        return shift + tilt * np.log2(self.column("tokens") / 3e6) + own

    def data(self, after, before=None):
        def scored(i, rl_flops, accuracy):
            accuracy = float(np.clip(accuracy[i], 0, 1))
            return CheckpointRow(run=str(i), rl_flops=rl_flops, accuracy=accuracy, **self.rows[i])

        return FitData(
            [
                ScoredRun(
                    str(i),
                    "main",
                    None if before is None else scored(i, 0, before),
                    (scored(i, 1e14, after),),
                )
                for i in range(len(self.rows))
            ]
        )


def rates(name, answer, design, **keys):
    """The share of each answer over simulated studies."""
    rng = np.random.default_rng(0)
    answers = Counter(answer(Draw(rng, design, **keys))["answer"] for _ in range(TRIALS))
    print(f"\n  {name}: yes {answers['yes'] / TRIALS:.1%}, no {answers['no'] / TRIALS:.1%}", end="")
    return answers


def assert_rare(answer, outcomes):
    """Fails if the wrong answers of one case, or of all, would be a 1 in 200 fluke at 5%."""
    wrong = [each[answer] for each in outcomes]
    assert stats.binom.sf(max(wrong) - 1, TRIALS, 0.05) > 0.005
    assert stats.binom.sf(sum(wrong) - 1, TRIALS * len(wrong), 0.05) > 0.005


def level(draw, after):
    return questions.level(draw.data(after), MARGIN)


def beyond_sft(draw, before, gain):
    return questions.beyond_sft(draw.data(before + gain, before), MARGIN)


def loss_is_enough(draw, effect, noise=1):
    after = 0.1 + true_level(draw.loss) + effect + noise * draw.luck()
    return questions.loss_is_enough(draw.data(after), MARGIN)


@pytest.mark.parametrize("grid", GRIDS)
def test_level(grid):
    def case(name, truth, luck=USUAL):
        return rates(name, lambda d: level(d, truth(d) + d.luck(luck)), GRIDS[grid])

    print(f"\nlevel, {grid}", end="")
    misled = [case(f"no effect, {name}", lambda d: 0.3, luck) for name, luck in MISLEADING.items()]
    flat = case("no effect", lambda d: 0.3)
    assert_rare("yes", [*misled, flat])
    assert_rare("no", [case("at the margin", lambda d: 0.3 + MARGIN * d.progress)])
    assert case("the planted law", lambda d: true_level(d.loss))["yes"] >= 0.7 * TRIALS
    assert grid != LARGEST or flat["no"] >= 0.5 * TRIALS


@pytest.mark.parametrize("grid", GRIDS)
def test_beyond_sft(grid):
    def case(name, scores):
        return rates(name, lambda d: beyond_sft(d, *scores(d)), GRIDS[grid])

    def fixed_gain(luck):
        return lambda d: (0.1 + true_level(d.loss) + d.luck(), 0.1 + d.luck(luck))

    def gain_by_loss(effect):
        return lambda d: (0.1 + 3 * d.luck(), 0.05 + effect * d.progress + d.luck())

    def doubling(draw):
        before = 0.05 + true_level(draw.loss) + draw.luck(Luck(trunk=0.02, run=0.02))
        return before, before + draw.luck(Luck(trunk=0.02, run=0.02))

    def doubling_and_the_margin(draw):
        before = 0.05 + true_level(draw.loss) + draw.luck()
        unexplained = draw.loss - np.polyval(np.polyfit(before, draw.loss, 1), before)
        return before, before - MARGIN * unexplained / np.ptp(unexplained) + draw.luck()

    def idle(draw):
        return true_level(draw.loss) + draw.luck(), draw.rng.normal(0, 0.003, len(draw.rows))

    print(f"\nbeyond_sft, {grid}", end="")
    nothing = case("RL changes nothing", idle)
    nulls = [case(f"a fixed gain, {name}", fixed_gain(MISLEADING[name])) for name in TILTS]
    assert_rare("yes", [*nulls, nothing, case("RL doubles the SFT accuracy", doubling)])
    edges = {"gain": gain_by_loss(MARGIN), "what loss adds": doubling_and_the_margin}
    assert_rare("no", [case(f"{name} at the margin", each) for name, each in edges.items()])
    planted = case("10 points more gain at the lowest loss", gain_by_loss(0.1))
    assert nothing["no"] >= 0.7 * TRIALS
    assert grid != LARGEST or planted["yes"] >= 0.7 * TRIALS


@pytest.mark.parametrize("grid", GRIDS)
def test_loss_is_enough_on_a_grid(grid):
    def case(name, effect):
        return rates(name, lambda d: loss_is_enough(d, effect(d)), GRIDS[grid], variants=2)

    print(f"\nloss_is_enough, {grid}", end="")
    edges = [
        case("a variant at the margin", lambda d: MARGIN * d.variant),
        case("size at the margin", lambda d: MARGIN * d.size),
        case("both at the margin", lambda d: MARGIN * (d.variant + d.size)),
    ]
    assert_rare("yes", edges)
    assert_rare("no", edges)
    alike = case("no effect", lambda d: 0)
    assert case("a variant gains 10 points", lambda d: 0.1 * d.variant)["no"] >= 0.9 * TRIALS
    assert grid != LARGEST or alike["yes"] >= 0.7 * TRIALS


@pytest.mark.parametrize(("variants", "seeds"), [(2, 3), (4, 3), (2, 5), (4, 5)])
def test_loss_is_enough_at_one_matched_loss(variants, seeds):
    def case(name, effect, noise=lambda d: 1):
        design, keys = Design((seeds,), True, (3e6,)), {"variants": variants, "target_loss": 1.2}
        return rates(name, lambda d: loss_is_enough(d, effect(d), noise(d)), design, **keys)

    def last(draw):
        return draw.variant == variants - 1

    print(f"\nloss_is_enough, {variants} variants, {seeds} seeds", end="")
    edges = [
        case("one at the margin", lambda d: MARGIN * last(d)),
        case("half at the margin", lambda d: MARGIN * (d.variant % 2)),
        case("a noisy one at the margin", lambda d: MARGIN * last(d), lambda d: 0.5 + last(d)),
    ]
    assert_rare("yes", edges)
    assert_rare("no", edges)
    assert case("no effect", lambda d: 0)["yes"] >= (0.7 if seeds == 5 else 0.1) * TRIALS
    assert case("one gains 10 points", lambda d: 0.1 * last(d))["no"] >= 0.9 * TRIALS
