"""How much a score changes over the runs' range of loss."""

from collections.abc import Sequence

import numpy as np

from chesslm.fit.estimates import Estimate, ends, estimate
from chesslm.fit.fit_data import FitData
from chesslm.fit.regression import Regression, residuals


def effect_of_loss(
    data: FitData, y: np.ndarray, known: Sequence[np.ndarray] = (), for_any_order: bool = True
) -> Estimate | None:
    """y at the lowest loss less y at the highest, along the least-squares line.

    With `known` variables, it is over the part of that range that they leave unexplained: the most
    that learning a run's loss as well would move a prediction.
    """
    if not data.has_range_of_loss:
        return None
    span, clusters = np.ptp(residuals(data.loss, known)), data.clusters

    def allowing_for(columns: Sequence[np.ndarray]) -> Estimate | None:
        effect = Regression([data.loss, *columns], y).effect([-span], clusters.groupings)
        return effect.interval() if effect else None

    found = allowing_for(known) if span > 1e-9 else None
    if found is None or not (for_any_order and clusters.has_few_orders):
        return found
    # The line may owe its slope to the luck of one order of data. So the interval must also hold
    # the slope among runs that read the same data.
    within = allowing_for([*known, *clusters.order_luck(np.log10(data.tokens))])
    first, second = ends(found), ends(within)
    if not (first and second):
        return estimate(found["value"])
    return Estimate(value=found["value"], low=min(*first, *second), high=max(*first, *second))
