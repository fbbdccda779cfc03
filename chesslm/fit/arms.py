"""Post-training arms, compared on the pretrained models that they share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chesslm.fit.clusters import Clusters
from chesslm.fit.inputs import ScoredRun
from chesslm.fit.result import PairedDifference

_ROLLOUTS_TOLERANCE = 0.1  # a run ends on a whole step


def paired_difference(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]) -> PairedDifference:
    """Final accuracy minus the baseline arm's, from the same pretrained model and seed."""
    pairs = _with_partners(runs, baseline)
    paired = [run for run, _ in pairs]
    gaps = np.array([run.last.accuracy - _mean(partners, "accuracy") for run, partners in pairs])
    clusters = Clusters.of(paired)
    return PairedDifference(
        pairs=len(paired),
        trunks=len(set(clusters.trunks)),
        difference=clusters.estimate(lambda kept: gaps[kept].mean()) if paired else None,
    )


def about_rollouts(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]) -> Iterator[str]:
    """An arm may be ahead only because it sampled more, as with dynamic sampling."""
    ratios = [
        run.last.rollouts / spent
        for run, partners in _with_partners(runs, baseline)
        if run.last.rollouts and (spent := _mean(partners, "rollouts"))
    ]
    if ratios and abs((ratio := float(np.mean(ratios))) - 1) > _ROLLOUTS_TOLERANCE:
        yield (
            f"{runs[0].arm} sampled {ratio:.2g} times as many rollouts as {baseline[0].arm}, so "
            "their difference is not at equal compute. rl.max_rollouts= ends both at one number."
        )


def _with_partners(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]
) -> list[tuple[ScoredRun, list[ScoredRun]]]:
    partners = defaultdict(list)
    for run in baseline:
        partners[_pairing(run)].append(run)
    return [(run, partners[_pairing(run)]) for run in runs if _pairing(run) in partners]


def _mean(runs: Sequence[ScoredRun], field: str) -> float:
    return float(np.mean([getattr(run.last, field) or 0 for run in runs]))


def _pairing(run: ScoredRun) -> tuple[Any, ...]:
    return *run.pretrained, run.last.seed, run.last.split
