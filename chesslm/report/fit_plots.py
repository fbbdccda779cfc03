"""The figures that come from the fit."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from chesslm.fit import plan
from chesslm.fit.equal_loss import variants_of
from chesslm.fit.estimates import clipped
from chesslm.fit.fit_data import FitData
from chesslm.fit.inputs import ScoredRun, column
from chesslm.fit.law import LawFit
from chesslm.fit.result import FitResult, Relation
from chesslm.model.sizes import TRAINING_FLOPS
from chesslm.report.figure import INK, MUTED, Axis, Figure, Series, reference_line, short
from chesslm.report.plots import ACCURACY, LOSS, Palette, floor, nth_look, variant_look

_BUDGETS = 13


class FitPlots:
    def __init__(
        self, fit: FitResult, data: FitData, runs: Sequence[ScoredRun], palette: Palette
    ) -> None:
        self.fit, self.data, self.all_runs, self.palette = fit, data, runs, palette

    def headline(self) -> Iterator[Figure]:
        runs, final, gain = self.data.runs, self.fit["final"], self.fit["gain"]
        bars = {end: column(runs, f"accuracy_{end}") for end in ("low", "high")}
        has_bars = all(None not in ends for ends in bars.values())
        series = self._fitted(final, **(bars if has_bars else {}))
        probes = [probe for probe in self.fit["probes"] if probe["predicted"]]
        if probes:
            x, y = [p["val_loss"] for p in probes], [p["accuracy"] for p in probes]
            names = [p["run"] for p in probes]
            series.append(Series(x, y, legend="probe, not fitted", runs=names, marker="diamond"))
        series += floor(self.data)
        caption = "A point for each run, at its last checkpoint. " + _describe(final)
        caption += " Vertical lines are 95% intervals over puzzles." if has_bars else ""
        yield Figure("accuracy", "Loss against accuracy after RL", caption, LOSS, ACCURACY, series)
        if gain:
            caption = f"Accuracy after RL minus accuracy before it. {_describe(gain)}"
            axis = Axis("RL gain (percentage points)", "points")
            yield Figure("gain", "Loss against RL gain", caption, LOSS, axis, self._fitted(gain))

    def at_equal_compute(self) -> Iterator[Figure]:
        relations = {"FLOPs": self.fit["equal_flops"], "rollouts": self.fit["equal_rollouts"]}
        for unit, relation in relations.items():
            if relation is None:
                continue
            hollow, reference = np.array(relation["is_extrapolated"]), relation["reference"]
            yield Figure(
                f"equal-{unit.lower()}",
                f"At equal RL {unit}",
                f"Verdict: {relation['verdict'].replace('_', ' ')}. {_describe(relation)}"
                + (" A hollow point lies beyond the RL that its run had." if hollow.any() else ""),
                LOSS,
                Axis(f"Accuracy at {short(reference)} RL {unit}", "percent"),
                self._fitted(relation, hollow=hollow) + floor(self.data),
                hollow_means="extrapolated",
            )

    def law(self) -> Iterator[Figure]:
        data, lines = self.data, self.data.by_flops
        law = LawFit(data, lines).law
        names = variants_of(data) if len(set(data.variants)) > 1 else []
        looks = (variant_look(data, name) for name in names)
        shapes = [Series([], [], "points", MUTED, x["legend"], marker=x["marker"]) for x in looks]
        predicted = np.array([row["held_out_accuracy"] for row in self.fit["runs"]], dtype=float)
        if not np.isnan(predicted).any():
            ends = [min(*predicted, *data.final), max(*predicted, *data.final)]
            yield Figure(
                "held-out",
                "Predicted against observed",
                "From each run's loss, by a scaling law fitted without it or its other seeds.",
                Axis("Predicted accuracy after RL", "percent"),
                Axis("Observed accuracy after RL", "percent"),
                [reference_line(ends, ends, "no error"), *self._points(predicted, data.final)],
            )
        if not np.isnan(lines.slope).all():
            yield Figure(
                "slope",
                "RL slope against tokens",
                "What each run gains from ten times the RL compute. The lines are the fit.",
                Axis("Pretraining tokens", "log"),
                Axis("Percentage points per 10× RL", "points"),
                self._along_tokens(law.slope_at)
                + self._points(data.tokens, lines.slope, by_size=True),
                keys=shapes,
            )
        yield Figure(
            "loss-law",
            "Loss against tokens",
            "Validation loss of each pretrained model."
            + (" The lines are the scaling law for loss." if law.loss else ""),
            Axis("Pretraining tokens", "log"),
            LOSS,
            self._along_tokens(law.loss) + self._points(data.tokens, data.loss, by_size=True),
            keys=shapes,
        )
        tops: list[Any] = [row["ceiling"] or {} for row in self.fit["runs"]]
        if any(tops):
            y, low, high = (
                np.array([t.get(k, np.nan) for t in tops]) for k in ("value", "low", "high")
            )
            caption = (
                f"The {sum(map(bool, tops))} of {len(tops)} runs whose accuracy has stopped rising."
            )
            series = self._points(data.loss, y, low=low, high=high)
            axis = Axis("Ceiling", "percent")
            yield Figure("ceiling", "Loss against RL's ceiling", caption, LOSS, axis, series)

    def test_sets(self) -> Iterator[Figure]:
        sets = self.fit["test_sets"]
        for name, relation in sets.items() if len(sets) > 1 else ():
            is_primary = relation["values"] == self.fit["final"]["values"]
            title = f"Puzzles: {name}{' (primary)' if is_primary else ''}"
            caption, series = _describe(relation), self._fitted(relation)
            yield Figure(f"set-{name}", title, caption, LOSS, ACCURACY, series)

    def arms(self) -> Iterator[Figure]:
        last = self.data.runs[0].last
        alike = [
            run
            for run in self.all_runs
            if (run.last.val_set, run.last.split) == (last.val_set, last.split)
            and not run.last.probe
        ]
        series = []
        for i, arm in enumerate(dict.fromkeys([self.fit["arm"], *(run.arm for run in alike)])):
            own = [run for run in alike if run.arm == arm]
            x, y, names = column(own, "val_loss"), column(own, "accuracy"), [r.name for r in own]
            series.append(Series(x, y, runs=names, **nth_look(i, arm)))
        if len(series) > 1:
            caption = "The arms that share a validation set and a split. They are never pooled."
            x, y = column(alike, "val_loss"), column(alike, "accuracy")
            series += self.palette.crosses(x, y, [run.name for run in alike]) + floor(self.data)
            yield Figure("arms", "Arms side by side", caption, LOSS, ACCURACY, series)

    def frontier(self) -> Iterator[Figure]:
        data, fitted = self.data, LawFit(self.data, self.data.judged)
        if not plan.can_plan(fitted.law):
            return
        rl = column(data.runs, "rl_flops")
        spent = rl + column(data.runs, "sft_flops") + TRAINING_FLOPS * data.params * data.tokens
        budgets = np.geomspace(spent.min(), 3 * spent.max(), _BUDGETS)
        best = functools.cache(lambda law: plan.frontier(data, law, budgets))
        x = Axis("Total FLOPs: pretraining, SFT and RL", "log")
        caption = "Points are the runs as made. Away from them, the line is extrapolated."
        if self.fit["verdict"] != "predicts":
            caption += " The scaling law behind it has not passed its test: take it as a sketch."
        panels = (
            ("frontier", "Budget frontier", ACCURACY, data.final),
            ("rl-share", "Best share for RL", Axis("RL's share of FLOPs", "percent"), rl / spent),
        )
        for i, (name, title, y, observed) in enumerate(panels):
            band = clipped(fitted.band(lambda law, i=i: best(law)[i]))  # type: ignore[misc]
            ends: dict[str, Any] = {"low": band["low"], "high": band["high"]}
            legend = "best split, 95% band" if band["low"] else "best split"
            line = Series(budgets, band["value"], "line", INK, legend, **ends)
            yield Figure(name, title, caption, x, y, [*self._points(spent, observed), line])

    def _fitted(self, relation: Relation, **more: Any) -> list[Series]:
        points = self._points(self.data.loss, np.array(relation["values"]), **more)
        curve = relation["curve"]
        if not curve or not self.data.has_range_of_loss:  # at one loss, a curve would trace noise
            return points
        band: dict[str, Any] = {"low": curve["low"], "high": curve["high"]}
        if curve["low"] and relation is not self.fit["gain"]:
            band = {end: np.clip(values, 0, 1) for end, values in band.items()}
        legend = "fit, 95% band" if curve["low"] else "fit"
        return [*points, Series(curve["loss"], curve["value"], "line", INK, legend, **band)]

    def _points(
        self,
        x: np.ndarray,
        y: np.ndarray,
        hollow: np.ndarray | None = None,
        by_size: bool = False,
        **bars: Any,
    ) -> list[Series]:
        """Coloured by variant if there are several, or else by size. A cross marks trouble."""
        data, variants = self.data, variants_of(self.data)
        names = np.array([run.name for run in data.runs])
        hollow = np.zeros(len(x), bool) if hollow is None else hollow
        series, is_known = [], ~np.isnan(y)
        for variant, size, is_hollow in product(variants, np.unique(data.params), (False, True)):
            shown = (data.variants == variant) & (data.params == size) & (hollow == is_hollow)
            shown &= is_known
            look = variant_look(data, variant) | {"is_hollow": is_hollow}
            look["is_faint"] = self.palette.is_crowded
            if by_size or len(variants) == 1:
                look |= self.palette.of_size(size, is_hollow)
            look |= {end: values[shown] for end, values in bars.items()}
            if shown.any():
                series.append(Series(x[shown], y[shown], runs=names[shown].tolist(), **look))
        return series + self.palette.crosses(x[is_known], y[is_known], names[is_known].tolist())

    def _along_tokens(self, law: Callable[..., np.ndarray] | None) -> list[Series]:
        if law is None:
            return []
        lines = []
        for size in np.unique(self.data.params):
            own = self.data.tokens[self.data.params == size]
            tokens = np.geomspace(own.min(), own.max(), 20)
            lines.append(Series(tokens, law(size, tokens), "line", **self.palette.of_size(size)))
        return lines


def _describe(relation: Relation) -> str:
    rho = "undefined" if relation["spearman"] is None else f"{relation['spearman']:.2f}"
    has_no_band = relation["curve"] and not relation["curve"]["low"]
    return f"The rank correlation is {rho.replace('-', '−')}." + (
        " There are too few pretraining runs for a band." if has_no_band else ""
    )
