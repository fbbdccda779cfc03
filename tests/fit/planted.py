"""Studies drawn from a known law."""

import csv
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from chesslm.fit.inputs import CheckpointRow, ScoredRun

REFERENCE = 1e14


def true_loss(params, tokens):
    return 0.5 + 30 / params**0.35 + 900 / tokens**0.5


def true_level(loss):
    return 0.03 + 2.0 * np.exp(-2.2 * loss)


def true_slope(params, tokens):
    return -0.12 + 0.02 * np.log10(tokens) + 0.005 * np.log10(params)


@dataclass
class World:
    """Noise has three parts: a trunk's (with a tilt along its budgets), a run's, a checkpoint's."""

    seeds: tuple = (3, 1, 1)  # trunks of each size
    budgets: tuple = (1e6, 2e6, 4e6, 8e6)
    level: object = true_level
    size_effect: float = 0.0
    trunk_noise: float = 0.008
    tilt_noise: float = 0.003
    run_noise: float = 0.004
    checkpoint_noise: float = 0.003
    loss_noise: float = 0.01
    flops: tuple = (REFERENCE / 8, REFERENCE / 4, REFERENCE / 2, REFERENCE)

    def rows(self, rng):
        rows = []
        for place, seeds in enumerate(self.seeds):
            for seed in range(seeds):
                rows += self.trunk(rng, 1e5 * 3**place, seed, self.budgets)
        return rows

    def trunk(self, rng, params, seed, budgets):
        luck, tilt, loss_luck = rng.normal(0, [self.trunk_noise, self.tilt_noise, self.loss_noise])
        rows = []
        for tokens in budgets:
            loss = true_loss(params, tokens) + loss_luck + rng.normal(0, self.loss_noise / 2)
            level = self.level(loss) + self.size_effect * np.log10(params / 1e5)
            level += luck + tilt * np.log2(tokens / 3e6) + rng.normal(0, self.run_noise)
            run = {
                "run": f"{params / 1e3:g}k-{tokens / 1e6:g}M-s{seed}",
                "params": params,
                "tokens": tokens,
                "val_loss": loss,
                "trunk": f"{params / 1e3:g}k-s{seed}",
                "data_order": f"{params / 1e3:g}k-s{seed}",
                "seed": seed,
            }
            for flops in (0, *self.flops):
                rise = true_slope(params, tokens) * np.log10(flops / REFERENCE) if flops else None
                accuracy = level / 3 if rise is None else level + rise
                accuracy = float(np.clip(accuracy + rng.normal(0, self.checkpoint_noise), 0, 1))
                rows.append(run | {"rl_flops": flops, "accuracy": accuracy})
        return rows

    def best_split(self, flops):
        """Parameters, tokens, RL FLOPs and accuracy at the true law's optimum."""

        def split(point):
            params, tokens = np.exp(point)
            rl_flops = max(flops - 6 * params * tokens, 1)
            rise = true_slope(params, tokens) * np.log10(rl_flops / REFERENCE)
            return params, tokens, rl_flops, self.level(true_loss(params, tokens)) + rise

        start = np.log([5e5, flops / 1e7])
        return split(optimize.minimize(lambda p: -split(p)[3], start, method="Nelder-Mead").x)

    def runs(self, rng):
        groups = itertools.groupby(
            (CheckpointRow(**row) for row in self.rows(rng)), lambda row: row.run
        )
        return [
            ScoredRun(name, "main", own[0], tuple(own[1:]))
            for name, own in ((name, list(rows)) for name, rows in groups)
        ]


def exact(**changes):
    noises = ("trunk_noise", "tilt_noise", "run_noise", "checkpoint_noise", "loss_noise")
    return World(**dict.fromkeys(noises, 0.0) | changes)


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: 0 for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path
