"""What the user gave: `key=value` words and config files, read by Hydra into plain values."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from chesslm.config import hydra_keys, spelling
from chesslm.config.command import Command, dotted
from chesslm.config.fields import OPEN, PATH, Keys, Settings
from chesslm.utils.errors import UserError

LIKE = "like"  # a key of every command, though in no command's defaults
_GROUPS = {"study": "study", "pretrain": "recipe"}  # the folder in `conf/` that each may pick from
_NOT_GIVEN = "<not given>"


class UsersConfigs(NamedTuple):
    """Hydra's `--config-dir` and `--config-name`."""

    folder: Path | None = None
    name: str | None = None

    @property
    def file(self) -> Path | None:
        if self.name is None:
            return None
        suffix = "" if self.name.endswith((".yaml", ".yml")) else ".yaml"
        return (self.folder or Path()) / f"{self.name}{suffix}"


class Given(NamedTuple):
    keys: Keys  # only those that were given, even at their defaults, with any `${...}` still in
    group: str | None  # the file that was picked from the command's group


NO_CONFIGS = UsersConfigs()


def read(command: Command, words: Sequence[str], configs: UsersConfigs) -> Given:
    """Hydra lays the words over a config that has every key and no value."""
    hydra_keys.check_words(words)
    blank = _blank(command.default_keys())
    _store_primary(command, blank, configs)

    def composed(keys: Collection[str] | None) -> tuple[Keys, Keys]:
        overrides = [_as_override(word, command.settings, keys) for word in words]
        config = hydra.compose("primary", _search_path(configs) + overrides, True)
        values: Any = OmegaConf.to_container(config)
        return values, values.pop("hydra")

    with _own_hydra():
        try:
            values, own = composed(None)
            # A path's ${name} is interpolated only if there turns out to be such a key.
            if any("${" in word for word in words):
                values, own = composed(values)
        except MissingConfigException as error:
            raise UserError(_explain_missing(error)) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(_explain(command, error, words)) from None
    hydra_keys.check_config(own)
    return Given(_given(values), own["runtime"]["choices"].get(_GROUPS.get(command.name)))


def presets() -> list[str]:
    names = (path.name for path in resources.files("chesslm.conf.study").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if not name.startswith("_"))


def resolve(command: Command, values: Keys) -> Keys:
    """With each `${...}` replaced. A key that was added only to be referred to is dropped."""
    referred_to = set(re.findall(r"\$\{\s*\.*(\w+)", json.dumps(values, default=str)))
    variables = referred_to - command.default_keys().keys()
    return {key: resolve_key(values, key) for key in values if key not in variables}


def resolve_key(values: Keys, key: str) -> Any:
    if "${" not in str(values.get(key)):
        return values.get(key)
    try:
        value = OmegaConf.create(values)[key]
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except InterpolationToMissingValueError:
        raise UserError(f"{key}={values[key]} refers to a key that has no value yet.") from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        if "HydraConfig" in cause:
            cause = "${hydra:...} is not available. Name a key instead, as in ${seed}"
        raise UserError(f"Cannot resolve {error.full_key or key}: {cause}.") from None


def without(values: Keys, word: str, settings: type[Settings]) -> Keys:
    """Hydra's `~key`, for an entry of a mapping such as a study's `arms`."""
    top, _, entry = key_of(word).partition(".")
    if top not in settings.keys_marked(OPEN) or not entry:
        raise UserError(f"{word}: this key cannot be deleted. Give it a value, or null.")
    return values | {top: _without(values[top], entry)}


def _without(keys: Keys, entry: str) -> Keys:
    """An entry that is not there is no mistake, so that the same command can be run again."""
    kept = {}
    for key, value in keys.items():
        if isinstance(value, dict) and entry.startswith(f"{key}."):
            if rest := _without(value, entry.removeprefix(f"{key}.")):
                kept[key] = rest
        elif key != entry:
            kept[key] = value
    return kept


def key_of(word: str) -> str:
    """Without Hydra's +, ++ or ~."""
    return word.partition("=")[0].lstrip("+~")


def takes_paths(key: str, settings: type[Settings]) -> bool:
    """Whether this key's value is text as typed, and not in Hydra's grammar."""
    top, *inner = key.split(".")
    is_open = top in settings.keys_marked(OPEN)
    return key == LIKE or (top in settings.keys_marked(PATH) and bool(inner) == is_open)


