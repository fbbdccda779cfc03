"""`chesslm fit`: does pretraining loss predict accuracy after RL?"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from chesslm.fit import arms, assumptions, equal_loss, held_out, notes, questions, terminal, verdict
from chesslm.fit.clusters import Clusters, Mask
from chesslm.fit.curves import fit_ceiling, fit_curve
from chesslm.fit.estimates import Estimate, plain, rms
from chesslm.fit.fit_data import FitData, data_of, fitted_among
from chesslm.fit.inputs import ROWS, ScoredRun, read_runs, table_of
from chesslm.fit.law import (
    LawFit,
    coefficients,
    coefficients_of_loss_alone,
    final_predictions,
    law_errors,
)
from chesslm.fit.result import FitResult, FittedRun, OtherArm, Probe, SeedSpread
from chesslm.fit.settings import DEFAULT_MARGIN, FitSettings
from chesslm.fit.trend import spearman
from chesslm.store.contract import Result, is_done, kind_of, read_config, read_result
from chesslm.store.index import MAIN_ARM
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.errors import UserError

_CHOICE = "choice.json"
_NO_RUNS = assumptions.Obstacle("No run has finished yet.", "Finish a run.")
_ONLY_LOSSES = assumptions.Obstacle(
    "The table has no scores, so only the scaling law for loss is fitted.",
    "Add the columns rl_flops and accuracy.",
)


def fit(settings: FitSettings, folder: Folder) -> Result:
    runs, missing = read_runs(settings.input)
    result = analyse(runs, missing, settings.arm, settings.reference_flops, margin_of(settings))
    # With the data, `plan` and `report` need only the fit's folder. A plan knows its fit by this
    # file's hash, so the file stays as it is while its rows do.
    stored = table_of(read_runs([folder.path])[0]) if is_done(folder.path) else None
    if stored != table_of(runs):
        files.write_json(folder.path / ROWS, table_of(runs))
    # Nor may a plan outlive the choice of arm and compute that it was made from.
    choice = {"arm": settings.arm, "reference_flops": settings.reference_flops}
    (folder.path / _CHOICE).unlink(missing_ok=True)
    if any(choice.values()):
        files.write_json(folder.path / _CHOICE, choice)
    return dict(result)


def margin_of(settings: FitSettings) -> float:
    """Unless one is given, the margin that the first input was judged by, so that answers agree."""
    first, stored = settings.input[0], {}
    if kind_of(first) == "study":
        stored = read_config(first)
    elif kind_of(first) == "fit":
        stored = read_result(first)
    return settings.margin or stored.get("margin") or DEFAULT_MARGIN


def present(result: Result, out: Path) -> None:
    found = cast(FitResult, result)
    if found["coefficients"] and not found["coefficients"]["level"]:
        print(*terminal.loss_law_lines(found), f"Coefficients: {out / 'result.json'}", sep="\n")
        return
    print(*terminal.verdict_lines(found), "", *terminal.detail_lines(found), sep="\n")
    print(f"Coefficients, held-out errors and competing predictors: {out / 'result.json'}")


def analyse(
    runs: Sequence[ScoredRun],
    missing: Sequence[str],
    arm: str | None,
    reference_flops: float | None,
    margin: float = DEFAULT_MARGIN,
) -> FitResult:
    """Everything that `fit` finds. Arms are fitted apart, and the chosen one leads."""
    assumptions.require_comparable(runs)
    arm = _choose_arm(runs, arm, may_be_empty=bool(missing))
    labels = notes.labels(runs, missing)
    has_only_losses = not all(run.is_scored for run in runs)
    obstacle = _ONLY_LOSSES if has_only_losses else _NO_RUNS
    result = FitResult(
        **verdict.inconclusive(obstacle.sentence, obstacle.next_step),
        questions=questions.unanswered(obstacle),
        margin=margin,
        rivals_sentence=None,
        spearman=None,
        held_out_rmse=None,
        coefficients=None,
        arm=arm,
        labels=labels,
        synthetic=notes.SYNTHETIC in labels,
        data_origin=notes.origin_of([run.last.synthetic for run in runs]),
        missing_runs=list(missing),
        runs=[],
        notes=[],
        other_arms={},
    )
    result["notes"] += notes.about_trouble(runs)
    result["notes"] += notes.about_copies(runs)
    own = [run for run in runs if run.arm == arm]
    if has_only_losses:
        _add_loss_law_alone(result, fitted_among(runs, arm))
        return plain(result)
    if data := data_of(runs, arm, reference_flops):
        _add_questions(result, data)
        _add_relations(result, data)
        _add_law(result, LawFit(data, data.by_flops), probes=[run for run in own if run.last.probe])
    result["notes"] += notes.about_code(runs)
    if missing:
        result["next_step"] = result["next_step"] and "Finish the runs that are left out."
        result["notes"].append(f"Left out, as failed or unfinished: {', '.join(missing)}.")
    for name in dict.fromkeys(run.arm for run in runs if run.arm != arm):
        other = [run for run in runs if run.arm == name]
        result["other_arms"][name] = _other_arm(other, own, reference_flops)
        result["notes"] += arms.caveats(other, own) if own else []
    return plain(result)


def _choose_arm(runs: Sequence[ScoredRun], arm: str | None, may_be_empty: bool) -> str:
    arms = list(dict.fromkeys(run.arm for run in runs))
    if arm is None:
        mains = [name for name in arms if name.rpartition("/")[2] == MAIN_ARM]
        return [*mains, *arms, MAIN_ARM][0]
    if arm not in arms and not may_be_empty:
        raise UserError(f"No arm {arm!r}. Choose from {', '.join(arms)}.")
    return arm


def _add_questions(result: FitResult, data: FitData) -> None:
    margin = result["margin"]
    result["questions"] = questions.ask(data, margin)
    if healthy := data.without_trouble:
        result["notes"] += notes.without_trouble(questions.ask(healthy, margin))
    result["notes"] += notes.about_answers(result["questions"], margin)
    result["notes"] += notes.about_independence(data)
    result["notes"] += notes.about_measures(data)


def _add_relations(result: FitResult, data: FitData) -> None:
    """How each score goes with loss, how the competing predictors do, and the verdict."""
    result["trunks"] = len(set(data.clusters.trunks))
    result["data_orders"] = len(set(data.clusters.orders))
    result["reference_flops"] = data.by_flops.reference
    result["judged_at_equal"] = data.judged.unit
    result["equal_flops"] = verdict.at_equal(data, data.by_flops)
    result["equal_rollouts"] = (
        verdict.at_equal(data, data.by_rollouts) if data.by_rollouts else None
    )
    by_rollouts = result["equal_rollouts"] if data.judged is data.by_rollouts else None
    judged = by_rollouts or result["equal_flops"]
    level = result["questions"]["level"]
    if judged["verdict"] == "predicts" and level["answer"] != "yes":  # it rests on runs in trouble
        judged.update(verdict.inconclusive(level["sentence"], level["next_step"]))
    result["verdict"], result["sentence"] = judged["verdict"], judged["sentence"]
    result["next_step"] = judged["next_step"]

    result["final"] = held_out.relation(data, data.final)
    result["spearman"] = result["final"]["spearman"]
    has_sft = not np.isnan(data.sft).any()
    result["gain"] = held_out.relation(data, data.final - data.sft, -1) if has_sft else None
    result["test_sets"] = {
        name: held_out.relation(data, np.array([run.last.sets[name] for run in data.runs]))
        for name in data.runs[0].last.sets
        if all(name in run.last.sets for run in data.runs)
    }

    result["rivals"] = held_out.compare_predictors(data)
    result["seeds"] = _seed_spread(data)
    result["size_at_equal_loss"] = None
    if not assumptions.unequal_compute(data, data.judged):
        result["rivals_sentence"] = verdict.about_competitors(result["rivals"])
        tenfold = equal_loss.size_effect(data, decades=1)
        result["size_at_equal_loss"] = tenfold.interval() if tenfold else None


def _add_law(result: FitResult, fitted: LawFit, probes: Sequence[ScoredRun]) -> None:
    """The scaling law, its held-out errors, and what it predicts for each run."""
    result["coefficients"] = found = coefficients(fitted)
    result["held_out"] = law_errors(fitted)
    result["held_out_rmse"] = result["held_out"].get("run", {}).get("measured_loss")
    result["runs"] = _fitted_runs(fitted)
    result["probes"] = [_probe(fitted, run) for run in probes]
    result["ceiling_gradient"] = _ceiling_gradient(fitted.data, result["runs"])
    result["notes"] += notes.about_loss_law(found["loss"], fitted.data.clusters)


def _add_loss_law_alone(result: FitResult, runs: Sequence[ScoredRun]) -> None:
    if runs:
        result["coefficients"] = found = coefficients_of_loss_alone(runs)
        result["notes"] += notes.about_loss_law(found["loss"], Clusters.of(runs))
        result["notes"] += notes.about_trunks(runs)


def _other_arm(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], reference_flops: float | None
) -> OtherArm:
    data = data_of(runs, runs[0].arm, reference_flops)
    return OtherArm(
        runs=len(data.runs) if data else 0,
        verdict=verdict.at_equal(data, data.judged)["verdict"] if data else "inconclusive",
        spearman=spearman(data.loss, data.final) if data else None,
        **arms.paired_difference(runs, baseline),
    )


def _fitted_runs(fitted: LawFit) -> list[FittedRun]:
    data, lines, predicted = fitted.data, fitted.lines, final_predictions(fitted)
    return [
        FittedRun(
            run=run.name,
            params=run.last.params,
            tokens=run.last.tokens,
            val_loss=run.last.val_loss,
            trunk=run.last.trunk,
            seed=run.last.seed,
            variant=run.last.variant,
            trouble=run.trouble,
            sft_accuracy=data.sft[i],
            accuracy=run.last.accuracy,
            held_out_accuracy=predicted[i],
            level=lines.accuracy[i],
            level_is_extrapolated=lines.is_extrapolated[i],
            slope=lines.slope[i],
            ceiling=_ceiling(run),
        )
        for i, run in enumerate(data.runs)
    ]


def _ceiling(run: ScoredRun) -> Estimate | None:
    flops, accuracy = np.array([(row.rl_flops, row.accuracy) for row in run.curve]).T
    found = fit_ceiling(flops, accuracy, run.sft.accuracy) if run.sft else None
    return Estimate(value=found[0], low=found[1], high=found[2]) if found else None


def _ceiling_gradient(data: FitData, rows: list[FittedRun]) -> Estimate | None:
    """How the ceiling moves with loss, among the runs that show one."""
    shown = [run for run, row in zip(data.runs, rows, strict=True) if row["ceiling"]]
    loss = np.array([run.last.val_loss for run in shown])
    if len(set(loss)) < 3:
        return None
    tops = np.array([row["ceiling"]["value"] for row in rows if row["ceiling"]])
    return Clusters.of(shown).estimate(
        lambda kept: fit_curve(loss[kept], tops[kept], may_curve=False).gradient
    )


def _seed_spread(data: FitData) -> SeedSpread | None:
    """The pooled standard deviation between seeds, beside the effect of loss."""
    loss, accuracy = data.loss, data.judged.accuracy
    alike: dict[tuple, dict] = defaultdict(dict)
    for run, design, value in zip(data.runs, data.designs, accuracy, strict=True):
        alike[design, run.last.variant][run.last.seed] = value
    repeats = [np.array([*by_seed.values()]) for by_seed in alike.values() if len(by_seed) > 1]
    if not repeats:
        return None
    deviations = np.concatenate([values - values.mean() for values in repeats])

    def effect(kept: Mask) -> np.ndarray:
        curve = fit_curve(loss[kept], accuracy[kept], data.may_curve)
        return curve(loss.min()) - curve(loss.max())

    return SeedSpread(
        spread=rms(deviations) * np.sqrt(len(deviations) / (len(deviations) - len(repeats))),
        repeated_runs=len(repeats),
        effect=data.clusters.estimate(effect),
    )


def _probe(fitted: LawFit, run: ScoredRun) -> Probe:
    """The law's prediction for a run that it was not fitted to, at that run's last checkpoint."""
    last = run.last
    is_comparable = last.val_set == fitted.data.runs[0].last.val_set
    predicted = fitted.predict(
        lambda law: law.accuracy(last.params, last.tokens, last.rl_flops, last.val_loss), True
    )
    return Probe(
        run=run.name,
        params=last.params,
        tokens=last.tokens,
        val_loss=last.val_loss,
        rl_flops=last.rl_flops,
        accuracy=last.accuracy,
        predicted=predicted if is_comparable else None,
        outside=fitted.data.outside(
            params=last.params, tokens=last.tokens, val_loss=last.val_loss, rl_flops=last.rl_flops
        ),
    )
