"""The table of commands, and the step from `key=value` words to typed settings."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from chesslm import settings
from chesslm.runs import overrides
from chesslm.runs.errors import UserError
from chesslm.runs.folder import digest_of, read_config, read_manifest
from chesslm.runs.settings import as_list


class Command(NamedTuple):
    """Its functions are named, and imported only when needed: most commands never load torch."""

    settings: Any
    run: str
    present: str | None = None  # prints the result; the default is JSON


COMMANDS = {
    "study": Command(settings.StudySettings, "study.run:study"),
    "games": Command(settings.GamesSettings, "data.games:prepare_games"),
    "puzzles": Command(settings.PuzzlesSettings, "data.puzzles:prepare_puzzles"),
    "text": Command(settings.TextSettings, "data.math.text:prepare_text"),
    "problems": Command(settings.ProblemsSettings, "data.math.problems:prepare_problems"),
    "show": Command(settings.ShowSettings, "data.show:show"),
    "pretrain": Command(settings.PretrainSettings, "train.pretrain:pretrain"),
    "traces": Command(settings.TracesSettings, "train.traces:write_traces"),
    "sft": Command(settings.SftSettings, "train.sft:finetune"),
    "rl": Command(settings.RlSettings, "train.rl:run_rl"),
    "rates": Command(settings.RatesSettings, "train.rates:pick_rate"),
    "eval": Command(settings.EvalSettings, "measure.evaluate:evaluate", "measure.scores:present"),
    "analyze": Command(settings.AnalyzeSettings, "analyses.analyze:analyze"),
    "fit": Command(settings.FitSettings, "laws.fit:fit", "laws.fit:present"),
    "plan": Command(settings.PlanSettings, "laws.plan:plan", "laws.plan:present"),
    "report": Command(settings.ReportSettings, "report.page:report", "report.page:present"),
    "status": Command(settings.StatusSettings, "study.status:status"),
    "cancel": Command(settings.StatusSettings, "study.slurm:cancel"),
    "verify": Command(settings.VerifySettings, "verify.check:verify"),
    "import": Command(settings.ImportSettings, "exchange.importing:import_model"),
    "export": Command(settings.ExportSettings, "exchange.exporting:export_model"),
    "uci": Command(settings.UciSettings, "exchange.uci:serve"),
}


def load(name: str) -> Any:
    return pkgutil.resolve_name(f"chesslm.{name}")


def parse(command: str, words: Sequence[str]) -> Any:
    """`like=FOLDER` puts that folder's settings in place of the defaults."""
    likes = [word.removeprefix("like=") for word in words if word.startswith("like=")]
    words = [word for word in words if not word.startswith("like=")]
    values = overrides.compose(command, words, COMMANDS[command].settings)
    if likes:
        typed = {word.partition("=")[0].lstrip("+") for word in words}
        values |= _inherited(command, Path(likes[-1]).expanduser(), values, typed)
    return validate(command, values)


def _inherited(command: str, folder: Path, values: dict, typed: set[str]) -> dict[str, Any]:
    if command == "study":
        raise UserError(f"For a study's own settings, give study={folder / 'config.yaml'}.")
    manifest, usual = read_manifest(folder), overrides.defaults(command)
    if manifest["kind"] != command:
        raise UserError(f"like={folder} is a {manifest['kind']} folder; expected {command}.")
    given = {"out", *typed, *(key for key in usual if values[key] != usual[key])}  # as by recipe=
    given |= {"lr_from"} if "lr" in given else set()
    keys = {key: value for key, value in read_config(folder).items() if key not in given}
    for key in keys.keys() & manifest["inputs"].keys():
        paths, digests = map(Path, as_list(keys[key])), as_list(manifest["inputs"][key])
        if [digest_of(path) for path in paths] != digests:
            raise UserError(
                f"{key}={keys[key]} is no longer what {folder} was made from: give {key}=."
            )
    return keys


def validate(command: str, values: dict[str, Any]) -> Any:
    for key, value in values.items():
        if value == "???":
            raise UserError(f"`chesslm {command}` needs {key}=.")
    try:
        return COMMANDS[command].settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        key = f"{first['loc'][0]}={first['input']}: " if first["loc"] else ""
        raise UserError(key + message) from None
