"""The contents of a report on studies, fits and tables of runs."""

from collections.abc import Sequence

from chesslm.fit import notes, questions
from chesslm.fit.curves import fit_loss_law
from chesslm.fit.fit import analyse, margin_of
from chesslm.fit.fit_data import FitData, data_of, fitted_among
from chesslm.fit.inputs import ScoredRun, column, read_runs, table_of
from chesslm.fit.result import FitResult
from chesslm.report import (
    analysis_sections,
    first_screen,
    fit_tables,
    progress,
    study_figures,
    variants,
)
from chesslm.report.contents import Contents, Section
from chesslm.report.examples import sample_puzzles
from chesslm.report.exporting import Exporter
from chesslm.report.fit_plots import FitPlots, loss_law
from chesslm.report.health import Health
from chesslm.report.plots import Palette, rl_curves
from chesslm.report.settings import ReportSettings
from chesslm.report.study_folders import RunFolders, find_folders
from chesslm.store.contract import is_done, kind_of, read_manifest

# The sections in order, each with its opening words. Those of the analyses come before Health.
_BEFORE_ANALYSES = {
    "Answer": "",
    "Evidence": "A run could lead merely by having had more RL. So runs are compared at equal RL "
    "compute, where each one's accuracy is read off a line through its checkpoints.",
    "At equal loss": "If loss is all that matters, models of equal loss end alike, however they "
    "were pretrained and whatever their size.",
    "Curves": "How each run learnt, in RL and in pretraining.",
    "Scaling law": "The scaling law predicts a run's whole RL curve from its loss, size and "
    "tokens. That asks more than the verdict does, which is about one amount of RL compute, so "
    "its held-out error is a different number.",
    "Budget": "How the scaling law would split a total of compute between pretraining and RL.",
    "Test sets": "The same runs, scored on each source of puzzles.",
    "Arms": "An arm is another recipe for SFT and RL, or another study. Each is fitted alone.",
    "What RL changes": "The same models on the same puzzles, before RL and after it.",
}
_AFTER_ANALYSES = {
    "Health": "Whether training went as it should. Unfinished runs are included.",
    "Runs": "Choose a row to pick its run out in every plot, or a heading to sort by it.",
}


def contents(settings: ReportSettings, exporter: Exporter) -> Contents:
    runs, missing = read_runs(settings.input)
    folders = find_folders(settings.input)
    health, origin = Health(folders, runs), first_screen.the_origin(settings.input, runs)
    params = {run.name: run.params for run in folders} | {r.name: r.last.params for r in runs}
    palette = Palette(params, health.troubled)
    # Unfinished runs may show these before the fit knows of them.
    early = [notes.SYNTHETIC] * (origin == "synthetic") + [notes.IN_TROUBLE] * bool(health.troubled)
    labels = list(dict.fromkeys([*early, *notes.labels(runs, missing)]))
    loss_curves = list(study_figures.loss_curves(folders, palette))
    of_health = list(health.section(palette))
    exporter.begin([*loss_curves, *of_health], labels)  # they need no fit

    arm, reference = _fit_keys(settings)
    fit = analyse(runs, missing, arm, reference, margin_of(settings))
    data = data_of(runs, fit["arm"], reference)
    best = _best_of_each_size(data, folders)
    if data:
        items = _from_the_fit(settings, fit, data, runs, palette)
    else:
        items = _from_losses_alone(fit, fitted_among(runs, fit["arm"]), palette)
    items |= {
        "Curves": [*rl_curves(runs, fit["arm"], palette), *loss_curves],
        "Arms": [*items.get("Arms", []), *fit_tables.arms(fit)],
        "What RL changes": [
            *study_figures.before_and_after(best, palette),
            *fit_tables.trace_truth(runs),
        ],
        "Health": of_health,
    }
    analyses = analysis_sections.sections(settings.input, settings.analyses)
    intros = _BEFORE_ANALYSES | dict.fromkeys(analyses, "") | _AFTER_ANALYSES
    items |= analyses
    sections = [Section(title, intro, items.get(title, [])) for title, intro in intros.items()]
    exporter.begin((item for section in sections for item in section.items), labels)
    kept = ("verdict", "spearman", "held_out_rmse", "questions", "notes")
    studies = list(progress.of_studies(settings))
    return Contents(
        template="study.html",
        name=", ".join(path.resolve().name for path in settings.input),
        labels=labels,
        origin=origin,
        is_under_way=bool(studies),
        runs=list(params),
        sections=[section for section in sections if section.items],
        values={
            "fit": fit,
            "titles": questions.TITLES,
            "studies": studies,
            "answer": first_screen.the_answer(fit, data),
            "task": first_screen.the_task([run.domain for run in folders]),
            "scores": first_screen.the_scores(fit, data) if data else None,
            "health": first_screen.the_health(fit, health),
            "has_trouble": bool(health.troubled),
            "shown": best[-1].name if best else None,
            "puzzles": sample_puzzles(best[-1]) if best else [],
        },
        result={key: fit.get(key) for key in kept} | {"labels": labels, "data_origin": origin},
        checkpoints=table_of(runs),
    )


def _fit_keys(settings: ReportSettings) -> tuple[str | None, float | None]:
    """A fit's folder is shown as it was fitted, unless the user says otherwise."""
    is_fit = [kind_of(path) for path in settings.input] == ["fit"]
    fitted = read_manifest(settings.input[0])["settings"] if is_fit else {}
    return (
        settings.arm or fitted.get("arm"),
        settings.reference_flops or fitted.get("reference_flops"),
    )


def _best_of_each_size(data: FitData | None, folders: Sequence[RunFolders]) -> list[RunFolders]:
    """Chosen by loss, so that the accuracy shown has no part in the choice. The best comes last."""
    by_name = {each.name: each for each in folders}
    runs = sorted(data.runs if data else [], key=lambda run: -run.last.val_loss)
    best = {run.last.params: run.name for run in runs}.values()
    return [by_name[run.name] for run in runs if run.name in best and run.name in by_name]


def _from_losses_alone(
    fit: FitResult, runs: Sequence[ScoredRun], palette: Palette
) -> dict[str, list]:
    if not runs:
        return {}
    law = fit_loss_law(*(column(runs, key) for key in ("params", "tokens", "val_loss")))
    return {"Answer": [loss_law(runs, law, palette), *fit_tables.coefficients(fit)]}


def _from_the_fit(
    settings: ReportSettings,
    fit: FitResult,
    data: FitData,
    runs: Sequence[ScoredRun],
    palette: Palette,
) -> dict[str, list]:
    made = [each for path in settings.input for each in sorted(path.glob("predictions/*"))]
    plans = dict.fromkeys(p.resolve() for p in [*settings.predictions, *filter(is_done, made)])
    drawn = FitPlots(fit, data, runs, palette)
    return {
        "Answer": [*drawn.headline()],
        "Evidence": [*drawn.evidence(), *fit_tables.competitors(fit)],
        "At equal loss": [*variants.section(fit, data)],
        "Scaling law": [
            *drawn.law(),
            *fit_tables.law_errors(fit),
            *fit_tables.coefficients(fit),
            *fit_tables.predictions(fit, runs, list(plans)),
        ],
        "Budget": [*drawn.frontier()],
        "Test sets": [*drawn.test_sets()],
        "Arms": [*drawn.arms()],
        "Runs": [*fit_tables.runs(fit, runs), *fit_tables.other_scores(runs)],
    }
