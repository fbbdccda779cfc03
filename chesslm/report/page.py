"""`chesslm report`: one offline page, its figures and tables as files, and a wandb summary."""

import multiprocessing
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from plotly.offline import get_plotlyjs

from chesslm.fit import terminal, wording
from chesslm.report import run_page, study_page, wandb_summary
from chesslm.report.contents import Contents
from chesslm.report.figure import Figure
from chesslm.report.printed import export
from chesslm.report.rendering import render
from chesslm.report.settings import ReportSettings
from chesslm.report.tabulate import to_csv
from chesslm.store.contract import Result, kind_of
from chesslm.store.progress import STAGES
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.threads import usable_cores

PAGE = "report.html"
_VERSION = "version.js"  # web/reloading.js reads it
_MOST_PROCESSES = 8


def report(settings: ReportSettings, folder: Folder) -> Result:
    is_of_runs = any(kind_of(path) in STAGES for path in settings.input)
    contents = run_page.contents(settings) if is_of_runs else study_page.contents(settings)
    # A watcher leaves the other cores to the runs, and remembers the figures that it has drawn.
    tables = _write_exports(contents, folder.path, 1 if settings.watch else _processes())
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


def _processes() -> int:
    """Drawing takes most of a report's time. Only a fork starts fast enough to share it."""
    is_alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return min(usable_cores(), _MOST_PROCESSES) if is_alone and sys.platform == "linux" else 1


def _export_figures(figures: Sequence[Figure], folder: Path, stamp: str, processes: int) -> None:
    if processes == 1:
        for figure in figures:
            export(figure, folder, stamp)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        for job in [pool.submit(_export_figures, [each], folder, stamp, 1) for each in figures]:
            job.result()


def _write_exports(contents: Contents, out: Path, processes: int) -> list[str]:
    """Returns the names of the tables."""
    for name in ("figures", "tables"):  # none may outlive the data that it showed
        shutil.rmtree(out / name, ignore_errors=True)
        (out / name).mkdir()
    _export_figures(contents.figures, out / "figures", " · ".join(contents.labels), processes)
    tables = {table.name: table.to_csv(contents.labels) for table in contents.tables}
    if contents.checkpoints:
        tables["checkpoints"] = to_csv(contents.checkpoints)
    for name, text in tables.items():
        (out / "tables" / f"{name}.csv").write_text(text, encoding="utf-8", newline="")
    return list(tables)
