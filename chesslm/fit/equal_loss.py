"""At equal loss, how much do variants and sizes differ in accuracy after RL?"""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from chesslm.fit.clusters import MIN_CLUSTERS, Mask
from chesslm.fit.fit_data import LOSS_TOLERANCE, FitData
from chesslm.fit.inputs import column, variants_among
from chesslm.fit.regression import Effect, Regression

_MAX_DEGREE = 3


@dataclass(frozen=True)
class Comparison:
    name: str
    against: str
    effect: Effect | None  # None if the two never reach the same loss


def variants_of(data: FitData) -> list[str]:
    return variants_among(data.runs)


def compare_variants(data: FitData) -> list[Comparison]:
    """Every pair of variants, beginning with each one against the baseline."""
    names, clusters = variants_of(data), data.clusters
    columns = [*_indicators(data), *_curve_of_loss(data)]
    if clusters.has_few_orders:
        luck = clusters.order_luck(np.log10(data.tokens))
    else:
        luck = clusters.order_luck()
        columns += [np.log10(data.params)] if _sizes_share_a_loss(data) else []
    # Where variants read the same orders of data, each is compared within them, as in pairs.
    paired, unpaired = (Regression(x, data.judged.accuracy) for x in ([*columns, *luck], columns))

    def effect(name: str, against: str) -> Effect | None:
        if any(_gaps([data.loss[data.variants == each] for each in (name, against)])):
            return None
        weights = [float(each == name) - float(each == against) for each in names]
        if _is_one_run_a_seed(data):
            return paired.pooled_effect(weights)
        if found := paired.effect(weights, clusters.groupings):
            return found
        # Each variant has orders of its own, so only those can be counted.
        orders = [clusters.orders] if len(set(clusters.orders)) >= MIN_CLUSTERS else []
        return unpaired.effect(weights, orders)

    return [
        Comparison(name, against, effect(name, against))
        for against, name in itertools.combinations(names, 2)
    ]


def has_sizes(data: FitData) -> bool:
    """A variant with another shape has another parameter count, which is no second size."""
    return any(np.ptp(data.params[data.variants == name]) for name in variants_of(data))


def compare_sizes(data: FitData) -> Comparison:
    """The largest against the smallest, if overlapping losses link them through the other sizes."""
    has_gap = any(any(_gaps(_losses_by_size(data, own))) for own in _indicators(data))
    effect = None if has_gap else size_effect(data, decades=np.ptp(np.log10(data.params)))
    return Comparison("the largest size", "the smallest", effect)


def size_effect(data: FitData, decades: float) -> Effect | None:
    """What 10^`decades` times the parameters adds. None if no two sizes reach the same loss."""
    if not _sizes_share_a_loss(data):
        return None
    columns = [np.log10(data.params), *_indicators(data), *_curve_of_loss(data)]
    for luck in (data.clusters.order_luck(), []):  # each size may have orders of its own
        regression = Regression([*columns, *luck], data.judged.accuracy)
        if found := regression.effect([decades], data.clusters.groupings):
            return found
    return None


def _indicators(data: FitData) -> list[np.ndarray]:
    return [data.variants == name for name in variants_of(data)]


def _curve_of_loss(data: FitData) -> list[np.ndarray]:
    """A polynomial, as flexible as the design allows, since a misfit would pose as an effect."""
    if data.is_loss_matched:
        return []
    targets = set(column(data.runs, "target_loss"))
    points = len(set(data.designs)) - has_sizes(data) if None in targets else len(targets)
    scaled = (data.loss - data.loss.mean()) / np.ptp(data.loss)
    return [scaled**power for power in range(1, np.clip(points - 1, 1, _MAX_DEGREE) + 1)]


def _losses_by_size(data: FitData, own: Mask) -> list[np.ndarray]:
    return [data.loss[own & (data.params == size)] for size in np.unique(data.params[own])]


def _sizes_share_a_loss(data: FitData) -> bool:
    return any(not all(_gaps(_losses_by_size(data, own))) for own in _indicators(data))


def _gaps(groups: list[np.ndarray]) -> np.ndarray:
    """For each group of losses after the lowest, whether it begins above all those before it."""
    lows, highs = np.array(sorted((group.min(), group.max()) for group in groups)).T
    return lows[1:] > np.maximum.accumulate(highs)[:-1] + LOSS_TOLERANCE


def _is_one_run_a_seed(data: FitData) -> bool:
    """Whether this is a textbook experiment: equal numbers of independent runs of each variant."""
    runs, repeats = len(data.runs), set(Counter(data.variants).values())
    cells = set(zip(data.variants, data.clusters.orders, strict=True))
    is_balanced = len(repeats) == 1 and min(repeats) >= MIN_CLUSTERS
    is_independent = len(cells) == len(set(data.models)) == runs
    return data.is_loss_matched and is_balanced and is_independent and not has_sizes(data)
