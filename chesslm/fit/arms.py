"""Arms, compared with the chosen one in pairs of runs."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from chesslm.fit.clusters import Clusters, linked, models_of, without_copies
from chesslm.fit.inputs import ScoredRun, variants_among
from chesslm.fit.result import PairedDifference

_COMPUTE_TOLERANCE = 0.1  # a run ends on a whole step
_TOKENS_TOLERANCE = 0.02  # as does its pretraining


class Pair(NamedTuple):
    run: ScoredRun
    partners: list[ScoredRun]  # in the baseline arm; several only if it repeats a run

    def mean_of_partners(self, field: str) -> float:
        return float(np.mean([getattr(run.last, field) for run in self.partners]))


def paired_difference(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]) -> PairedDifference:
    """Final accuracy minus the baseline arm's."""
    pairs, paired_by = _pairs(runs, baseline)
    if not pairs:
        return PairedDifference(pairs=0, paired_by=None, trunks=0, difference=None)
    gaps = np.array([pair.run.last.accuracy - pair.mean_of_partners("accuracy") for pair in pairs])
    clusters = _clusters_of(pairs)
    return PairedDifference(
        pairs=len(pairs),
        paired_by=paired_by,
        trunks=len(set(clusters.trunks)),
        difference=clusters.estimate(lambda kept: gaps[kept].mean()),
    )


def caveats(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]) -> Iterator[str]:
    name, against = runs[0].arm, baseline[0].arm
    pairs, _ = _pairs(runs, baseline)
    if not pairs:
        yield f"{name} is not compared with {against}: no two runs share a size, budget and seed."
        return
    # An arm may be ahead only because it sampled more, as with dynamic sampling.
    has_rollouts = all(run.last.rollouts for run in (*runs, *baseline))
    field, unit = ("rollouts", "rollouts") if has_rollouts else ("rl_flops", "RL FLOPs")
    ratio = np.mean(
        [getattr(pair.run.last, field) / pair.mean_of_partners(field) for pair in pairs]
    )
    if abs(ratio - 1) > _COMPUTE_TOLERANCE:
        yield (
            f"{name} used {ratio:.2g} times as many {unit} as {against}, so their difference is "
            "not at equal compute. rl.max_rollouts= ends both at one number."
        )
    is_of_two_inputs = name.rpartition("/")[0] != against.rpartition("/")[0]
    if is_of_two_inputs and not all(run.last.test_set for run in (*runs, *baseline)):
        yield f"No `test_set` shows that {name} and {against} were scored on the same puzzles."


def _pairs(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun]
) -> tuple[list[Pair], Literal["model", "design"]]:
    """By pretrained model. An arm that changes pretraining too shares none, and goes by design."""
    runs, baseline = without_copies(runs), without_copies(baseline)
    everyone = [*runs, *baseline]
    model = dict(zip((run.name for run in everyone), models_of(everyone), strict=True))
    by_model, by_design = [], []
    for run in runs:
        same_seed = [other for other in baseline if other.last.seed == run.last.seed]
        if partners := [other for other in same_seed if model[other.name] == model[run.name]]:
            by_model.append(Pair(run, partners))
        elif partners := _of_the_same_design(run, same_seed, _counterpart(run, runs, baseline)):
            by_design.append(Pair(run, partners))
    return (by_model, "model") if by_model else (by_design, "design")


def _counterpart(
    run: ScoredRun, arm: Sequence[ScoredRun], baseline: Sequence[ScoredRun]
) -> str | None:
    """The baseline's variant to set a run against. A study names a variant `ARM+POINT_OF_SWEEP`."""
    own_names = run.arm.rpartition("/")[2].split("+")
    point = "+".join(part for part in run.variant.split("+") if part not in own_names)
    if any(other.variant == point for other in baseline):
        return point
    is_usual = baseline and run.variant == variants_among(arm)[0]
    return variants_among(baseline)[0] if is_usual else None


def _of_the_same_design(
    run: ScoredRun, others: Sequence[ScoredRun], variant: str | None
) -> list[ScoredRun]:
    tolerance = 0 if run.last.target_loss else _TOKENS_TOLERANCE
    alike = [
        other
        for other in others
        if (other.variant, other.last.val_set) == (variant, run.last.val_set)
        and math.isclose(other.budget, run.budget, rel_tol=tolerance)
    ]
    same_params = [other for other in alike if other.last.params == run.last.params]
    # Another shape has another count of parameters, but its size keeps its name.
    same_name = [other for other in alike if run.last.model and other.last.model == run.last.model]
    is_one_size = len({other.last.params for other in same_name}) == 1
    return same_params or (same_name if is_one_size else [])


def _clusters_of(pairs: Sequence[Pair]) -> Clusters:
    """Two pairs share their luck if the runs on either side do."""
    links = [(i, pair.run, other) for i, pair in enumerate(pairs) for other in pair.partners]
    places, runs, partners = zip(*links, strict=True)
    own, theirs = Clusters.of(runs), Clusters.of(partners)
    trunks = linked(places, own.trunks, theirs.trunks)
    orders = linked(trunks, own.orders, theirs.orders)
    _, first_links = np.unique(places, return_index=True)
    return Clusters(trunks[first_links], orders[first_links])
