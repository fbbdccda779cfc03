"""`chesslm study`: build the graph, and have a launcher run what is not done."""

import contextlib
import glob
import logging
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from chesslm import stages
from chesslm.config.fields import GROWS, INPUT, as_list
from chesslm.store import hashes, index
from chesslm.store.code_history import code_version
from chesslm.store.contract import FAILURE, GRAPH, SUMMARIES, Result, is_done, read_manifest
from chesslm.store.locks import LOCK, is_being_written
from chesslm.store.writer import check_place, holds_data, is_up_to_date, note_reuse, write_folder
from chesslm.study import costs, dry_run, rerun
from chesslm.study.graph import Graph
from chesslm.study.local import run_locally
from chesslm.study.node import Node
from chesslm.study.orphans import explain_orphan
from chesslm.study.settings import StudySettings
from chesslm.study.slurm import jobs, launcher
from chesslm.study.slurm.site import read_site
from chesslm.study.status import MENDING, cause_of_failure, damage_in
from chesslm.study.summary import collect, present
from chesslm.train.rl import algorithms
from chesslm.utils import files, plugins
from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_MODEL_STAGES = ("import", "pretrain", "traces", "sft")
_REUSE_LESS = "Give that study's settings, or an earlier reuse_through=."


def study(settings: StudySettings) -> None:
    graph = Graph(settings)
    _check(graph)
    # Any refusal comes before anything is moved, and in a dry run too.
    check_place("study", settings.out)
    redone = rerun.nodes_to_redo(graph)
    reused = _reusable(graph, redone)
    stale = [] if rerun.is_under_way(graph) and _can_go_on(graph, reused) else redone
    if stale:
        launcher.check_idle(graph.out)
    pending = _pending(graph, stale, reused)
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


def _can_go_on(graph: Graph, reused: Mapping[str, Path]) -> bool:
    """Whether all that the study holds is what it now asks for."""
    try:
        _pending(graph, (), reused)
    except UserError:
        return False
    return True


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
        _copy(source, graph.out / name)
    pending = _pending(graph)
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
    flops = {name: cost.flops for name, cost in costs.estimate(graph).items()}
    if failed := run_locally(pending, flops, graph.out, settings.workers):
        lines = [
            f"  {node.name}: {cause_of_failure(graph.out, node.name)}\n"
            f"    to debug: {node.command_line()}"
            for node in failed
        ]
        raise UserError("\n".join(["The study is incomplete. These nodes failed:", *lines]))
    return collect(graph.out)


def _pending(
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
        if node.name not in reused:
            raise
        changes = str(error).splitlines()[1:] or [str(error)]
        headline = f"{reused[node.name]} cannot be reused. {_REUSE_LESS}"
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


def _reusable(graph: Graph, redone: list[str]) -> dict[str, Path]:
    """The finished nodes of `reuse=` that this study lacks, by name."""
    other, through = graph.settings.reuse, graph.settings.reuse_through
    if other is None or all(is_done(graph.out / name) for name in graph.nodes):
        return {}
    index.read_graph(other)
    kinds = [graph.domain.problems.name, graph.domain.corpus.name]  # `games` means all the data
    if through in _MODEL_STAGES:
        kinds += _MODEL_STAGES[: _MODEL_STAGES.index(through) + 1]
    found = {}
    for node in graph.nodes.values():
        source, target = other.absolute() / node.name, graph.out / node.name
        stage = node.name.rpartition("-")[2] if node.command == "rates" else node.command
        if stage in kinds and is_done(source) and not target.exists() and node.name not in redone:
            found[node.name] = source
    return found


def _copy(source: Path, target: Path) -> None:
    """A copy of its own, so that nothing done to the other study can change this one."""
    partial = target.with_name(target.name + files.PARTIAL_SUFFIX)
    shutil.rmtree(partial, ignore_errors=True)
    skipped = shutil.ignore_patterns(LOCK, "wandb")
    shutil.copytree(source, partial, ignore=skipped, copy_function=_copy_or_share)
    target.unlink(missing_ok=True)  # a link to nowhere
    partial.rename(target)


def _copy_or_share(source: str, target: str) -> None:
    """Large files take no more room, on one file system. They are never rewritten in place."""
    if hashes.is_large(Path(source)):
        with contextlib.suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target)
