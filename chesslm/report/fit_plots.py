"""The figures that come from the fit."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chesslm.fit import assumptions, plan
from chesslm.fit.curves import LossLaw
from chesslm.fit.estimates import Estimate, clipped
from chesslm.fit.fit_data import FitData, Lines
from chesslm.fit.inputs import ScoredRun, column
from chesslm.fit.law import LawFit, law_errors
from chesslm.fit.questions import over_the_range
from chesslm.fit.result import FitResult
from chesslm.fit.trend import effect_on_accuracy, line_behind, spearman
from chesslm.model.sizes import TRAINING_FLOPS
from chesslm.report.figure import INK, Axis, Figure, Series, reference_line, short
from chesslm.report.plots import ACCURACY, LOSS, Palette, baseline_line
from chesslm.tasks import baselines

_BUDGETS, _LINE_POINTS = 13, 81
_GAIN = Axis("RL gain (percentage points)", "points")


class FitPlots:
    def __init__(
        self, fit: FitResult, data: FitData, runs: Sequence[ScoredRun], palette: Palette
    ) -> None:
        self.fit, self.data, self.all_runs, self.palette = fit, data, runs, palette
        # Where RL compute is not equal, the questions give no effect, and so no line is drawn.
        obstacle = assumptions.of_level(data, data.judged)
        self.is_compute_equal = not (obstacle and obstacle.voids_effects)

    def headline(self) -> Iterator[Figure]:
        """The very points and lines on which the first two questions were answered."""
        data, questions = self.data, self.fit["questions"]
        if self.is_compute_equal:
            yield self._at_equal(data.judged, questions["level"]["effect"])
        else:
            yield self._at_the_end()
        if self.fit["gain"]:
            after = data.judged.accuracy if self.is_compute_equal else data.final
            when = f"at equal RL {data.judged.unit}" if self.is_compute_equal else "after RL"
            effect = questions["beyond_sft"]["effect"]
            series, words = self._with_line(after - data.sft, effect, "the gain", lowest=-1)
            caption = f"Accuracy {when}, minus accuracy before RL. {words}"
            yield Figure("gain", "Loss against RL gain", caption, LOSS, _GAIN, series)

    def evidence(self) -> Iterator[Figure]:
        """The other ways to read accuracy off a run."""
        data = self.data
        if self.is_compute_equal:
            yield self._at_the_end()
        for lines in filter(None, (data.by_flops, data.by_rollouts)):
            if lines is not data.judged or not self.is_compute_equal:
                obstacle = assumptions.of_level(data, lines)
                is_void = obstacle and obstacle.voids_effects
                effect = None if is_void else effect_on_accuracy(data, lines.accuracy)
                yield self._at_equal(lines, effect)

    def _at_the_end(self) -> Figure:
        data = self.data
        bars = {end: column(data.runs, f"accuracy_{end}") for end in ("low", "high")}
        has_bars = all(None not in ends for ends in bars.values())
        series = self._points(data.loss, data.final, **(bars if has_bars else {}))
        probes = [probe for probe in self.fit["probes"] if probe["predicted"]]
        if probes:
            x, y = [p["val_loss"] for p in probes], [p["accuracy"] for p in probes]
            names = [p["run"] for p in probes]
            series.append(Series(x, y, legend="probe, not fitted", runs=names, marker="diamond"))
        caption = f"Each run as it was scored at its last checkpoint. {self._ranks(data.final)}"
        caption += " Vertical lines are 95% intervals over puzzles." if has_bars else ""
        title = "Loss against accuracy after RL"
        return self._with_baseline(Figure("accuracy", title, caption, LOSS, ACCURACY, series))

    def _at_equal(self, lines: Lines, effect: Estimate | None) -> Figure:
        hollow = lines.is_extrapolated
        series, words = self._with_line(lines.accuracy, effect, "accuracy", hollow=hollow)
        figure = Figure(
            f"equal-{lines.unit.lower()}",
            f"Loss against accuracy at equal RL {lines.unit}",
            words + " A hollow point lies beyond the RL that its run had." * bool(hollow.any()),
            LOSS,
            Axis(f"Accuracy at {short(lines.reference)} RL {lines.unit}", "percent"),
            series,
            hollow_means="extrapolated",
        )
        return self._with_baseline(figure)

    def _with_baseline(self, figure: Figure) -> Figure:
        """As a line, unless it is so far from the points that it would flatten them."""
        scores = dict(self.data.runs[0].last)
        if not (baseline := baselines.strongest(scores)):
            return figure
        y = np.concatenate([series.y for series in figure.series if series.runs])
        if y.min() - np.ptp(y) <= baseline.score <= y.max() + np.ptp(y):
            line = baseline_line(scores, self.data.loss)
            return dataclasses.replace(figure, series=figure.series + line)
        side = "Above" if baseline.score > y.max() else "Below"
        words = f"{side} this plot, {baseline.name} scores {baseline.score:.1%}."
        return dataclasses.replace(figure, caption=f"{figure.caption} {words}")

    def law(self) -> Iterator[Figure]:
        data, lines = self.data, self.data.by_flops
        law = LawFit(data, lines).law
        if data.may_curve and data.has_range_of_loss:
            losses = np.linspace(data.loss.min(), data.loss.max(), _LINE_POINTS)
            curve = Series(losses, law.at_reference(losses).clip(0, 1), "line", INK, "scaling law")
            yield Figure(
                "level",
                "The scaling law's curve",
                "The law at equal RL FLOPs. The questions use a straight line.",
                LOSS,
                Axis(f"Accuracy at {short(lines.reference)} RL FLOPs", "percent"),
                [*self._points(data.loss, lines.accuracy, hollow=lines.is_extrapolated), curve],
                hollow_means="extrapolated",
            )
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
                _along_tokens(data.runs, law.slope_at, self.palette)
                + self._points(data.tokens, lines.slope),
            )
        yield loss_law(data.runs, law.loss, self.palette)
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
            accuracy = np.array(relation["values"])
            caption, series = self._ranks(accuracy), self._points(self.data.loss, accuracy)
            yield Figure(f"set-{name}", title, caption, LOSS, ACCURACY, series)

    def arms(self) -> Iterator[Figure]:
        last = self.data.runs[0].last
        alike = [
            run
            for run in self.all_runs
            if (run.last.val_set, run.last.split) == (last.val_set, last.split)
            and not run.last.probe
        ]
        arms = dict.fromkeys([self.fit["arm"], *(run.arm for run in alike)])
        if len(arms) > 1:
            caption = "The arms that share a validation set and a split. They are never pooled."
            kinds = {arm: [run.arm == arm for run in alike] for arm in arms}
            x, y = column(alike, "val_loss"), column(alike, "accuracy")
            series = self.palette.points(alike, x, y, kinds)
            figure = Figure("arms", "Arms side by side", caption, LOSS, ACCURACY, series)
            yield self._with_baseline(figure)

    def frontier(self) -> Iterator[Figure]:
        data, fitted = self.data, LawFit(self.data, self.data.judged)
        if not plan.can_plan(fitted.law):
            return
        rl = column(data.runs, "rl_flops")
        spent = rl + column(data.runs, "sft_flops") + TRAINING_FLOPS * data.params * data.tokens
        budgets = np.geomspace(spent.min(), 3 * spent.max(), _BUDGETS)
        budgets = budgets[~plan.is_at_edge(plan.frontier(data, fitted.law, budgets)[1])]
        if len(budgets) < 2:
            return
        x = Axis("Total FLOPs: pretraining, SFT and RL", "log")
        caption = (
            "Points are the runs as made. Away from them, the line is extrapolated. It is drawn "
            "only where the law shows a best split."
        )
        if data.judged is not data.by_flops:
            caption += (
                " Like chesslm plan, it fits the law at equal rollouts, and not at equal FLOPs."
            )
            if errors := law_errors(fitted).get("run"):
                caption += f" That law's held-out RMSE is {errors['measured_loss']:.3f}."
        if self.fit["verdict"] != "predicts":
            caption += " The scaling law behind it has not passed its test: take it as a sketch."
        panels = (
            ("frontier", "Budget frontier", ACCURACY, data.final),
            ("rl-share", "Best share for RL", Axis("RL's share of FLOPs", "percent"), rl / spent),
        )
        both: Any = clipped(fitted.band(lambda law: plan.frontier(data, law, budgets)))
        for i, (name, title, y, observed) in enumerate(panels):
            ends = {end: both[end] and both[end][i] for end in ("low", "high")}
            legend = "best split, 95% band" if both["low"] else "best split"
            line = Series(budgets, both["value"][i], "line", INK, legend, **ends)
            yield Figure(name, title, caption, x, y, [*self._points(spent, observed), line])

    def _with_line(
        self, y: np.ndarray, effect: Estimate | None, subject: str, lowest: float = 0, **more: Any
    ) -> tuple[list[Series], str]:
        """The points, the line and band behind an effect, and the sentence that states it."""
        data, points = self.data, self._points(self.data.loss, y, **more)
        if effect is None or len(set(data.loss)) < 3:
            return points, self._ranks(y)
        losses = np.linspace(data.loss.min(), data.loss.max(), _LINE_POINTS)
        whole = line_behind(data, y, effect, losses)
        band, words = clipped(whole, lowest), over_the_range(data, subject, effect)
        if band["value"] != whole["value"]:
            words += " The line is held flat where it would leave what is possible."
        if not band["low"]:
            words += " There are too few pretraining runs for a band."
        ends: dict[str, Any] = {"low": band["low"], "high": band["high"]}
        legend = "straight line, 95% band" if band["low"] else "straight line"
        return [*points, Series(losses, band["value"], "line", INK, legend, **ends)], words

    def _points(self, x: np.ndarray, y: np.ndarray, **more: Any) -> list[Series]:
        return self.palette.points(self.data.runs, x, y, **more)

    def _ranks(self, y: np.ndarray) -> str:
        rho = spearman(self.data.loss, y)
        shown = "undefined" if rho is None else f"{rho:.2f}".replace("-", "−")
        return f"The rank correlation is {shown}."


def loss_law(runs: Sequence[ScoredRun], law: LossLaw | None, palette: Palette) -> Figure:
    points = palette.points(runs, column(runs, "tokens"), column(runs, "val_loss"))
    return Figure(
        "loss-law",
        "Loss against tokens",
        "Validation loss of each pretrained model."
        + (" The lines are the scaling law for loss." if law else ""),
        Axis("Pretraining tokens", "log"),
        LOSS,
        (_along_tokens(runs, law, palette) if law else []) + points,
    )


def _along_tokens(
    runs: Sequence[ScoredRun], law: Callable[..., np.ndarray], palette: Palette
) -> list[Series]:
    params, lines = column(runs, "params"), []
    for size in np.unique(params):
        own = column(runs, "tokens")[params == size]
        tokens = np.geomspace(own.min(), own.max(), 20)
        lines.append(Series(tokens, law(size, tokens), "line", **palette.of_size(size)))
    return lines
