"""`rerun_from=STAGE`: set that stage's folders aside, with all that was made from them."""

import itertools
import logging
import os
from pathlib import Path
from typing import Any

from chesslm.store import index
from chesslm.store.code_history import code_version
from chesslm.store.contract import GRAPH, is_done
from chesslm.study.graph import Graph
from chesslm.study.node import log_path
from chesslm.study.summary import REPORT
from chesslm.utils import files
from chesslm.utils.errors import UserError

REPLACED = "replaced"
_MARK = "state/rerun.json"  # while it is there, the same command resumes and sets nothing aside
log = logging.getLogger(__name__)


def nodes_to_redo(graph: Graph) -> list[str]:
    """In this graph or in the stored one, whose leftovers could otherwise be reused later."""
    stage = graph.settings.rerun_from
    if stage is None:
        return []
    stages = dict.fromkeys(node.command for node in graph.nodes.values())
    if stage not in stages:
        raise UserError(f"rerun_from={stage}: this study's stages are {', '.join(stages)}.")
    stored = index.read_graph(graph.out)["nodes"] if (graph.out / GRAPH).exists() else []
    redone: dict[str, None] = {}
    for node in (*graph.to_json()["nodes"], *stored):
        if node["command"] == stage or not redone.keys().isdisjoint(node["after"]):
            redone[node["name"]] = None
    return list(redone)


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
