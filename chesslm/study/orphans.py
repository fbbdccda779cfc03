"""Finished folders whose input is gone, or is no longer what the study asks for."""

from collections import Counter
from typing import Any

from chesslm.config.fields import OPERATIONAL, PATH
from chesslm.store import index
from chesslm.store.contract import GRAPH, SUMMARIES, is_done
from chesslm.study.graph import Graph
from chesslm.study.node import Node


def explain_orphan(graph: Graph, orphan: Node, parent: str) -> str:
    """One refusal for all of them, with each way to go on."""
    deleted = _deleted(graph)
    causes = [node.name for node in deleted] if graph.nodes[parent] in deleted else [parent]
    stages = Counter(node.command for node in _finished_from(graph, causes))
    listed = ", ".join(f"{count} {stage}" for stage, count in stages.items())
    redo = f"add rerun_from={orphan.command}, which sets the old folders aside"
    if graph.nodes[parent] not in deleted:
        return (
            f"{graph.out / orphan.name} is done, but not from {parent}, which is new or changed. "
            f"These finished folders would have to be made again: {listed}. "
            f"Choose another out=, or {redo}."
        )
    return "\n".join(
        [
            f"{graph.out} has lost {', '.join(causes)}. These finished folders descend from "
            f"what is gone: {listed}.",
            "To keep them, restore it, or make it again. If it comes out the same, all is well:",
            *(f"  {node.command_line()}" for node in deleted),
            f"Or, to redo them, {redo}.",
        ]
    )


def _deleted(graph: Graph) -> list[Node]:
    """Unfinished nodes that finished ones descend from, and whose keys are as they were."""
    stored = index.read_graph(graph.out)["nodes"] if (graph.out / GRAPH).exists() else []
    before = {node["name"]: Node.from_json(node, graph.out) for node in stored}
    return [
        node
        for node in graph.nodes.values()
        if not is_done(graph.out / node.name)
        and node.name in before
        and _recipe(before[node.name]) == _recipe(node)
        and _finished_from(graph, [node.name])
    ]


def _recipe(node: Node) -> dict[str, Any]:
    """Without paths, since the study may have moved, and without what changes only speed."""
    marked = node.settings.keys_marked
    return node.settings.model_dump(exclude={*marked(PATH), *marked(OPERATIONAL)})


def _finished_from(graph: Graph, names: list[str]) -> list[Node]:
    descendants: dict[str, Node] = {}
    for node in graph.nodes.values():
        if any(name in names or name in descendants for name in node.after):
            descendants[node.name] = node
    made = (node for node in descendants.values() if node.command not in SUMMARIES)
    return [node for node in made if is_done(graph.out / node.name)]
