"""Unbiased pass@k, and intervals over problems."""

from collections.abc import Sequence

import numpy as np
from scipy import special


def pass_at_k(samples: int, correct: np.ndarray, k: int) -> np.ndarray:
    """For each problem, the chance that k of its samples hold a right one: 1 - C(n-c,k)/C(n,k)."""
    drawn = np.arange(k)
    misses = (samples - correct[:, None] - drawn).clip(min=0) / (samples - drawn)
    return 1 - misses.prod(axis=1)


def powers_up_to(samples: int) -> list[int]:
    """The values of k that are reported."""
    return sorted({2**power for power in range(samples.bit_length())} | {samples})


def variance_of_mean(values: np.ndarray, clusters: Sequence[str]) -> float:
    """Values of one cluster may be alike. It needs two clusters or more."""
    places = np.unique(clusters, return_inverse=True)[1]
    totals = np.bincount(places, weights=values - values.mean())
    return len(totals) / (len(totals) - 1) * float(totals @ totals) / len(values) ** 2


def interval(scores: np.ndarray, clusters: Sequence[str]) -> list[float]:
    """A 95% interval for the mean of scores in [0, 1]; problems of one cluster may be alike.

    It is Wilson's, at the number of coin flips that would give the observed variance. Unlike
    mean ± 2 errors it stays inside [0, 1], and keeps a width when nothing is solved.
    """
    mean, count = float(scores.mean()), len(set(clusters))
    if count < 2:
        return [0.0, 1.0]
    variance = variance_of_mean(scores, clusters)
    flips = mean * (1 - mean) / variance if variance > 1e-18 else count
    z2 = float(special.stdtrit(count - 1, 0.975)) ** 2
    centre = (flips * mean + z2 / 2) / (flips + z2)
    half = np.sqrt(z2 * (flips * mean * (1 - mean) + z2 / 4)) / (flips + z2)
    return [float(np.clip(centre - half, 0, mean)), float(np.clip(centre + half, mean, 1))]
