"""How often each of the three questions is answered wrongly, on studies whose truth is known.

CHESSLM_TRIALS=320 pytest -s tests/fit/test_error_rates.py prints the rates that the manual sums up.
"""

import itertools
import os
import zlib
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from chesslm.fit import questions
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import CheckpointRow, ScoredRun
from tests.fit.planted import true_level, true_loss

TRIALS = int(os.environ.get("CHESSLM_TRIALS", 64))  # for each case and design
POWER_TRIALS = TRIALS // 4  # a right `yes` takes far longer to reach than a wrong one to refuse
CLAIMED = 0.05  # the most that any wrong answer's rate may be
MARGIN = 0.02


@dataclass(frozen=True)
class Design:
    seeds: tuple  # of each size
    shares_orders: bool  # whether the trunks of one seed read the same order of data
    budgets: tuple = (1e6, 2e6, 4e6, 8e6)
    variants: int = 1
    target_loss: float | None = None


@dataclass(frozen=True)
class Luck:
    """Standard deviations of accuracy. A tilt is for each doubling of the tokens."""

    order: float = 0.003
    order_tilt: float = 0.001
    trunk: float = 0.003
    trunk_tilt: float = 0.001
    run: float = 0.005


GRIDS = [
    Design((1, 1, 1), False),
    Design((1, 1, 1, 1, 1), True),
    Design((3, 1, 1), True),
    Design((3, 3, 3), True),
    Design((2, 2, 2, 2), False),
]
MATCHED = [
    Design((seeds,), True, (3e6,), variants, target_loss=1.2)
    for seeds, variants in itertools.product((3, 5), (2, 4))
]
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

    def __init__(self, rng, design):
        self.rng, self.rows = rng, []
        variants, target_loss = design.variants, design.target_loss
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


def tally(name, answer, designs, trials):
    """For each design, how often each answer is given. Every case has random numbers of its own."""
    rngs = [np.random.default_rng([zlib.crc32(name.encode()), i]) for i in range(len(designs))]
    return [
        Counter(answer(Draw(rng, design))["answer"] for _ in range(trials))
        for rng, design in zip(rngs, designs, strict=True)
    ]


def tallies(cases, designs):
    return [tally(name, answer, designs, TRIALS) for name, answer in cases.items()]


def assert_rare(wrong, by_case):
    counts = np.array([[answers[wrong] for answers in by_design] for by_design in by_case])
    worst = " | ".join(f"{rate:.1%}" for rate in counts.max(axis=0) / TRIALS)
    print(f"\nwrong {wrong}: {worst}; in all, {counts.sum()} of {counts.size * TRIALS}")
    # That is 320 trials or more, so a true rate of 8% fails 97 times in 100.
    assert counts.mean() / TRIALS <= CLAIMED
    # No one design or case may hide among the others: neither is a 1 in 100 fluke at that rate.
    for totals, cells in ((counts.sum(0), counts.shape[0]), (counts.sum(1), counts.shape[1])):
        assert totals.max() <= stats.binom.ppf(0.99, cells * TRIALS, CLAIMED)
    assert counts.max() <= stats.binom.ppf(0.999, TRIALS, CLAIMED)


def assert_power(right, name, answer, designs, claimed):
    """Fails if a design, or all together, would be a 1 in 200 fluke at the power in the docs."""
    counts = np.array([answers[right] for answers in tally(name, answer, designs, POWER_TRIALS)])
    print(f"\n{right} for {name}: {' | '.join(f'{n / POWER_TRIALS:.0%}' for n in counts)}")
    claimed = np.minimum(claimed, 0.97)  # a measured 100% is no certainty
    assert (counts >= stats.binom.ppf(0.005, POWER_TRIALS, claimed)).all()
    assert counts.sum() >= stats.binom.ppf(0.005, POWER_TRIALS * len(designs), claimed.mean())


def level(draw, after):
    return questions.level(draw.data(after), MARGIN)


def beyond_sft(draw, before, gain):
    return questions.beyond_sft(draw.data(before + gain, before), MARGIN)


def loss_is_enough(draw, effect, noise=1):
    after = 0.1 + true_level(draw.loss) + effect + noise * draw.luck()
    return questions.loss_is_enough(draw.data(after), MARGIN)


