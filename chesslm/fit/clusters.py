"""Uncertainty when runs are not independent.

A trunk is the constant-rate run of a warmup-stable-decay (WSD) schedule. The runs that branch from
it share its luck, and trunks that read the data in the same order share that order's luck. So every
interval refits without each trunk in turn (the cluster jackknife), then without each order, and
takes the wider result. Student's t has one degree of freedom fewer than there are clusters.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.cluster.hierarchy import DisjointSet

from chesslm.fit import estimates
from chesslm.fit.estimates import Band, Estimate
from chesslm.fit.inputs import ScoredRun

MIN_CLUSTERS = 3
_MOST_REFITS = 30  # more clusters are merged into this many, which are still independent
_ROUNDED_LOSS_DECIMALS = 4  # two models can tie to this many by chance
Mask = np.ndarray  # which runs to use, as a boolean for each
Statistic = Callable[[Mask], Any]


@dataclass(frozen=True)
class Clusters:
    """The labels that say which runs share their luck."""

    trunks: np.ndarray
    orders: np.ndarray  # of data; a trunk lies within one

    @classmethod
    def of(cls, runs: Sequence[ScoredRun]) -> Self:
        trunks = linked(_named_trunks(runs), models_of(runs))
        return cls(trunks, np.array(_orders_of(runs, trunks)))

    @property
    def shares_orders(self) -> bool:
        return len(set(self.orders)) < len(set(self.trunks))

    @property
    def has_few_orders(self) -> bool:
        """Whether trunks share orders of data, and those are too few to measure their luck."""
        return self.shares_orders and len(set(self.orders)) < MIN_CLUSTERS

    @property
    def groupings(self) -> list[np.ndarray]:
        """Each way to cluster the runs that has enough clusters for an interval."""
        ways = [self.trunks, self.orders] if self.shares_orders else [self.trunks]
        return [groups for groups in ways if len(set(groups)) >= MIN_CLUSTERS]

    def order_luck(self, along: np.ndarray | None = None) -> list[np.ndarray]:
        """Columns that take up each shared order's luck: a shift, and a trend `along` its data."""
        members = [self.orders == order for order in np.unique(self.orders)]
        shifts = [own.astype(float) for own in members if len(set(self.trunks[own])) > 1]
        return shifts if along is None else shifts + [own * along for own in shifts]

    def estimate(self, statistic: Statistic, scatter: float = 0.0) -> Estimate:
        """With `scatter`, the spread of single runs, the interval is for a new run."""
        return estimates.estimate(*self._jackknife(statistic, scatter))

    def band(self, statistic: Statistic, scatter: float = 0.0) -> Band:
        return estimates.band(*self._jackknife(statistic, scatter))

    def _jackknife(self, statistic: Statistic, scatter: float) -> tuple[Any, np.ndarray | None]:
        """The statistic and its interval's half-width, if every refit can give the statistic."""
        value, half_widths = statistic(np.ones(len(self.trunks), bool)), []
        for clusters in self.groupings:
            groups = np.unique(clusters, return_inverse=True)[1] % _MOST_REFITS
            refits = [statistic(kept) for kept in folds(groups)]
            if np.isfinite(refits).all():
                error = np.sqrt(jackknife_variance(value, refits) + scatter**2)
                half_widths.append(special.stdtrit(len(refits) - 1, 0.975) * error)
        return value, np.max(half_widths, axis=0) if half_widths else None


def linked(*labellings: Sequence[Hashable] | np.ndarray) -> np.ndarray:
    """A number for each item. Items share it if any label, other than None, joins them."""
    items = range(len(labellings[0]))
    groups = DisjointSet(items)
    for labels in labellings:
        first_with: dict[Hashable, int] = {}
        for item, label in enumerate(labels):
            if label is not None:
                groups.merge(first_with.setdefault(label, item), item)
    return np.array([groups[item] for item in items])


def models_of(runs: Sequence[ScoredRun]) -> np.ndarray:
    """A number for each run's pretrained model, whatever names the table gives it."""
    on_one_trunk = [
        (trunk, run.variant, run.pretrained, run.last.weights)
        for trunk, run in zip(_named_trunks(runs), runs, strict=True)
    ]
    same_digits = [None if _is_rounded(run.last.val_loss) else run.pretrained for run in runs]
    return linked([run.last.weights for run in runs], on_one_trunk, same_digits)


def _is_rounded(loss: float) -> bool:
    return abs(loss - round(loss, _ROUNDED_LOSS_DECIMALS)) < 3e-7  # float32 is off by less


def copies_among(runs: Sequence[ScoredRun]) -> dict[str, str]:
    """The name of each run that repeats an earlier one's every number, and the earlier one's."""
    first_with: dict[Hashable, str] = {}
    copies = {}
    for run in runs:
        scores = tuple((row.rl_flops, row.accuracy) for row in run.rows)
        numbers = run.arm, run.last.probe, run.last.weights, run.pretrained, scores
        if (original := first_with.setdefault(numbers, run.name)) != run.name:
            copies[run.name] = original
    return copies


def without_copies(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    copies = copies_among(runs)
    return [run for run in runs if run.name not in copies]


def _named_trunks(runs: Sequence[ScoredRun]) -> list[str]:
    """Without a named trunk, runs are of one pretrained model if size, tokens and loss agree."""
    # One loss for every variant is the target that they were trained to, and tells no model apart.
    losses, variants = {run.last.val_loss for run in runs}, {run.variant for run in runs}
    is_nominal = len(losses) == 1 and len(variants) > 1
    return [run.last.trunk or (run.name if is_nominal else repr(run.pretrained)) for run in runs]


def _orders_of(runs: Sequence[ScoredRun], trunks: np.ndarray) -> list[str]:
    """A seed stands for an order of data that is not named, unless it only reseeds SFT or RL."""
    seeds = {(trunk, run.last.seed) for trunk, run in zip(trunks, runs, strict=True)}
    seeds_pretraining = len(seeds) == len(set(trunks))
    order_of: dict[int, str] = {}
    for trunk, run in zip(trunks, runs, strict=True):
        seed = run.last.seed and seeds_pretraining and f"seed {run.last.seed}"
        order_of.setdefault(trunk, run.last.data_order or seed or f"trunk {trunk}")
    return [order_of[trunk] for trunk in trunks]


def folds(groups: np.ndarray) -> list[Mask]:
    """For each group, all the other runs."""
    return [groups != group for group in np.unique(groups)]


def jackknife_variance(value: Any, refits: Sequence[Any]) -> np.ndarray:
    # Centred on the full fit, not on the refits' mean: the safer form with few clusters.
    return (len(refits) - 1) * np.mean((np.array(refits) - value) ** 2, axis=0)
