"""`chesslm study`: build the graph, and have a launcher run what is not done."""

import logging
from pathlib import Path

from chesslm import stages
from chesslm.store import index, jobs
from chesslm.store.code_history import code_version
from chesslm.store.contract import FAILURE, GRAPH, SUMMARIES, Result, is_done, read_manifest
from chesslm.store.locks import is_being_written
from chesslm.store.node_states import cause_of_failure
from chesslm.store.writer import check_place, is_up_to_date, note_reuse, write_folder
from chesslm.study import costs, dry_run, rerun
from chesslm.study.graph import Graph
from chesslm.study.local import run_locally
from chesslm.study.node import Node
from chesslm.study.pending import can_go_on, pending_nodes
from chesslm.study.reuse import copy_node, reusable
from chesslm.study.settings import StudySettings
from chesslm.study.slurm import launcher
from chesslm.study.slurm.site import read_site
from chesslm.study.summary import collect, present
from chesslm.train.rl import algorithms
from chesslm.utils import files, plugins
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)


def study(settings: StudySettings) -> None:
    graph = Graph(settings)
    _check(graph)
    # Any refusal comes before anything is moved, and in a dry run too.
    check_place("study", settings.out)
    redone = rerun.nodes_to_redo(graph)
    reused = reusable(graph, redone)
    stale = [] if rerun.is_under_way(graph) and can_go_on(graph, reused) else redone
    if stale:
        launcher.check_idle(graph.out)
    pending = pending_nodes(graph, stale, reused)
    is_finished = not reused and _is_finished(graph, pending, stale)
    if settings.dry_run:
        if is_being_written(graph.out):
            log.warning("Warning: %s is running now, so the real command would stop.", graph.out)
        dry_run.print_plan(graph, [] if is_finished else [node.name for node in pending])
        return
    if not is_finished:
        # Not kept in config.yaml, or to repeat the study from that file would redo the stage.
        stored = settings.model_copy(update={"rerun_from": None})
        write_folder("study", stored, lambda *_: _launch(graph, reused, stale))
    else:
        note_reuse(graph.out)
    if is_done(graph.out):
        present(graph.out)


def _is_finished(graph: Graph, pending: list[Node], stale: list[str]) -> bool:
    """Whether the stored answer is this graph's, by this code: an upgrade may correct a fit."""
    if stale or any(node.command not in SUMMARIES for node in pending):
        return False
    if not is_done(graph.out) or index.read_graph(graph.out) != graph.to_json():
        return False
    return is_up_to_date("fit", graph.nodes["fit"].settings)


def _check(graph: Graph) -> None:
    """Catch every mistake while the study's folder is untouched."""
    usual = algorithms.filled_in(stages.table()["rl"].default_keys())
    for node in graph.nodes.values():
        for key, name in node.functions():
            if ":" in name:
                plugins.choose(key, name)
            elif node.command == "rl" and name != usual[key]:  # others check their own
                from chesslm.train.rl import objectives  # torch, which the defaults can do without

                objectives.choose(key, name)
    if graph.settings.launcher == "slurm":
        launcher.check(graph.out, list(graph.nodes.values()), read_site(graph.settings.site))
    else:
        launcher.check_idle(graph.out)
    dry_run.warn_if_corpus_is_small(graph)
    _warn_of_settings(graph)


def _warn_of_settings(graph: Graph) -> None:
    """Once for each stage. A node's own warning would go only to its log."""
    by_stage: dict[str, list[str]] = {}
    for node in graph.nodes.values():
        for warning in node.settings.warnings():
            by_stage.setdefault(node.command, []).append(f"{node.name}: {warning}")
    for first, *others in by_stage.values():
        log.warning("Warning: %s%s", first, f" So too in {len(others)} more." if others else "")


def _launch(graph: Graph, reused: dict[str, Path], stale: list[str]) -> Result | None:
    settings = graph.settings
    if stale:
        rerun.set_aside(graph, stale)
    for name, source in reused.items():
        copy_node(source, graph.out / name)
    pending = pending_nodes(graph)
    retried = {node.name for node in pending if (graph.out / node.name / FAILURE).exists()}
    for name in retried:
        (graph.out / name / FAILURE).unlink()
    files.write_json(graph.out / GRAPH, graph.to_json())
    kept = [graph.out / name for name in graph.nodes.keys() - {node.name for node in pending}]
    if older := sum(read_manifest(path)["code"] != code_version() for path in kept):
        log.warning(
            "Reusing %d nodes that another version of the code made. rerun_from= redoes a stage.",
            older,
        )
    log.info("%d nodes to run. Their logs are in %s.", len(pending), graph.out / "logs")
    if settings.launcher == "slurm":
        launcher.launch(graph.out, pending, retried, read_site(settings.site))
        return None
    jobs.ledger_path(graph.out).unlink(missing_ok=True)
    estimator = costs.Estimator(graph)
    flops = {name: estimator.cost(node).flops for name, node in graph.nodes.items()}
    if failed := run_locally(pending, flops, graph.out, settings.workers):
        lines = [
            f"  {node.name}: {cause_of_failure(graph.out, node.name)}\n"
            f"    to debug: {node.command_line()}"
            for node in failed
        ]
        raise UserError("\n".join(["The study is incomplete. These nodes failed:", *lines]))
    return collect(graph.out)