def _blank(keys: Keys) -> Keys:
    return {key: _blank(x) if isinstance(x, dict) else _NOT_GIVEN for key, x in keys.items()}


def _given(values: Keys) -> Keys:
    found = {key: _given(x) if isinstance(x, dict) else x for key, x in values.items()}
    return {key: x for key, x in found.items() if x not in (_NOT_GIVEN, {})}


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """A program that calls `chesslm.run` may be a Hydra application itself."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("chesslm.conf", version_base="1.3"):
            yield
    finally:
        if callers:
            GlobalHydra.instance().initialize(callers)


def _search_path(configs: UsersConfigs) -> list[str]:
    if configs.folder is None:
        return []
    if not configs.folder.is_dir():
        raise UserError(f"--config-dir {configs.folder} is not a folder.")
    return [f"hydra.searchpath=[{spelling.as_text(f'file://{configs.folder.absolute()}')}]"]


def _store_primary(command: Command, blank: Keys, configs: UsersConfigs) -> None:
    """The config that Hydra starts from: a user's own, if any, over the blank one."""
    group = [{_GROUPS[command.name]: None}] if command.name in _GROUPS else []
    ConfigStore.instance().store("blank", {"defaults": ["_self_", *group]} | blank)
    config = _load(configs.file) if configs.file else OmegaConf.create({})
    own = (command.name, f"/{command.name}")
    others = [each for each in config.get("defaults", []) if each not in own]
    config.defaults = ["blank", *others, *([] if "_self_" in others else ["_self_"])]
    ConfigStore.instance().store("primary", config)


def _load(path: Path) -> DictConfig:
    if not path.is_file():
        raise UserError(f"No file at {path}.")
    try:
        config = OmegaConf.load(path)
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(config, DictConfig):
        raise UserError(f"{path} must hold keys and their values, not a list.")
    return config


def _as_override(word: str, settings: type[Settings], keys: Collection[str] | None) -> str:
    key, (typed_key, _, value) = key_of(word), word.partition("=")
    top, *inner = key.split(".")
    if not value or not key:
        raise UserError(f"Expected key=value, got {word!r}.")
    if not key.isascii() or not all(key.split(".")):
        raise UserError(f"{key}: write a key in ASCII letters, digits, _ and -, joined by dots.")
    if key == "study" and value.endswith((".yaml", ".yml")):
        ConfigStore.instance().store("file", _load(Path(value)), "study", package="_global_")
        return "study=file"
    if takes_paths(key, settings):
        value = spelling.paths_as_typed(value, keys)
    if key == LIKE:
        return f"++{key}={value}"
    if top in settings.keys_marked(OPEN):  # as a mapping, since Hydra rejects a key such as a.100k
        if spelling.is_sweep(value):
            raise UserError(_needs_multirun(word))
        inner = [part.replace(":", r"\:") for part in inner]
        return f"++{top}=" + "".join(f"{{{part}:" for part in inner) + value + "}" * len(inner)
    return f"{typed_key}={value}"


def _needs_multirun(word: str) -> str:
    return f"{word} has several values. Add -m to run each of them, or write a list as [a,b]."


def _explain_missing(error: MissingConfigException) -> str:
    name = error.missing_cfg_file or ""
    hydra_keys.check_words([name.rpartition("/")[0]])
    options = ", ".join(each for each in error.options or [] if each[0] != "_" and each != "file")
    return f"No preset {name}. " + (f"Choose from {options}." if options else "See --config-dir.")


def _explain(command: Command, error: Exception, words: Sequence[str]) -> str:
    text, known = str(error), [*command.default_keys(), *dotted(command.default_keys())]
    for word in words:
        key = key_of(word)
        if word in text and "multirun" in text:
            return _needs_multirun(word)
        if f"already at '{key}'" in text:
            return f"{word}: {key} exists, so leave out the +, or write ++."
        if key not in known and f"'{key}'" in text:
            if f"use +{word}" in text and "defaults list" in text:
                return f"{key} is a group of configs that is not in use yet: write +{word}."
            return command.no_such_key(key, known)
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override.lstrip('+')}. Check its brackets. A value with accents "
            "or signs needs quotes, as in \"key='é!'\", and a key may have none."
        )
    return f"Cannot read the settings: {text.splitlines()[0]}"
