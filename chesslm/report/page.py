"""`chesslm report`: one offline page."""

import html
import json
from pathlib import Path

from plotly.offline import get_plotlyjs

from chesslm.laws.fit import analyse
from chesslm.laws.inputs import read_runs
from chesslm.report.figure import Axis, Figure, Series, to_plotly
from chesslm.report.settings import ReportSettings
from chesslm.runs import files
from chesslm.runs.folder import Folder, Result


def report(settings: ReportSettings, folder: Folder) -> Result:
    fit = analyse(*read_runs(settings.input), settings.arm, settings.reference_flops)
    loss, accuracy, names = ([r[k] for r in fit["runs"]] for k in ("val_loss", "accuracy", "run"))
    axes = Axis("Pretraining loss"), Axis("Post-RL accuracy", "percent")
    figure = to_plotly(Figure("loss", "", "", *axes, [Series(loss, accuracy, runs=names)]))
    files.write_text(
        folder.path / "report.html",
        f"<!doctype html><meta charset=utf-8><p>{html.escape(fit['sentence'])} {fit['labels']}</p>"
        f"<div id=plot></div><script>{get_plotlyjs()}</script>"
        f"<script>Plotly.newPlot('plot', {json.dumps(figure)})</script>",
    )
    return {"verdict": fit["verdict"]}


def present(result: Result, out: Path) -> None:
    print(out.absolute() / "report.html")
