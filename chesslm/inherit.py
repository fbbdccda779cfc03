"""The keys that a command takes from a stored folder: its own `out=`, or `like=` or `branch=`."""

from pathlib import Path
from typing import Any

from chesslm.config.command import Command
from chesslm.config.fields import OPERATIONAL, Keys, WriterSettings
from chesslm.config.spelling import escaped
from chesslm.store import index
from chesslm.store.contract import (
    CONFIG,
    GRAPH,
    check_kind,
    find_checkpoint,
    kind_of,
    read_config,
    read_manifest,
    run_of_checkpoint,
)
from chesslm.store.moved import keys_with_inputs_found
from chesslm.store.writer import holds_data
from chesslm.train.rl import algorithms
from chesslm.utils.errors import UserError

# What a cooldown may change while its trunk stays as it is.
_OF_ONE_SEGMENT = {"out", "tokens", "target_loss", "val_tokens", "overfit"}


def resumed(command: Command, out: Path, given: Keys) -> Keys:
    """The keys of the work in `out`, apart from those that only say how to run it this time."""
    settings = command.settings
    if not issubclass(settings, WriterSettings) or settings.redo_when_stale:
        return {}
    if settings.always_reruns or not _has_begun(out, command.name):
        return {}
    keys = read_config(out) if settings.is_index else _keys_of(out, given)
    # A command without overfit= asks for a result, and must not be handed a check in its place.
    skipped = {*settings.keys_marked(OPERATIONAL), "overfit"}
    return {key: keys[key] for key in keys if key not in skipped}


def _has_begun(out: Path, kind: str) -> bool:
    """Until something has been made, a corrected command starts afresh."""
    if not (out / CONFIG).is_file() or kind_of(out) != kind:
        return False
    if kind != "study":
        return holds_data(out)
    nodes = index.read_graph(out)["nodes"] if (out / GRAPH).exists() else []
    return any(holds_data(out / node["name"]) for node in nodes)


def like(command: Command, folder: Path, given: Keys) -> Keys:
    """The keys that made `folder`, or the run that holds that checkpoint."""
    folder = run_of_checkpoint(folder) or folder if "branch" in given else folder
    check_kind(f"like={folder}", read_manifest(folder)["kind"], command.name)
    keys = _keys_of(folder, given)
    if command.name == "pretrain" and keys["init"] and "init" not in given:
        _refuse_change_to_trunk(command, folder, keys, given)
    if command.name == "rl" and keys["branch"] and "step" in given and "branch" not in given:
        parent = run_of_checkpoint(Path(keys["branch"])) or Path(keys["branch"])
        keys["branch"] = str(find_checkpoint(parent, given["step"])[0])
    del keys["out"]
    return keys


def branch_point(branch: Path, step: Any) -> Keys:
    checkpoint, step = find_checkpoint(branch, step)
    return {"branch": escaped(str(checkpoint)), "step": step}


def _keys_of(folder: Path, given: Keys) -> Keys:
    """Less those that only followed from a key which is now given, or that would override it."""
    replaced = {"lr_from": None} if "lr" in given and "lr_from" in read_config(folder) else {}
    keys = keys_with_inputs_found(folder, given | replaced) | replaced
    if given.get("epochs") not in (None, keys.get("epochs")):
        keys["tokens"] = None
    is_other_algorithm = given.get("algorithm") not in (None, keys.get("algorithm"))
    return algorithms.left_open(keys) if is_other_algorithm and "algorithm" in keys else keys


def _refuse_change_to_trunk(command: Command, folder: Path, keys: Keys, given: Keys) -> None:
    """Or the result would be reported for a key that most of its training never had."""
    free = {*_OF_ONE_SEGMENT, *command.settings.keys_marked(OPERATIONAL)}
    used = keys | ({"lr": None} if read_config(folder)["lr_from"] else {})  # a picked rate
    changed = [key for key in given if key in keys.keys() - free and given[key] != used[key]]
    if not changed:
        return
    trunk = Path(keys["init"])
    share = 1 - read_config(trunk)["tokens"] / keys["tokens"]
    whole = f"add init=null cooldown_share={share:.6g}"
    if read_manifest(trunk)["inputs"]["games"] != read_manifest(folder)["inputs"]["games"]:
        whole = "repeat that trunk first, since it read other data, and give the new one as init="
    raise UserError(
        f"{folder} goes on from the trunk {trunk}, which {changed[0]}= would not change. "
        f"To train the whole run with it, {whole}. To change only this last part, add init={trunk}."
    )
