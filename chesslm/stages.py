"""The commands that a study is made of, and running any command from its typed settings."""

import functools
import json
import logging
from typing import Any

from chesslm.config.command import Command, read_conf
from chesslm.config.fields import INPUT, Settings, WriterSettings, as_list
from chesslm.eval.settings import AnalyzeSettings, EvalSettings
from chesslm.exchange.settings import ImportSettings
from chesslm.fit.settings import FitSettings
from chesslm.report.settings import ReportSettings
from chesslm.store.contract import PROFILE, Result, is_overfit
from chesslm.store.writer import write_folder
from chesslm.tasks import domains
from chesslm.train.settings import (
    PretrainSettings,
    RatesSettings,
    RlSettings,
    SftSettings,
    TraceWriterSettings,
)
from chesslm.utils import ranks
from chesslm.utils.errors import UserError
from chesslm.utils.lazy import lazy

log = logging.getLogger(__name__)


def core_command(name: str, settings: type[Settings], run: str, present: str = "") -> Command:
    """Its defaults are in `conf/NAME.yaml`. Its functions are imported only when it runs."""
    return Command(
        name=name,
        settings=settings,
        run=lazy(f"chesslm.{run}"),
        defaults=read_conf(name),
        present=lazy(f"chesslm.{present}") if present else None,
    )


@functools.cache
def table() -> dict[str, Command]:
    found = [
        *domains.data_commands(),
        core_command("import", ImportSettings, "exchange.importing:import_model"),
        core_command("pretrain", PretrainSettings, "train.pretrain:pretrain"),
        core_command("traces", TraceWriterSettings, "train.trace_writer:write_traces"),
        core_command("sft", SftSettings, "train.sft:finetune"),
        core_command("rl", RlSettings, "train.rl.run:run_rl"),
        core_command("rates", RatesSettings, "train.rates:pick_rate"),
        core_command("eval", EvalSettings, "eval.evaluate:evaluate", "eval.scores:present"),
        core_command("analyze", AnalyzeSettings, "eval.analyze:analyze"),
        core_command("fit", FitSettings, "fit.fit:fit", "fit.fit:present"),
        core_command("report", ReportSettings, "report.page:report", "report.page:present"),
    ]
    return {command.name: command for command in found}


def execute(command: Command, settings: Any) -> Result | None:
    """One that writes a folder of its own gives that folder's result."""
    if not isinstance(settings, WriterSettings) or settings.is_index:
        command.run(settings)
        return None
    if not settings.redo_when_stale:  # a report may show any run
        _refuse_overfit_inputs(settings)
    for warning in settings.warnings() if ranks.is_main() else ():
        log.warning("Warning: %s", warning)
    result = write_folder(command.name, settings, command.run)
    wants_profile = getattr(settings, "profile", None) and ranks.is_main()
    if wants_profile and not (settings.out / PROFILE).exists():
        log.warning("Warning: no step was left to profile. Give a new out=.")
    return result


def execute_and_print(command: Command, settings: Any) -> None:
    result = execute(command, settings)
    if result is None or not ranks.is_main():
        return
    if command.present:
        command.present(result, settings.out)
    else:
        print(json.dumps(result, indent=2))


def _refuse_overfit_inputs(settings: WriterSettings) -> None:
    """So that no score, fit or export can ever come from one."""
    for key in settings.keys_marked(INPUT):
        for path in filter(is_overfit, as_list(getattr(settings, key))):
            raise UserError(
                f"{key}={path} was trained with overfit=true, on a single batch. "
                "Nothing may be made from it. To look at it, use report, show or load_model."
            )
