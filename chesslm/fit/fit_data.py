"""The runs of one arm as arrays, each run summed up by a line through its RL checkpoints."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from chesslm.fit.clusters import Clusters, Mask, folds, linked, models_of, without_copies
from chesslm.fit.curves import fit_curve
from chesslm.fit.inputs import ScoredRun, column

# With fewer pairs of size and budget than this, fitting a curvature would only fit noise.
_DESIGNS_FOR_CURVATURE = 8
LOSS_TOLERANCE = 0.02 + 1e-9  # nats: `pretrain target_loss=` ends within half of this of its target
_MIN_RANGE_OF_LOSS = 0.05  # nats; below this, a spread of losses may be only luck or rounding
# The columns, from before RL, that compete with loss; and the column with each one's k.
SCORES_BEFORE_RL = {
    "sft_pass_at_1": ("accuracy", None),
    "sft_pass_at_k": ("pass_at_k", "k"),
    "sft_coverage": ("coverage", "coverage_k"),
    "sft_solution_logprob": ("solution_logprob", None),
    "legal_rate": ("legal_rate", None),
    "probe_accuracy": ("probe_accuracy", None),
}
NEAR = 0.02  # in log10: runs of one size differ by a few percent in FLOPs


@dataclass(frozen=True)
class Lines:
    """Each run's straight line of accuracy against log10 of its RL FLOPs, or of its rollouts."""

    unit: str  # FLOPs or rollouts
    reference: float  # the amount of RL compute at which runs are compared
    reference_flops: np.ndarray  # what it costs each run: larger models pay more for a rollout
    accuracy: np.ndarray  # at the reference
    slope: np.ndarray  # for each tenfold; NaN for a run with one checkpoint
    is_extrapolated: np.ndarray
    offsets: list[np.ndarray]  # of each run's checkpoints from the reference, in log10


def fit_lines(runs: Sequence[ScoredRun], axis: str, reference: float | None = None) -> Lines:
    spent = [np.log10([getattr(row, axis) for row in run.curve]) for run in runs]
    first, last = np.array([x[0] for x in spent]), np.array([x[-1] for x in spent])
    at = np.log10(reference) if reference else _least_extrapolated(first, last)
    lines = [
        fit_curve(x, np.array([row.accuracy for row in run.curve]), may_curve=False)
        for run, x in zip(runs, spent, strict=True)
    ]
    flops_per_unit = column(runs, "rl_flops") / column(runs, axis)
    return Lines(
        "FLOPs" if axis == "rl_flops" else axis,
        reference or float(10**at),
        flops_per_unit * 10**at,
        np.array([line(at) for line in lines]),
        np.where(last > first, [line.gradient for line in lines], np.nan),
        (at < first - NEAR) | (at > last + NEAR),
        [x - at for x in spent],
    )


def _least_extrapolated(first: np.ndarray, last: np.ndarray) -> float:
    """The most that every run reached or, if their ranges do not meet, the nearest to all."""
    if first.max() <= last.min():
        return last.min()
    grid = np.linspace(last.min(), first.max(), 201)[:, None]
    return grid[np.argmin(((grid - grid.clip(first, last)) ** 2).sum(axis=1)), 0]


class FitData:
    """The runs that are fitted. Every array has an entry for each run."""

    def __init__(self, runs: Sequence[ScoredRun], reference_flops: float | None = None) -> None:
        self.runs, self._reference_flops = runs, reference_flops
        self.params, self.tokens = column(runs, "params"), column(runs, "tokens")
        self.loss, self.final = column(runs, "val_loss"), column(runs, "accuracy")
        self.sft = self.before_rl("accuracy")
        self.known_guesses: dict[Hashable, np.ndarray] = {}  # many tests ask for the same fits
        self.clusters, self.models = Clusters.of(runs), models_of(runs)
        # A pair of size and budget. Two targets that led to one model are one budget.
        self.designs = linked([(run.last.params, run.budget) for run in runs], self.models)
        self.variants = np.array([run.variant for run in runs])
        self.is_loss_matched = bool(np.ptp(self.loss) <= LOSS_TOLERANCE)
        self.has_range_of_loss = bool(np.ptp(self.loss) >= _MIN_RANGE_OF_LOSS)
        self.may_curve = len(set(self.designs)) >= _DESIGNS_FOR_CURVATURE
        self.by_flops = fit_lines(runs, "rl_flops", reference_flops)
        has_rollouts = all(row.rollouts for run in runs for row in run.curve)
        self.by_rollouts = fit_lines(runs, "rollouts") if has_rollouts else None
        # The verdict should rest on what was measured, and sizes may share no amount of FLOPs.
        self.judged = self.by_flops
        is_extrapolated = self.by_flops.is_extrapolated.any() and reference_flops is None
        if is_extrapolated and self.by_rollouts and not self.by_rollouts.is_extrapolated.any():
            self.judged = self.by_rollouts

    @functools.cached_property
    def without_trouble(self) -> "FitData | None":
        """The healthy runs, if some runs are healthy and some are not."""
        healthy = [run for run in self.runs if not run.trouble]
        return (
            FitData(healthy, self._reference_flops) if 0 < len(healthy) < len(self.runs) else None
        )

    def before_rl(self, key: str) -> np.ndarray:
        """A score of the model that RL started from; NaN where it is not given."""
        return np.array([getattr(run.sft, key, None) for run in self.runs], dtype=float)

    def scores_before_rl(self) -> dict[str, np.ndarray]:
        """Those that every run has, at one k, and that differ between runs."""
        usable = {}
        for name, (key, k) in SCORES_BEFORE_RL.items():
            values = self.before_rl(key)  # a gap makes their range NaN
            has_one_k = k is None or len({getattr(run.sft, k, None) for run in self.runs}) == 1
            if np.ptp(values) > 0 and has_one_k:
                usable[name] = values
        return usable

    @functools.cached_property
    def holdouts(self) -> dict[str, list[Mask]]:
        """For each way of holding runs out, the runs to fit to in each of its folds."""
        schemes = {
            "run": folds(self.designs),
            "trunk": folds(self.clusters.trunks),
            "size": folds(self.params),
            "largest_size": [self.params < self.params.max()],
        }
        return {
            name: masks
            for name, masks in schemes.items()
            if all(len(set(self.designs[kept])) >= 2 for kept in masks)
        }

    def outside(self, **values: float) -> list[str]:
        """A phrase for each of the values that lies beyond those of the fitted runs."""
        phrases = []
        for key, value in values.items():
            seen = [getattr(row, key) for run in self.runs for row in run.curve]
            if key == "val_loss":
                low, high = min(seen) - LOSS_TOLERANCE, max(seen) + LOSS_TOLERANCE
            else:
                low, high = min(seen) / 10**NEAR, max(seen) * 10**NEAR
            if not low <= value <= high:
                phrases.append(f"{key} {value:.3g} (the data: {min(seen):.3g} to {max(seen):.3g})")
        return phrases


def fitted_among(runs: Sequence[ScoredRun], arm: str) -> list[ScoredRun]:
    """The arm's runs without its probes and copies."""
    return without_copies([run for run in runs if run.arm == arm and not run.last.probe])


def data_of(runs: Sequence[ScoredRun], arm: str, reference_flops: float | None) -> FitData | None:
    """None if no run of the arm has been scored."""
    fitted = [run for run in fitted_among(runs, arm) if run.is_scored]
    return FitData(fitted, reference_flops) if fitted else None