def test_level():
    def case(truth, luck=USUAL):
        return lambda d: level(d, truth(d) + d.luck(luck))

    flat = case(lambda d: 0.3)
    nulls = {name: case(lambda d: 0.3, luck) for name, luck in MISLEADING.items()}
    assert_rare("yes", tallies(nulls | {"usual luck": flat}, GRIDS))
    assert_rare("no", tallies({"at the margin": case(lambda d: 0.3 + MARGIN * d.progress)}, GRIDS))
    planted = case(lambda d: true_level(d.loss))
    assert_power("yes", "a planted law", planted, GRIDS, [0.96, 1, 0.95, 1, 1])
    assert_power("no", "no effect", flat, GRIDS, [0.15, 0.01, 0.26, 0.56, 0.88])


def test_beyond_sft():
    def fixed_gain(luck):
        return lambda d: beyond_sft(d, 0.1 + true_level(d.loss) + d.luck(), 0.1 + d.luck(luck))

    def gain_by_loss(effect):
        return lambda d: beyond_sft(d, 0.1 + 3 * d.luck(), 0.05 + effect * d.progress + d.luck())

    def doubling(draw):
        before = 0.05 + true_level(draw.loss) + draw.luck(Luck(trunk=0.02, run=0.02))
        return beyond_sft(draw, before, before + draw.luck(Luck(trunk=0.02, run=0.02)))

    def doubling_and_the_margin(draw):
        before = 0.05 + true_level(draw.loss) + draw.luck()
        unexplained = draw.loss - np.polyval(np.polyfit(before, draw.loss, 1), before)
        gain = before - MARGIN * unexplained / np.ptp(unexplained) + draw.luck()
        return beyond_sft(draw, before, gain)

    def idle(draw):
        gain = draw.rng.normal(0, 0.003, len(draw.rows))
        return beyond_sft(draw, true_level(draw.loss) + draw.luck(), gain)

    nulls = {f"a fixed gain, {name}": fixed_gain(MISLEADING[name]) for name in TILTS}
    assert_rare("yes", tallies(nulls | {"no gain": idle, "doubling": doubling}, GRIDS))
    edges = {"the gain": gain_by_loss(MARGIN), "what loss adds": doubling_and_the_margin}
    assert_rare("no", tallies(edges, GRIDS))
    assert_power("yes", "10 points more gain", gain_by_loss(0.1), GRIDS, [0.46, 0.78, 0.72, 1, 1])
    assert_power("no", "idle RL", idle, GRIDS, [0.88, 1, 0.94, 1, 1])


def test_loss_is_enough_on_a_grid():
    def case(variant=0.0, size=0.0):
        return lambda d: loss_is_enough(d, variant * d.variant + size * d.size)

    designs = [replace(design, variants=2) for design in GRIDS]
    edges = {"variant": case(MARGIN), "size": case(size=MARGIN), "both": case(MARGIN, MARGIN)}
    at_the_margin = tallies(edges, designs)
    assert_rare("yes", at_the_margin)
    assert_rare("no", at_the_margin)
    assert_power("yes", "no difference", case(), designs, [0.5, 0, 0.59, 0.86, 0.99])
    assert_power("no", "a better variant", case(0.1), designs, [1, 1, 1, 1, 1])


def test_loss_is_enough_at_one_matched_loss():
    def last(draw):
        return draw.variant == draw.variant.max()

    def one_gains(gain):
        return lambda d: loss_is_enough(d, gain * last(d))

    edges = {
        "one variant": one_gains(MARGIN),
        "half of the variants": lambda d: loss_is_enough(d, MARGIN * (d.variant % 2)),
        "a noisy variant": lambda d: loss_is_enough(d, MARGIN * last(d), 0.5 + last(d)),
    }
    at_the_margin = tallies(edges, MATCHED)
    assert_rare("yes", at_the_margin)
    assert_rare("no", at_the_margin)
    assert_power("yes", "no difference", one_gains(0), MATCHED, [0.39, 0.64, 0.95, 0.99])
    assert_power("no", "a better variant", one_gains(0.1), MATCHED, [1, 1, 1, 1])
