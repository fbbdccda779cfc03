"""The tables that come from the runs' scores and from the fit."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from chesslm.fit.estimates import Estimate, ends
from chesslm.fit.held_out import NAMES
from chesslm.fit.inputs import CheckpointRow, ScoredRun
from chesslm.fit.result import FitResult
from chesslm.report.figure import short
from chesslm.report.tabulate import Table
from chesslm.store.contract import read_result

_SCHEMES = {"run": "Run", "trunk": "Trunk", "size": "Size", "largest_size": "Largest size"}


def competitors(fit: FitResult) -> Iterator[Table]:
    schemes = {scheme: f"{_SCHEMES[scheme]} held out" for scheme in fit["held_out"]}
    if not schemes:
        return
    yield Table(
        "rivals",
        "Loss and the competing predictors",
        f"RMSE of accuracy at equal RL {fit['judged_at_equal']}, in percentage points: lower is "
        "better. A run is held out with its other seeds, and a trunk with all of its runs. The "
        "last two columns show whether knowing the loss as well improves on a competitor.",
        {"Predictor": "text", **dict.fromkeys(schemes.values(), "points")}
        | {"Run held out, with loss too": "points", "Loss adds": "finding"},
        [
            [NAMES[name], *map(p["rmse"].get, schemes), p.get("rmse_with_loss"), p.get("loss_adds")]
            for name, p in fit["rivals"].items()
        ],
        is_wide=True,
    )


def law_errors(fit: FitResult) -> Iterator[Table]:
    yield Table(
        "held-out",
        "The scaling law on held-out runs",
        "RMSE over every RL checkpoint of the held-out runs, in percentage points. The errors "
        "behind the verdict are at one amount of RL compute, and so differ from these.",
        {"Held out": "text", "From measured loss": "points", "From predicted loss": "points"},
        [[_SCHEMES[scheme], *errors.values()] for scheme, errors in fit["held_out"].items()],
    )


def coefficients(fit: FitResult) -> Iterator[Table]:
    if not (found := fit["coefficients"]):
        return
    curve, slope, loss = found["level"], found["slope"], found["loss"]
    values: dict[str, Any] = {}
    if curve:
        values = {
            f"Accuracy at equal RL FLOPs, at loss {curve['centre']:.3f}": curve["at_centre"],
            "Its gradient there, per nat": curve["gradient"],
            "Its exponential decay, per nat": curve["decay"],
        }
    values |= {
        "RL slope, per log10 tokens": slope and slope["log_tokens"],
        "RL slope, per log10 parameters": slope and slope["log_params"],
        "Gradient of the ceiling, per nat": fit.get("ceiling_gradient"),
        "Scaling law for loss: E": loss and loss["E"],
        "Scaling law for loss: alpha": loss and loss["alpha"],
        "Scaling law for loss: beta": loss and loss["beta"],
        "Scaling law for loss: RMSE": loss and loss["rmse"],
    }
    caption = "Accuracies are fractions here. Intervals are 95%, where there are enough runs."
    columns = {"Coefficient": "text", "Estimate": "figures"}
    rows = [[name, value] for name, value in values.items() if value]
    yield Table("coefficients", "Coefficients", caption, columns, rows)


def runs(fit: FitResult, every_run: Sequence[ScoredRun]) -> Iterator[Table]:
    """The fitted runs, and then the others, which have only their measured figures."""
    records: list[dict[str, Any]] = [{**run, "arm": fit["arm"]} for run in fit["runs"]]
    fitted = {run["run"] for run in fit["runs"]}
    records += [_measured(run) for run in every_run if run.name not in fitted]
    columns = {
        "run": ("Run", "text"),
        "params": ("Params", "count"),
        "tokens": ("Tokens", "count"),
        "val_loss": ("Loss", "number"),
        "sft_accuracy": ("After SFT", "percent"),
        "accuracy": ("After RL", "percent"),
        "held_out_accuracy": ("Predicted, held out", "percent"),
        "level": ("At equal RL FLOPs", "percent"),
        "level_is_extrapolated": ("Extrapolated", "flag"),
        "slope": ("Slope", "signed"),
        "ceiling": ("Ceiling", "percent"),
    }
    caption = (
        f"Accuracy at {short(fit['reference_flops'])} RL FLOPs is read off a line through a run's "
        "checkpoints, and the slope is the percentage points that ten times the compute adds. Only "
        "a run whose accuracy has stopped rising is given a ceiling."
    )
    if fit.get("judged_at_equal") == "rollouts" and (equal := fit["equal_rollouts"]):
        columns["judged"] = ("At equal rollouts", "percent")
        for record, value in zip(records, equal["values"], strict=False):
            record["judged"] = value
    if len(records) > len(fitted):
        caption += " Other arms, probes and copies are not fitted, and so lack those figures."
    if fit["other_arms"]:
        columns = {"run": columns["run"], "arm": ("Arm", "text")} | columns
    if any(record["variant"] for record in records):
        columns["variant"] = ("Variant", "text")
    if any(record["trouble"] for record in records):
        columns["trouble"] = ("Trouble", "codes")
    records = [record | {"trouble": ", ".join(record["trouble"]) or None} for record in records]
    rows = [[record.get(key) for key in columns] for record in records]
    units = {"Loss": "nats per token", "Slope": "fraction, for ten times the RL compute"}
    styles = dict(columns.values())
    yield Table("runs", "Every scored run", caption, styles, rows, True, units=units)


def _measured(run: ScoredRun) -> dict[str, Any]:
    own = {"run": run.name, "arm": run.arm, "trouble": run.trouble}
    return dict(run.last) | own | {"sft_accuracy": run.sft and run.sft.accuracy}


def trace_truth(runs: Sequence[ScoredRun]) -> Iterator[Table]:
    def share(row: CheckpointRow | None) -> Estimate | None:
        if row is None or row.trace_truth is None:
            return None
        return Estimate(value=row.trace_truth, low=row.trace_truth_low, high=row.trace_truth_high)

    rows = [[run.name, share(run.sft), share(run.last)] for run in runs]
    yield Table(
        "trace-truth",
        "Trace truth",
        "The share of a trace's statements that the rules confirm. Intervals are over puzzles.",
        {"Run": "text", "Before RL": "percent", "After RL": "percent"},
        [row for row in rows if any(row[1:])],
    )


def other_scores(runs: Sequence[ScoredRun]) -> Iterator[Table]:
    """The scores beside pass@1 that the rows give, before RL and after it."""
    scores = {
        "coverage": ("pass@k at large k", "percent"),
        "solution_logprob": ("Log-probability of the solution", "ratio"),
        "rare_accuracy": ("Rare answers", "percent"),
        "legal_move_accuracy": ("Likeliest legal move", "percent"),
        "legal_rate": ("Legal answers", "percent"),
        "probe_accuracy": ("Board probe", "percent"),
    }
    columns, cells = {"Run": "text"}, [[run.name for run in runs]]
    stages: dict[str, list[CheckpointRow | None]] = {
        "SFT": [run.sft for run in runs],
        "RL": [run.last for run in runs],
    }
    for (key, (name, style)), (stage, rows) in product(scores.items(), stages.items()):
        values: list[Any] = [getattr(row, key, None) for row in rows]
        if any(value is not None for value in values):
            columns[f"{name}, {stage}"] = style
            cells.append(values)
    caption = "Each is after SFT or after RL. A log-probability is in nats."
    if any(run.last.rare_accuracy is not None for run in runs):
        caption += " Rare answers is the accuracy on puzzles whose answer is rare in training."
    if any(run.last.legal_move_accuracy is not None for run in runs):
        caption += " The likeliest legal move uses the rules, which the model itself is not given."
    if len(cells) > 1:
        by_run = [list(row) for row in zip(*cells, strict=True)]
        units = {name: "nats" for name, style in columns.items() if style == "ratio"}
        yield Table("other-scores", "Other scores", caption, columns, by_run, True, units=units)


def arms(fit: FitResult) -> Iterator[Table]:
    keys = ("runs", "spearman", "paired_by", "pairs", "trunks", "difference")
    yield Table(
        "arms",
        "Paired differences",
        f"Each arm's final accuracy minus that of {fit['arm']}, in percentage points. A pair "
        "shares its pretrained model, or else its design: size, budget and seed. An interval "
        "needs pairs from 3 trunks.",
        {"Arm": "text", "Its verdict": "text", "Runs": "count", "Rank correlation": "ratio"}
        | {"Paired by": "text", "Pairs": "count", "Trunks": "count", "Difference": "signed"},
        [
            [name, arm["verdict"].replace("_", " "), *map(arm.get, keys)]
            for name, arm in fit["other_arms"].items()
        ],
        is_wide=True,
    )


def predictions(
    fit: FitResult, runs: Sequence[ScoredRun], plans: Sequence[Path]
) -> Iterator[Table]:
    rows = []
    for probe in fit.get("probes", []):
        how = "probe, from its loss" + (", outside the data" if probe["outside"] else "")
        how = how if probe["predicted"] else "probe, on another validation set"
        rows.append(_scored(probe["run"], how, probe["predicted"], probe["accuracy"]))
    for path in plans:
        rows += _score_plan(path, runs)
    yield Table(
        "predictions",
        "Predictions for runs that were not fitted",
        "Each at the run's last checkpoint, with a 95% interval for one new run. The error is in "
        "percentage points.",
        {"Run": "text", "Prediction": "text", "Predicted": "percent", "Observed": "percent"}
        | {"Error": "signed", "Inside the interval": "flag"},
        rows,
        is_wide=True,
    )


def _score_plan(path: Path, runs: Sequence[ScoredRun]) -> list[list[Any]]:
    plan, how = read_result(path, "plan"), f"{path.name}, from size and tokens"
    rows, curve = [], plan["curve"]
    for run in runs:
        last = run.last
        is_match = np.allclose(run.pretrained[:2], [plan["params"], plan["tokens"]], rtol=0.02)
        is_alike = (last.val_set, last.split) == (plan["val_set"], plan["split"])
        is_alike &= len({last.test_set, plan.get("test_set")} - {None}) <= 1
        is_in_arm = plan["arm"] == run.arm or run.arm.endswith(f"/{plan['arm']}")
        if is_match and is_alike and is_in_arm and list(run.pretrained) not in plan["known_models"]:
            at = np.log(last.rl_flops), np.log(curve["rl_flops"])
            value, low, high = (
                curve[end] and float(np.interp(*at, curve[end])) for end in ("value", "low", "high")
            )
            predicted = Estimate(value=value, low=low, high=high)
            rows.append(_scored(run.name, how, predicted, last.accuracy))
    awaited = f"no new run of {short(plan['params'])} params on {short(plan['tokens'])} tokens yet"
    return rows or [[awaited, how, plan["accuracy"], None, None, None]]


def _scored(run: str, how: str, predicted: Estimate | None, observed: float) -> list[Any]:
    if predicted is None:
        return [run, how, None, observed, None, None]
    interval = ends(predicted)
    is_inside = interval[0] <= observed <= interval[1] if interval else None
    return [run, how, predicted, observed, observed - predicted["value"], is_inside]
