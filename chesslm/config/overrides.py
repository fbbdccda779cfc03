"""From a command's defaults in `conf/` and `key=value` words, through Hydra, to plain values."""

import contextlib
import difflib
import functools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from chesslm import domains
from chesslm.config import hydra_keys, spelling
from chesslm.config.fields import OPEN, PATH, Settings
from chesslm.utils.errors import UserError

LIKE = "like"  # a key of every command, though in no command's defaults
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


NO_CONFIGS = UsersConfigs()


@functools.cache
def defaults(command: str) -> dict[str, Any]:
    return resolve(command, compose(command, [], Settings))


def compose(
    command: str, words: Sequence[str], settings: type[Settings], configs: UsersConfigs = NO_CONFIGS
) -> dict[str, Any]:
    """The value of each key, with any `${...}` still in it."""
    _store_domains_defaults()
    hydra_keys.check_words(words)
    primary, search = _primary(command, configs), _search_path(configs)

    def composed(keys: Collection[str] | None) -> Any:
        overrides = [_as_override(command, word, settings, keys) for word in words]
        config = hydra.compose(primary, [*search, *overrides], return_hydra_config=True)
        values: Any = OmegaConf.to_container(config)
        hydra_keys.check_config(values.pop("hydra"))
        return values

    with _own_hydra():
        try:
            values = composed(None)
            # A path's ${name} is interpolated only if there turns out to be such a key.
            return composed(values) if any("${" in word for word in words) else values
        except MissingConfigException as error:
            raise UserError(_explain_missing(error)) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            known = _dotted_keys(OmegaConf.to_container(hydra.compose(command)))
            raise UserError(_explain(command, error, words, known)) from None


def resolve(command: str, values: dict[str, Any]) -> dict[str, Any]:
    """With each `${...}` replaced. A key that was added only to be referred to is dropped."""
    resolved = {key: resolve_key(values, key) for key in values}
    referred_to = set(re.findall(r"\$\{\s*\.*(\w+)", json.dumps(values, default=str)))
    variables = referred_to and referred_to - defaults(command).keys()
    return {key: value for key, value in resolved.items() if key not in variables}


def resolve_key(values: dict[str, Any], key: str) -> Any:
    if "${" not in str(values[key]):
        return values[key]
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


def keys_given(command: str, words: Sequence[str], configs: UsersConfigs) -> set[str]:
    """Those that the words or the user's configs set, even to their defaults."""
    given, usual = set(map(key_of, words)), defaults(command)
    groups = [word for word in words if word[0] == "+" and key_of(word) not in (*usual, LIKE)]
    groups = [word for word in groups if spelling.is_one_value(word.partition("=")[2])]
    groups += [word for word in words if key_of(word) == "hydra.searchpath"]
    if not groups and not configs.file:
        return given
    ConfigStore.instance().store("nothing_given", dict.fromkeys(usual, _NOT_GIVEN))
    primary = _primary(command, configs, "nothing_given")
    with _own_hydra():
        values: Any = OmegaConf.to_container(hydra.compose(primary, _search_path(configs) + groups))
    return given | {key for key in usual if values[key] != _NOT_GIVEN}


def key_of(word: str) -> str:
    """Without Hydra's +, ++ or ~."""
    return word.partition("=")[0].lstrip("+~")


def takes_paths(key: str, settings: type[Settings]) -> bool:
    """Whether this key's value is text as typed, and not in Hydra's grammar."""
    top, *inner = key.split(".")
    is_open = top in settings.keys_marked(OPEN)
    return key == LIKE or (top in settings.keys_marked(PATH) and bool(inner) == is_open)


def no_such_key(command: str, key: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"See `chesslm {command} --help`."
    return f"`chesslm {command}` has no key {key}. {hint}"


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


@functools.cache
def _store_domains_defaults() -> None:
    """Let Hydra find each domain's commands as if their defaults were files in `conf/`."""
    store = ConfigStore.instance()
    for domain in domains.every():
        for name, command in domain.commands.items():
            store.store(name, OmegaConf.create(command.defaults))
    sections = [f"{data.name}@{data.section}" for data in domains.data_commands()]
    store.store("data_sections", {"defaults": sections})


def _search_path(configs: UsersConfigs) -> list[str]:
    if configs.folder is None:
        return []
    if not configs.folder.is_dir():
        raise UserError(f"--config-dir {configs.folder} is not a folder.")
    return [f"hydra.searchpath=[{spelling.as_text(f'file://{configs.folder.absolute()}')}]"]


def _primary(command: str, configs: UsersConfigs, *between: str) -> str:
    """The config to start from. A user's is laid over the command's defaults."""
    if configs.file is None and not between:
        return command
    config = _load(configs.file) if configs.file else OmegaConf.create({})
    others = [each for each in config.get("defaults", []) if each not in (command, f"/{command}")]
    config.defaults = [command, *between, *others, *([] if "_self_" in others else ["_self_"])]
    ConfigStore.instance().store("users_config", config)
    return "users_config"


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


def _as_override(
    command: str, word: str, settings: type[Settings], keys: Collection[str] | None
) -> str:
    key, (typed_key, _, value) = key_of(word), word.partition("=")
    top, *inner = key.split(".")
    is_open = top in settings.keys_marked(OPEN)
    if word.startswith("~"):
        if top in defaults(command) and not (is_open and inner):
            raise UserError(f"{word}: this key cannot be deleted. Give it a value, or null.")
        if any(part[:1].isdigit() and not part.isdigit() for part in inner):
            raise UserError(
                f"{word}: Hydra cannot delete a key that starts with a digit. Give the keys "
                "under it other values, or leave it out of a copy of the preset."
            )
        return word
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
    if is_open:  # as a mapping, since Hydra rejects a dotted key with a part such as 100k
        if spelling.is_sweep(value):
            raise UserError(_needs_multirun(word))
        inner = [part.replace(":", r"\:") for part in inner]
        return f"++{top}=" + "".join(f"{{{part}:" for part in inner) + value + "}" * len(inner)
    return f"{typed_key}={value}"


def _dotted_keys(values: Any, prefix: str = "") -> list[str]:
    if not isinstance(values, dict):
        return []
    nested = [key for k, v in values.items() for key in _dotted_keys(v, f"{prefix}{k}.")]
    return [f"{prefix}{key}" for key in values] + nested


def _needs_multirun(word: str) -> str:
    return f"{word} has several values. Add -m to run each of them, or write a list as [a,b]."


def _explain_missing(error: MissingConfigException) -> str:
    name = error.missing_cfg_file or ""
    hydra_keys.check_words([name.rpartition("/")[0]])
    options = ", ".join(each for each in error.options or [] if each[0] != "_" and each != "file")
    return f"No preset {name}. " + (f"Choose from {options}." if options else "See --config-dir.")


def _explain(command: str, error: Exception, words: Sequence[str], known: list[str]) -> str:
    text = str(error)
    for word in words:
        key = key_of(word)
        if word in text and "multirun" in text:
            return _needs_multirun(word)
        if f"already at '{key}'" in text:
            return f"{word}: {key} exists, so leave out the +, or write ++."
        if key not in known and f"'{key}'" in text and not word.startswith("~"):
            if f"use +{word}" in text and "defaults list" in text:
                return f"{key} is a group of configs that is not in use yet: write +{word}."
            return no_such_key(command, key, known)
    first_line = text.partition("\n")[0]
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override.lstrip('+')}. Check its brackets. A value with accents "
            "or signs needs quotes, as in \"key='é!'\", and a key may have none."
        )
    return f"Cannot read the settings: {first_line}"
