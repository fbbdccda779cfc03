"""A node of a study: one command with all of its settings, which anyone can also run by hand."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from chesslm import stages
from chesslm.config.command import REQUIRED
from chesslm.config.fields import FUNCTION, INPUT, OPERATIONAL, PATH, Keys, as_list
from chesslm.config.spelling import as_text
from chesslm.store.contract import CONFIG, SUMMARIES, kind_of, read_config
from chesslm.store.index import StoredNode
from chesslm.store.writer import holds_data
from chesslm.utils.errors import UserError


@dataclass(frozen=True)
class Node:
    name: str  # its folder, within the study's
    command: str
    settings: Any
    after: list[str] = field(default_factory=list)
    size: str | None = None  # of the model that it runs

    @property
    def keys(self) -> Keys:
        return self.settings.model_dump(mode="json", exclude={"out"})

    def to_json(self) -> StoredNode:
        return {
            "name": self.name,
            "command": self.command,
            "keys": self.keys,
            "after": self.after,
            "size": self.size,
            "command_line": self.command_line(with_defaults=True),
        }

    @classmethod
    def from_json(cls, stored: StoredNode, study: Path) -> Self:
        keys = stored["keys"] | {"out": study / stored["name"]}
        settings = stages.table()[stored["command"]].with_keys(keys)
        return cls(stored["name"], stored["command"], settings, stored["after"], stored["size"])

    def functions(self) -> set[tuple[str, str]]:
        """The keys that name a function, each with that name."""
        return {(key, getattr(self.settings, key)) for key in self.settings.keys_marked(FUNCTION)}

    def command_line(self, with_defaults: bool = False) -> str:
        """For a person to run. The study itself hands its workers the settings."""
        usual = {} if with_defaults else stages.table()[self.command].default_keys()
        paths = self.settings.keys_marked(PATH)
        words = [
            f"{key}={_spell(value, key in paths)}"
            for key, value in self.settings.model_dump(mode="json").items()
            if key not in usual or value != usual[key]
        ]
        return shlex.join(["chesslm", self.command, *words])


class Nodes(dict[str, Node]):
    """A study's nodes by name, each after those that it needs."""

    def __init__(self, out: Path, reuse: Path | None, rerun_from: str | None) -> None:
        super().__init__()
        self.out, self._reuse, self._rerun_from = out, reuse, rerun_from

    def add(
        self, name: str, command: str, keys: Keys, size: str | None = None, /, **own: Any
    ) -> Node:
        """A node with the user's `keys` and the study's `own`, among which are its inputs."""
        if name in self:
            return self[name]
        for key in (key for key in own if keys.get(key) not in (None, [], REQUIRED)):
            raise UserError(f"A study sets {command}'s {key}= itself. See its --help.")
        if keys.get("overfit"):
            raise UserError(f"overfit= is for one run: chesslm {command} like=FOLDER overfit=true.")
        stage = stages.table()[command]
        values = keys | {key: self._plain(value) for key, value in own.items()}
        values["out"] = self.out / name
        if "wandb_group" in stage.settings.model_fields:
            values["wandb_group"] = keys.get("wandb_group") or self.out.name
        if command != self._rerun_from:
            values = self._settled_keys(name, command, values) | values
        try:
            settings = stage.with_keys(values)
        except UserError as error:  # a typo stops the study before anything starts
            raise UserError(f"{name}: {error}") from None
        inputs = [each for value in own.values() for each in as_list(value)]
        after = [*dict.fromkeys(each.name for each in inputs if isinstance(each, Node))]
        self[name] = Node(name, command, settings, after, size)
        return self[name]

    def begun(self, name: str) -> Path | None:
        """The node's folder, in this study or the one that it reuses, if it holds any work."""
        places = [study / name for study in (self.out, self._reuse) if study]
        return next((p for p in places if (p / CONFIG).is_file() and holds_data(p)), None)

    def _settled_keys(self, name: str, command: str, values: Keys) -> Keys:
        """Keys that the study leaves open have the values that the node's folder began with."""
        settings = stages.table()[command].settings
        fixed = {*values, *settings.keys_marked(INPUT), *settings.keys_marked(OPERATIONAL)}
        is_open = settings.model_fields.keys() - fixed and command not in SUMMARIES
        folder = self.begun(name) if is_open else None
        keys = read_config(folder) if folder and kind_of(folder) == command else {}
        return {key: value for key, value in keys.items() if key not in fixed}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, Node):
            return str(self.out / value.name)
        return str(value.absolute()) if isinstance(value, Path) else value


def _spell(value: Any, is_path: bool) -> str:
    """A value in Hydra's override grammar. The command line quotes a lone path by itself."""
    if isinstance(value, list):
        return f"[{','.join(_spell(item, False) for item in value)}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = "${" not in value if is_path else re.fullmatch(r"[\w/.:+-]+", value, re.ASCII)
    return value if is_plain else as_text(value)
