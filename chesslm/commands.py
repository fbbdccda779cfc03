"""The table of commands, and the step from `key=value` words to typed settings."""

import functools
import logging
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from chesslm import domains
from chesslm.config import algorithms, overrides
from chesslm.config.fields import INPUT, Settings, WriterSettings, as_list
from chesslm.config.fitting import FitSettings, PlanSettings, ReportSettings
from chesslm.config.hardware import DoctorSettings
from chesslm.config.overrides import LIKE, NO_CONFIGS, UsersConfigs
from chesslm.config.scoring import AnalyzeSettings, EvalSettings, ShowSettings, VerifySettings
from chesslm.config.spelling import escaped
from chesslm.config.studies import StatusSettings, StudySettings
from chesslm.config.training import (
    PretrainSettings,
    RatesSettings,
    RlSettings,
    SftSettings,
    TracesSettings,
)
from chesslm.config.transfer import ExportSettings, ImportSettings
from chesslm.store.contract import (
    PROFILE,
    Result,
    check_kind,
    find_checkpoint,
    is_overfit,
    read_config,
    read_manifest,
    run_of_checkpoint,
)
from chesslm.store.moved import locate_input
from chesslm.store.writer import write_folder
from chesslm.tasks.domain import Command
from chesslm.utils import ranks
from chesslm.utils.errors import UserError
from chesslm.utils.lazy import lazy

log = logging.getLogger(__name__)


def read_conf(name: str) -> str:
    return (resources.files("chesslm.conf") / f"{name}.yaml").read_text(encoding="utf-8")


# Each core command's settings, its function, and the function that prints its result.
_CORE: dict[str, tuple[type[Settings], str, str | None]] = {
    "study": (StudySettings, "study.launch:study", None),
    "show": (ShowSettings, "show:show", None),
    "pretrain": (PretrainSettings, "train.pretrain:pretrain", None),
    "traces": (TracesSettings, "train.trace_writer:write_traces", None),
    "sft": (SftSettings, "train.sft:finetune", None),
    "rl": (RlSettings, "train.rl.step:run_rl", None),
    "rates": (RatesSettings, "train.rates:pick_rate", None),
    "eval": (EvalSettings, "eval.evaluate:evaluate", "eval.scores:present"),
    "analyze": (AnalyzeSettings, "eval.analyze:analyze", None),
    "fit": (FitSettings, "fit.fit:fit", "fit.fit:present"),
    "plan": (PlanSettings, "fit.plan:plan", "fit.plan:present"),
    "report": (ReportSettings, "report.page:report", "report.page:present"),
    "status": (StatusSettings, "study.status:status", None),
    "cancel": (StatusSettings, "study.slurm.launcher:cancel", None),
    "verify": (VerifySettings, "verify.check:verify", None),
    "doctor": (DoctorSettings, "doctor.checkup:doctor", "doctor.checkup:present"),
    "import": (ImportSettings, "exchange.importing:import_model", None),
    "export": (ExportSettings, "exchange.exporting:export_model", None),
}


@functools.cache
def table() -> dict[str, Command]:
    """Every command: the core's, and then each domain's."""
    found = {
        name: Command(
            settings=settings,
            run=lazy(f"chesslm.{run}"),
            defaults=read_conf(name),
            present=lazy(f"chesslm.{present}") if present else None,
        )
        for name, (settings, run, present) in _CORE.items()
    }
    for domain in domains.every():
        if taken := found.keys() & domain.commands.keys():
            raise UserError(f"The {domain.name} domain adds a command that exists: {min(taken)}.")
        found |= domain.commands
    return found


def settings_class(command: str) -> Any:
    return table()[command].settings


def check_name(command: str) -> None:
    if command not in table():
        raise UserError(f"No command {command!r}. Choose from {', '.join(table())}.")


def execute(command: str, settings: Any) -> Result | None:
    """Run a command. One that writes a folder of its own gives that folder's result."""
    if not isinstance(settings, WriterSettings) or settings.is_index:
        table()[command].run(settings)
        return None
    if not settings.redo_when_stale:  # a report may show any run
        _refuse_overfit_inputs(settings)
    for warning in settings.warnings() if ranks.is_main() else ():
        log.warning("Warning: %s", warning)
    result = write_folder(command, settings, table()[command].run)
    wants_profile = getattr(settings, "profile", None) and ranks.is_main()
    if wants_profile and not (settings.out / PROFILE).exists():
        log.warning("Warning: no step was left to profile. Give a new out=.")
    return result


def _refuse_overfit_inputs(settings: WriterSettings) -> None:
    """So that no score, fit or export can ever come from one."""
    for key in settings.keys_marked(INPUT):
        for path in filter(is_overfit, as_list(getattr(settings, key))):
            raise UserError(
                f"{key}={path} was trained with overfit=true, on a single batch. "
                "Nothing may be made from it. To look at it, use report, show or load_model."
            )


def parse(command: str, words: Sequence[str], configs: UsersConfigs = NO_CONFIGS) -> Any:
    return validate(command, overrides.resolve(command, configure(command, words, configs)))


def configure(command: str, words: Sequence[str], configs: UsersConfigs) -> dict[str, Any]:
    """Each key's value, unchecked and with any `${...}` still in it.

    `like=FOLDER`, or else `branch=FOLDER`, puts its settings in place of the defaults.
    """
    values = {LIKE: None} | overrides.compose(command, words, settings_class(command), configs)
    like = overrides.resolve_key(values, LIKE)
    del values[LIKE]
    if command == "rl" and values["branch"]:  # known by its checkpoint, so the run may go on
        branch, step = (overrides.resolve_key(values, key) for key in ("branch", "step"))
        checkpoint, values["step"] = find_checkpoint(Path(str(branch)), step)
        values["branch"] = escaped(str(checkpoint))
        like = like or run_of_checkpoint(checkpoint)
    if like:
        typed = overrides.keys_given(command, words, configs)
        values |= _inherited(command, Path(str(like)).expanduser(), values, typed)
    return values


def _inherited(command: str, folder: Path, values: dict, typed: set[str]) -> dict[str, Any]:
    if command == "study":
        raise UserError(f"For a study's own settings, give study={folder / 'config.yaml'}.")
    manifest, usual = read_manifest(folder), overrides.defaults(command)
    check_kind(f"like={folder}", manifest["kind"], command)
    given = {"out", *typed, *(key for key in usual if values[key] != usual[key])}  # as by recipe=
    given |= {"lr_from"} if "lr" in given else set()
    config = algorithms.left_open(read_config(folder)) if command == "rl" else read_config(folder)
    keys = {key: value for key, value in config.items() if key not in given}
    for key in keys.keys() & manifest["inputs"].keys():
        recorded = zip(as_list(keys[key]), as_list(manifest["inputs"][key]), strict=False)
        found = [str(locate_input(folder, key, Path(path), digest)) for path, digest in recorded]
        keys[key] = found if isinstance(keys[key], list) else next(iter(found), None)
    return {key: escaped(value) for key, value in keys.items()}


def validate(command: str, values: dict[str, Any]) -> Any:
    for key, value in values.items():
        if value == "???":
            raise UserError(f"`chesslm {command}` needs {key}=.")
    try:
        return settings_class(command)(**values)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden" and len(first["loc"]) == 1:
            key = str(first["loc"][0])
            raise UserError(overrides.no_such_key(command, key, values.keys() - {key})) from None
        message = first["msg"].removeprefix("Value error, ")
        place = first["loc"] if first["type"] == "dict_type" else first["loc"][:1]
        key = f"{'.'.join(map(str, place))}={first['input']}: " if place else ""
        raise UserError(key + message) from None
