"""A node of a study: one command, which anyone can also run by hand."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chesslm import commands
from chesslm.config.fields import FUNCTION, PATH
from chesslm.config.overrides import defaults
from chesslm.config.spelling import as_text
from chesslm.utils.errors import UserError


@dataclass(frozen=True)
class Node:
    name: str  # its folder, within the study's
    command: str
    keys: dict[str, Any]  # those that differ from the command's defaults, `out` aside
    after: list[str] = field(default_factory=list)
    size: str | None = None  # of the model that it runs

    def settings(self, study: Path) -> Any:
        values = defaults(self.command) | self.keys | {"out": study / self.name}
        try:
            return commands.validate(self.command, values)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def arguments(self, study: Path) -> list[str]:
        paths = commands.settings_class(self.command).keys_marked(PATH)
        keys = self.keys | {"out": str(study / self.name)}
        return [self.command, *(f"{k}={_spell(v, k in paths)}" for k, v in keys.items())]

    def functions(self) -> set[tuple[str, str]]:
        """The keys that name another function than the default, each with that name."""
        keys = commands.settings_class(self.command).keys_marked(FUNCTION)
        return {(key, self.keys[key]) for key in keys if key in self.keys}

    def command_line(self, study: Path) -> str:
        return shlex.join(["chesslm", *self.arguments(study)])


class Nodes(dict[str, Node]):
    """A study's nodes by name, each after those that it needs."""

    def __init__(self, out: Path) -> None:
        super().__init__()
        self.out = out

    def add(
        self, name: str, command: str, keys: dict[str, Any], size: str | None = None, /, **own: Any
    ) -> Node:
        """A node with the user's `keys` and the study's `own`, among which are its inputs."""
        if name in self:
            return self[name]
        usual = defaults(command)
        for key in keys.keys() & {*own, "out"}:
            if keys[key] != usual[key]:
                raise UserError(f"A study sets {command}'s {key}= itself. See its --help.")
        if keys.get("overfit"):
            raise UserError(f"overfit= is for one run: chesslm {command} like=FOLDER overfit=true.")
        values = keys | {key: self._plain(value) for key, value in own.items()}
        if "wandb_group" in usual:
            values["wandb_group"] = keys.get("wandb_group") or self.out.name
        inputs = [
            each
            for value in own.values()
            for each in (value if isinstance(value, list) else [value])
        ]
        after = [*dict.fromkeys(each.name for each in inputs if isinstance(each, Node))]
        changed = {key: value for key, value in values.items() if value != usual.get(key)}
        self[name] = Node(name, command, changed, after, size)
        self[name].settings(self.out)  # a typo stops the study before anything starts
        return self[name]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, Node):
            return str(self.out / value.name)
        return str(value.absolute()) if isinstance(value, Path) else value


def log_path(study: Path, name: str) -> Path:
    return study / "logs" / f"{name}.log"


def _spell(value: Any, is_path: bool) -> str:
    """A value in Hydra's override grammar. The command line quotes a lone path by itself."""
    if isinstance(value, list):
        return f"[{','.join(_spell(item, False) for item in value)}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = "${" not in value if is_path else re.fullmatch(r"[\w/.:+-]+", value, re.ASCII)
    return value if is_plain else as_text(value)
