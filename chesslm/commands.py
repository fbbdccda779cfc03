"""Every command, and the one place where its settings are resolved.

A key's value is the first of these that has one:

1. what the user gave, in words or in a config file;
2. the keys of the folder given as `like=`, or else as `branch=`;
3. the keys of `out=`, if work has begun there;
4. for a study, its preset;
5. the command's defaults in `conf/`.
"""

import contextlib
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chesslm import inherit, stages
from chesslm.config import overrides
from chesslm.config.command import REQUIRED, Command, dotted, load_keys, merged, read_conf
from chesslm.config.fields import Keys, as_list
from chesslm.config.overrides import LIKE, NO_CONFIGS, UsersConfigs
from chesslm.config.spelling import escaped, python_value
from chesslm.doctor.settings import DoctorSettings
from chesslm.exchange.settings import ExportSettings
from chesslm.fit.settings import PlanSettings
from chesslm.report.settings import ShowSettings
from chesslm.stages import core_command
from chesslm.store import migrate
from chesslm.store.contract import CONFIG, kind_of, read_config
from chesslm.study.sections import refuse_unused, study_command, without_own_keys
from chesslm.study.settings import DEFAULT_PRESET, StatusSettings
from chesslm.tasks import domains
from chesslm.utils.errors import UserError
from chesslm.verify.settings import VerifySettings

log = logging.getLogger(__name__)


@functools.cache
def table() -> dict[str, Command]:
    found = [
        study_command(),
        *stages.table().values(),
        core_command("plan", PlanSettings, "fit.plan:plan", "fit.plan:present"),
        core_command("show", ShowSettings, "report.show:show"),
        core_command("status", StatusSettings, "study.status:status"),
        core_command("cancel", StatusSettings, "study.slurm.launcher:cancel"),
        core_command("verify", VerifySettings, "verify.check:verify"),
        core_command("doctor", DoctorSettings, "doctor.checkup:doctor", "doctor.checkup:present"),
        core_command("export", ExportSettings, "exchange.exporting:export_model"),
        *(each for domain in domains.every() for each in domain.other_commands),
    ]
    return {command.name: command for command in found}


def get(name: str) -> Command:
    if name not in table():
        raise UserError(f"No command {name!r}. Choose from {', '.join(table())}.")
    return table()[name]


def parse(name: str, words: Sequence[str], configs: UsersConfigs = NO_CONFIGS) -> Any:
    command = get(name)
    return command.with_keys(overrides.resolve(command, configure(command, words, configs)))


def configure(command: Command, words: Sequence[str], configs: UsersConfigs) -> Keys:
    """Each key's value, unchecked and with any `${...}` still in it."""
    deletions = [word for word in words if word.startswith("~")]
    words = [word for word in words if word not in deletions]
    try:
        if command.name == "study":
            values = _of_study(command, words, configs)
        else:
            values = _of_one_command(command, words, configs)
    except RecursionError:
        raise UserError(
            "The settings are nested too deeply, or a preset includes itself."
        ) from None
    for word in deletions:
        values = overrides.without(values, word, command.settings)
    return values


def _of_one_command(command: Command, words: Sequence[str], configs: UsersConfigs) -> Keys:
    given = overrides.read(command, words, configs).keys
    defaults = command.default_keys()
    typed = defaults | given
    like, branch = (overrides.resolve_key(typed, key) for key in (LIKE, "branch"))
    if branch:  # known by its checkpoint, so the run may go on
        given |= inherit.branch_point(_path(branch), overrides.resolve_key(typed, "step"))
    if like or branch:
        own = inherit.like(command, _path(like or given["branch"]), given)
    else:
        own = _own_keys(command, typed, given)
        _note_kept(command, typed, own, given)
    _refuse_retired(given, own)
    return {key: value for key, value in (defaults | escaped(own) | given).items() if key != LIKE}


def _of_study(command: Command, words: Sequence[str], configs: UsersConfigs) -> Keys:
    """A built-in preset only begins a study. A user's own file is given, like their words."""
    named = next((word[6:] for word in reversed(words) if word.startswith("study=")), "")
    is_built_in = named in (*overrides.presets(), *migrate.RETIRED_PRESETS)
    is_a_studys = Path(named).name == CONFIG and kind_of(Path(named).parent) == "study"
    if is_built_in or is_a_studys:
        words = [word for word in words if not word.startswith("study=")]
    given, users_preset = overrides.read(command, words, configs)
    if LIKE in given:
        raise UserError(f"For a study's own settings, give study={given[LIKE]}/{CONFIG}.")

    preset = named or users_preset or DEFAULT_PRESET
    defaults = command.default_keys() | {"preset": escaped(preset)}
    if preset in migrate.RETIRED_PRESETS:
        defaults["out"] = f"out/{preset}"
    elif is_a_studys:
        defaults |= escaped(read_config(Path(named).parent))
    elif not users_preset:
        defaults = merged(defaults, _keys_of_preset(preset))
    own = _own_keys(command, merged(defaults, given), given)
    if not own and named in migrate.RETIRED_PRESETS:
        raise UserError(f"study={named} is gone. CHANGELOG.md says what takes its place.")
    if is_built_in and own.get("preset") not in (None, named):
        raise UserError(f"That study began with study={own['preset']}. Choose another out=.")
    _refuse_retired(given, own)
    is_from_preset = own.get("preset") in overrides.presets()
    usual = merged(command.default_keys(), _keys_of_preset(own["preset"])) if is_from_preset else {}
    _note_kept(command, merged(usual or defaults, given), own, given)
    # Its own mappings replace the preset's whole, or the preset's arms would be added to them.
    start = defaults if is_a_studys else defaults | escaped(own)
    values = merged(without_own_keys(start), given)
    refuse_unused(values, given)
    return values


def _keys_of_preset(name: str) -> Keys:
    return load_keys(read_conf(f"study/{name}"), "study/")


def _own_keys(command: Command, values: Keys, given: Keys) -> Keys:
    """Those of the work that has begun in `out=`, if there is any."""
    out = None
    with contextlib.suppress(UserError):  # --cfg job prints even an out= that cannot be resolved
        out = overrides.resolve_key(values, "out")
    return {} if out in (None, REQUIRED) else inherit.resumed(command, _path(out), given)


def _note_kept(command: Command, values: Keys, own: Keys, given: Keys) -> None:
    """Say where the folder's `own` keys differ from the `values` that a new folder would get."""
    if not own:
        return
    usual = dotted(command.settings.filled_in(overrides.resolve(command, values)))
    differing = {key: value for key, value in dotted(own).items() if value != usual.get(key)}
    if kept := sorted(differing.keys() - {*dotted(given), "preset"}):
        words = (f"{key}={python_value(key, differing[key])}".replace("'", "") for key in kept)
        log.info("The folder keeps its own %s.", " ".join(words))


def _refuse_retired(given: Keys, own: Keys) -> None:
    for key, value in dotted(given).items():
        if key.endswith("format"):
            names, held = ({*map(str, as_list(x))} for x in (value, dotted(own).get(key)))
            for name in migrate.RETIRED_FORMATS.keys() & (names - held):
                raise UserError(f"{key}: {name} is gone. Give {migrate.RETIRED_FORMATS[name]}.")


def _path(value: Any) -> Path:
    return Path(str(value)).expanduser()
