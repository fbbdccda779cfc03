"""What sets some training runs apart, and the names that follow from it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from chesslm.fit.inputs import prefixes_of
from chesslm.report.tabulate import Table
from chesslm.store.contract import read_config, read_manifest

_MOST_KEYS_IN_A_NAME = 3
Differences = dict[str, dict[str, str]]  # by run and then by key, the value as it is shown


def by_path(folders: Sequence[Path]) -> dict[str, Path]:
    """Each by as much of its path as sets it apart from the others."""
    prefixes_of(folders)  # refuses a folder that is named twice
    root = os.path.commonpath([folder.resolve().parent for folder in folders])
    return {folder.resolve().relative_to(root).as_posix(): folder for folder in folders}


def differences(folders: Mapping[str, Path]) -> Differences:
    """The keys that decide a result and differ. An input is its content, wherever it lay."""
    manifests = [read_manifest(folder) for folder in folders.values()]
    deciding = [each["settings"] | each["inputs"] for each in manifests]
    configs = [read_config(folder) for folder in folders.values()]
    found: Differences = {name: {} for name in folders}
    for key in sorted({key for keys in deciding for key in keys}):
        digests = [each["functions"].get(key) or each["inputs"].get(key) for each in manifests]
        values = [(_text(keys.get(key)), d) for keys, d in zip(deciding, digests, strict=True)]
        if len(set(values)) == 1:
            continue
        is_input = any(key in each["inputs"] for each in manifests)
        given = [config.get(key) for config in configs]
        shown = [Path(value).name if is_input and value else _text(value) for value in given]
        is_ambiguous = len(set(shown)) < len(set(values))
        for own, text, digest in zip(found.values(), shown, digests, strict=True):
            own[key] = f"{text} ({digest[:6]})" if is_ambiguous and digest else text
    return found


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def names(found: Differences) -> dict[str, str]:
    """Each run by the keys in which it differs, if they are few and tell all the runs apart."""
    spelt = {run: ", ".join(map("=".join, keys.items())) for run, keys in found.items()}
    is_short = all(0 < len(keys) <= _MOST_KEYS_IN_A_NAME for keys in found.values())
    return spelt if is_short and len(set(spelt.values())) == len(found) else {r: r for r in found}


def table(found: Differences, names: Mapping[str, str]) -> Table:
    keys = list(next(iter(found.values())))
    return Table(
        "settings",
        "Where the runs differ",
        "Only keys that decide a result count. An input is compared by its content.",
        dict.fromkeys(["Run", "Folder", *keys], "text"),
        [[names[run], run, *own.values()] for run, own in found.items()] if keys else [],
        is_wide=True,
        if_empty="In no key and no input.",
    )
