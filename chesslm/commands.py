"""The table of commands, and the step from `key=value` words to typed settings."""

import difflib
import pkgutil
import re
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

from chesslm.runs.errors import UserError

if TYPE_CHECKING:
    from chesslm.runs.settings import Settings


class Command(NamedTuple):
    """Names within `chesslm`, imported only when needed: most commands never load torch."""

    settings: str
    run: str
    present: str | None = None  # prints the result; the default is JSON
    check: str | None = None  # runs before `out` is touched, and says whether there is work to do


COMMANDS = {
    "study": Command(
        "study.settings:StudySettings",
        "study.run:run_study",
        "study.results:present",
        "study.run:check",
    ),
    "games": Command("data.settings:GamesSettings", "data.games:prepare_games"),
    "puzzles": Command("data.settings:PuzzlesSettings", "data.puzzles:prepare_puzzles"),
    "text": Command("data.settings:TextSettings", "data.text:prepare_text"),
    "problems": Command("data.settings:ProblemsSettings", "data.problems:prepare_problems"),
    "show": Command("data.settings:ShowSettings", "data.show:show"),
    "pretrain": Command("train.settings:PretrainSettings", "train.pretrain:pretrain"),
    "traces": Command("tasks.settings:TracesSettings", "train.traces:write_traces"),
    "sft": Command("train.settings:SftSettings", "train.sft:finetune"),
    "rl": Command("train.settings:RlSettings", "train.rl:reinforce"),
    "rates": Command("train.settings:RatesSettings", "train.rates:pick_rate"),
    "eval": Command("measure.settings:EvalSettings", "measure.evaluate:evaluate"),
    "analyze": Command("measure.settings:AnalyzeSettings", "measure.analyze:analyze"),
    "fit": Command("laws.settings:FitSettings", "laws.fit:fit", "laws.fit:present"),
    "plan": Command("laws.settings:PlanSettings", "laws.plan:plan", "laws.plan:present"),
    "report": Command(
        "report.settings:ReportSettings", "report.page:report", "report.page:present"
    ),
    "status": Command("study.settings:StatusSettings", "study.status:status"),
    "cancel": Command("study.settings:StatusSettings", "study.slurm:cancel"),
    "verify": Command("measure.settings:VerifySettings", "measure.verify:verify"),
    "import": Command("exchange.settings:ImportSettings", "exchange.importing:import_model"),
    "export": Command("exchange.settings:ExportSettings", "exchange.exporting:export_model"),
    "uci": Command("exchange.settings:UciSettings", "exchange.uci:serve"),
}


def load(name: str) -> Any:
    return pkgutil.resolve_name(f"chesslm.{name}")


def defaults_text(command: str) -> str:
    return (resources.files("chesslm.conf") / f"{command}.yaml").read_text(encoding="utf-8")


def compose(command: str, words: list[str]) -> dict[str, Any]:
    """The command's defaults under Hydra overrides."""
    import hydra
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    overrides = [_as_override(word, load(COMMANDS[command].settings)) for word in words]
    with hydra.initialize_config_module("chesslm.conf", version_base="1.3"):
        try:
            values: Any = OmegaConf.to_container(hydra.compose(command, overrides), resolve=True)
        except MissingConfigException as error:
            options = ", ".join(name for name in error.options or [] if name[0] != "_")
            raise UserError(f"No preset {error.missing_cfg_file}. Choose from {options}.") from None
        except (HydraException, OmegaConfBaseException) as error:
            known = _dotted_keys(OmegaConf.to_container(hydra.compose(command)))
            raise UserError(_explain(command, str(error), words, known)) from None
    return values


def validate(command: str, values: dict[str, Any]) -> "Settings":
    from pydantic import ValidationError

    for key, value in values.items():
        if value == "???":
            raise UserError(f"`chesslm {command}` needs {key}=.")
    try:
        return load(COMMANDS[command].settings)(**values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        key = f"{first['loc'][0]}={first['input']}: " if first["loc"] else ""
        raise UserError(key + message) from None


def quoted(text: str) -> str:
    """Hydra's grammar rejects spaces, commas and accents in a value unless it is quoted."""
    from hydra.core.override_parser.types import Quote, QuotedString

    if text[:1] in ("'", '"') and text[-1] == text[0]:
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _as_override(word: str, settings: "type[Settings]") -> str:
    import yaml
    from hydra.core.config_store import ConfigStore
    from omegaconf import OmegaConf

    from chesslm.runs.settings import OPEN, PATH

    key, _, value = word.partition("=")
    if not value:
        raise UserError(f"Expected key=value, got {word!r}.")
    if key == "study" and value.endswith((".yaml", ".yml")):
        try:
            preset = OmegaConf.load(value)
        except yaml.YAMLError as error:
            raise UserError(f"{value}: {' '.join(str(error).split())}") from None
        ConfigStore.instance().store("file", preset, "study", package="_global_")
        return "study=file"
    top, *inner = key.split(".")
    if top in settings.keys_marked(OPEN):
        # As a mapping, since Hydra rejects a dotted key with a part such as 100k.
        value = quoted(value) if top == "analyses" and inner else value
        return f"++{top}=" + "".join(f"{{{part}:" for part in inner) + value + "}" * len(inner)
    if key not in settings.keys_marked(PATH) or value in ("null", "[]"):
        return word
    if value.startswith("[") and value.endswith("]"):
        items = re.findall(r"'(?:\\.|[^'])*'|[^,\s][^,]*", value[1:-1])
        return f"{key}=[{','.join(quoted(item.strip()) for item in items)}]"
    return f"{key}={quoted(value)}"


def _dotted_keys(values: Any, prefix: str = "") -> list[str]:
    if not isinstance(values, dict):
        return []
    nested = [key for k, v in values.items() for key in _dotted_keys(v, f"{prefix}{k}.")]
    return [f"{prefix}{key}" for key in values] + nested


def _explain(command: str, error: str, words: list[str], known: list[str]) -> str:
    for key in (word.partition("=")[0] for word in words):
        if key not in known and f"'{key}'" in error:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"See `chesslm {command} --help`."
            return f"`chesslm {command}` has no key {key}. {hint}"
    return f"Cannot read the settings: {error.splitlines()[0]}"
