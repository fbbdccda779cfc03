"""Which of a study's nodes have work to do, judged by what their folders hold."""

import glob
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from chesslm.config.fields import GROWS, INPUT, as_list
from chesslm.store.contract import SUMMARIES, is_done
from chesslm.store.node_states import MENDING, damage_in
from chesslm.store.writer import holds_data, is_up_to_date
from chesslm.study.graph import Graph
from chesslm.study.node import Node
from chesslm.study.orphans import explain_orphan
from chesslm.utils.errors import OtherSettings, UserError

log = logging.getLogger(__name__)
_REUSE_LESS = (
    "Add study=THAT_STUDY/config.yaml for its settings, or give an earlier reuse_through=."
)


def pending_nodes(
    graph: Graph, stale: Collection[str] = (), reused: Mapping[str, Path] = {}
) -> list[Node]:
    """The nodes that have work to do. One that holds other work is refused here, at once."""
    pending: dict[str, Node] = {}
    for node in graph.nodes.values():
        folder = reused.get(node.name, graph.out / node.name)
        unmade = [name for name in node.after if name in pending]
        # A run that goes back to an earlier length is again what these were made from.
        is_waiting = unmade and all(_has_other_length(graph, name, stale) for name in unmade)
        if node.command in SUMMARIES or node.name in stale or is_waiting:
            pending[node.name] = node
        elif unmade and is_done(folder) and node.name in reused:
            raise UserError(f"{folder} is done, but not from {unmade[0]}. {_REUSE_LESS}")
        elif unmade and is_done(folder):
            raise UserError(explain_orphan(graph, node, unmade[0]))
        elif unmade or not _is_node_done(graph, node, reused):
            pending[node.name] = node
    return list(pending.values())


def can_go_on(graph: Graph, reused: Mapping[str, Path]) -> bool:
    """Whether all that the study holds is what it now asks for."""
    try:
        pending_nodes(graph, (), reused)
    except UserError:
        return False
    return True


def _has_other_length(graph: Graph, name: str, stale: Collection[str]) -> bool:
    can_grow = graph.nodes[name].settings.keys_marked(GROWS)
    return bool(can_grow) and name not in stale and holds_data(graph.out / name)


def _is_node_done(graph: Graph, node: Node, reused: Mapping[str, Path]) -> bool:
    """A node that is about to be copied is looked at where it lies now."""
    settings = node.settings
    places = {graph.out / name: reused[name] for name in (node.name, *node.after) if name in reused}

    def placed(value: Any) -> Any:
        return list(map(placed, value)) if isinstance(value, list) else places.get(value, value)

    paths = {key: placed(getattr(settings, key)) for key in ["out", *settings.keys_marked(INPUT)]}
    if graph.settings.dry_run and not is_done(paths["out"]) and _warn_of_missing(paths):
        return False
    try:
        is_current = is_up_to_date(node.command, settings.model_copy(update=paths))
    except UserError as error:
        if node.name in reused:
            headline = f"{reused[node.name]} cannot be reused. {_REUSE_LESS}"
        elif isinstance(error, OtherSettings):
            advice = f"Choose another out=, or add rerun_from={node.command} to make it again."
            headline = f"{paths['out']} has other settings. {advice}"
        else:
            raise
        changes = str(error).splitlines()[1:] or [str(error)]
        raise UserError("\n".join([headline, *changes])) from None
    if is_current and (damage := damage_in(paths["out"])):
        raise UserError(f"{paths['out']} is damaged: {damage}. {MENDING}")
    return is_current


def _warn_of_missing(paths: dict[str, Any]) -> bool:
    """A dry run may come before the data have been fetched, so that is no reason to refuse it."""
    inputs = [path for key in paths.keys() - {"out"} for path in as_list(paths[key])]
    missing = [str(path) for path in sorted(inputs) if not _exists(path)]
    if missing:
        log.warning("Warning: the real command would stop: no file at %s.", ", ".join(missing))
    return bool(missing)


def _exists(path: Path) -> bool:
    return str(path) == "-" or path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207
