"""A command: its keys, their defaults, and the step from plain values to typed settings."""

import difflib
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from pydantic import ValidationError

from chesslm.config.fields import Keys, Settings
from chesslm.utils.errors import UserError

REQUIRED = "???"


@dataclass(frozen=True, kw_only=True)
class Command:
    name: str  # also the kind of the folders that it writes
    settings: type[Settings]
    run: Callable[..., Any]  # takes the settings, and the output folder if it writes one
    defaults: str  # commented YAML, which `--help` prints. Its first line sums the command up
    present: Callable[[Any, Path], None] | None = None  # prints the result; the default is JSON
    sections: Mapping[str, "Command"] = field(default_factory=dict)  # whose keys it also takes

    def default_keys(self) -> Keys:
        sections = {name: each.default_keys() for name, each in self.sections.items()}
        return load_keys(self.defaults) | sections

    def with_keys(self, keys: Keys) -> Any:
        """Typed settings. Keys that are left out have their defaults."""
        keys = self.default_keys() | keys
        for key, value in keys.items():
            if value == REQUIRED:
                raise UserError(f"`chesslm {self.name}` needs {key}=.")
            if key not in self.settings.model_fields and key not in self.sections:
                raise UserError(self.no_such_key(key, self.default_keys()))
        try:
            return self.settings(**self.settings.filled_in(keys))
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ")
            place = first["loc"] if first["type"] == "dict_type" else first["loc"][:1]
            key = f"{'.'.join(map(str, place))}={first['input']}: " if place else ""
            raise UserError(key + message) from None

    def no_such_key(self, key: str, known: Collection[str]) -> str:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"See `chesslm {self.name} --help`."
        return f"`chesslm {self.name}` has no key {key}. {hint}"


def read_conf(name: str) -> str:
    return (resources.files("chesslm.conf") / f"{name}.yaml").read_text(encoding="utf-8")


@functools.cache
def load_keys(text: str, folder: str = "") -> Keys:
    """A YAML file's keys, over those of the files in `conf/` that its `defaults` list names."""
    own: Any = OmegaConf.to_container(OmegaConf.create(text))
    names = [each for each in own.pop("defaults", []) if each != "_self_"]
    shared = [load_keys(read_conf(folder + name), folder) for name in names]
    return functools.reduce(merged, [*shared, own])


def merged(under: Keys, over: Keys) -> Keys:
    """Mappings are merged, at any depth. Keys of `over` come last, and win."""
    keys = {key: value for key, value in under.items() if key not in over}
    for key, value in over.items():
        are_mappings = isinstance(value, dict) and isinstance(under.get(key), dict)
        keys[key] = merged(under[key], value) if are_mappings else value
    return keys


def dotted(keys: Keys, prefix: str = "") -> Keys:
    """{"rl": {"lr": x}} as {"rl.lr": x}."""
    flat: Keys = {}
    for key, value in keys.items():
        is_nested = isinstance(value, dict)
        flat |= dotted(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
    return flat
