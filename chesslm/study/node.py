"""A node of a study: one command, which anyone can also run by hand."""

import functools
import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chesslm import commands
from chesslm.runs.errors import UserError
from chesslm.runs.settings import PATH


@dataclass(frozen=True)
class Node:
    name: str  # its folder, within the study's
    command: str
    keys: dict[str, Any]  # those that differ from the command's defaults, `out` aside
    after: list[str] = field(default_factory=list)
    flops: float = 0  # an estimate

    def settings(self, study: Path) -> Any:
        values = defaults(self.command) | self.keys | {"out": study / self.name}
        try:
            return commands.validate(self.command, values)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def arguments(self, study: Path) -> list[str]:
        paths = commands.load(commands.COMMANDS[self.command].settings).keys_marked(PATH)
        keys = self.keys | {"out": str(study / self.name)}
        return [self.command, *(f"{k}={_spell(v, k in paths)}" for k, v in keys.items())]

    def command_line(self, study: Path) -> str:
        return shlex.join(["chesslm", *self.arguments(study)])

    def log_path(self, study: Path) -> Path:
        return study / "logs" / f"{self.name}.log"


@functools.cache
def defaults(command: str) -> dict[str, Any]:
    return commands.compose(command, [])


def _spell(value: Any, is_path: bool) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(value, list):
        return f"[{','.join(_spell(item, is_path) for item in value)}]"
    if isinstance(value, str):
        return (
            value
            if is_path or value.isidentifier() or value[-1] in "kmb"
            else commands.quoted(value)
        )
    return json.dumps(value)
