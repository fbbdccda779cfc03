"""`chesslm report`: one offline page, its figures and tables as files, and a wandb summary."""

import shutil
import time
from pathlib import Path

from plotly.offline import get_plotlyjs

from chesslm.fit import terminal, wording
from chesslm.report import run_page, study_page, wandb_summary
from chesslm.report.contents import Contents
from chesslm.report.exporting import Exporter
from chesslm.report.figure import Figure
from chesslm.report.printed import export
from chesslm.report.rendering import render
from chesslm.report.settings import ReportSettings
from chesslm.report.tabulate import to_csv
from chesslm.store.contract import Result, kind_of
from chesslm.store.progress import STAGES
from chesslm.store.writer import Folder
from chesslm.utils import files

PAGE = "report.html"
_VERSION = "version.js"  # web/reloading.js reads it


def report(settings: ReportSettings, folder: Folder) -> Result:
    is_of_runs = any(kind_of(path) in STAGES for path in settings.input)
    # A watcher leaves the other cores to the runs, and remembers the figures that it has drawn.
    with Exporter(_export, folder.path / "figures.partial", not settings.watch) as exporter:
        if is_of_runs:
            contents = run_page.contents(settings)
        else:
            contents = study_page.contents(settings, exporter)
        exporter.finish(contents.figures, contents.labels, folder.path / "figures")
    tables = _write_tables(contents, folder.path / "tables")
    written_at = round(1000 * time.time()) if settings.watch or contents.is_under_way else None
    page = render(contents, folder.path, get_plotlyjs(), written_at, settings.watch)
    files.write_text(folder.path / PAGE, page)
    if settings.watch:  # after the page, so that a browser that sees it finds the new one
        files.write_text(folder.path / _VERSION, f"window.latestReport = {written_at};\n")
        print(f"{time.strftime('%H:%M:%S')} Report: {folder.path.absolute() / PAGE}", flush=True)
    else:
        (folder.path / _VERSION).unlink(missing_ok=True)
        wandb_summary.log(settings, contents)
    figures = [figure.name for figure in contents.figures]
    return contents.result | {"figures": figures, "tables": tables}


def present(result: Result, out: Path) -> None:
    for run in result.get("runs", []):
        print(f"{run['run']}: {run['status']}{wording.bracketed(result['labels'])}")
        for code, sentence in run["trouble"].items():
            print(f"  Trouble ({code}): {sentence}")
    if "verdict" in result:
        print(*terminal.question_lines(result["questions"]), sep="\n")
        print(f"Verdict: {result['verdict']}{wording.bracketed(result['labels'])}")
    for note in result.get("notes", []):
        print(f"Note: {note}")
    print(f"Report: {out.absolute() / PAGE}")


def _export(figure: Figure, folder: Path, stamp: str) -> None:
    """A name that another process can be sent, whatever a test has put in the place of `export`."""
    export(figure, folder, stamp)


def _write_tables(contents: Contents, folder: Path) -> list[str]:
    """Returns their names."""
    shutil.rmtree(folder, ignore_errors=True)  # none may outlive the data that it showed
    folder.mkdir()
    tables = {table.name: table.to_csv(contents.labels) for table in contents.tables}
    if contents.checkpoints:
        tables["checkpoints"] = to_csv(contents.checkpoints)
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text, encoding="utf-8", newline="")
    return list(tables)
