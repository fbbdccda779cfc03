"""`rerun_from=STAGE`: set that stage's folders aside, with all that was made from them."""

import contextlib
import itertools
import logging
import os
from pathlib import Path
from typing import Any

from chesslm.config.fields import as_list
from chesslm.store.code_history import code_version
from chesslm.store.contract import CONFIG, REPLACED, is_done, log_path, read_config, read_manifest
from chesslm.study.graph import Graph
from chesslm.study.summary import REPORT
from chesslm.utils import files
from chesslm.utils.errors import UserError

_MARK = "state/rerun.json"  # while it is there, the same command resumes and sets nothing aside
Parents = dict[str, tuple[str, list[str]]]
log = logging.getLogger(__name__)


def nodes_to_redo(graph: Graph) -> list[str]:
    """With the folders that earlier grids left behind, which could otherwise be reused later."""
    stage = graph.settings.rerun_from
    if stage is None:
        return []
    stages = dict.fromkeys(node.command for node in graph.nodes.values())
    if stage not in stages:
        raise UserError(f"rerun_from={stage}: this study's stages are {', '.join(stages)}.")
    parents = {node.name: (node.command, node.after) for node in graph.nodes.values()}
    parents |= _stored_folders(graph.out, parents)
    redone = [name for name, (command, _) in parents.items() if command == stage]
    for name in redone:  # it grows as it is read
        redone += [x for x, (_, after) in parents.items() if name in after and x not in redone]
    return redone


def _stored_folders(study: Path, planned: Parents) -> Parents:
    """Each folder's command, and the nodes that it was made from or is now to be made from."""
    found: Parents = {}
    for config in [*study.glob(f"*/{CONFIG}"), *study.glob(f"*/*/{CONFIG}")]:
        name = config.parent.relative_to(study).as_posix()
        with contextlib.suppress(UserError):  # a damaged folder may be the reason for the rerun
            manifest, keys = read_manifest(config.parent), read_config(config.parent)
            root = keys["out"].removesuffix(name)  # the study may have moved since
            inputs = [path for key in manifest["inputs"] for path in as_list(keys[key])]
            after = [path.removeprefix(root) for path in inputs]
            found[name] = manifest["kind"], after + planned.get(name, ("", []))[1]
    return found


def is_under_way(graph: Graph) -> bool:
    mark = graph.out / _MARK
    return mark.exists() and not is_done(graph.out) and files.read_json(mark) == _request(graph)


def set_aside(graph: Graph, names: list[str]) -> None:
    study = graph.out
    places = (study / REPLACED / str(number) for number in itertools.count(1))
    aside = next(place for place in places if not place.exists())
    for name in names:
        for source in (study / name, log_path(study, name)):
            _move(source, aside / source.relative_to(study))
    _move(study / REPORT, aside / REPORT)
    files.write_json(study / _MARK, _request(graph))
    if aside.exists():
        log.info("The old folders are in %s.", aside)


def _request(graph: Graph) -> list[Any]:
    return [graph.settings.rerun_from, code_version()]


def _move(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():  # it may be relative
        target.symlink_to(os.path.relpath(source.resolve(), target.parent.resolve()))
        source.unlink()
    else:
        source.rename(target)
