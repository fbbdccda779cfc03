"""`reuse=`: starting a study from copies of another's finished nodes."""

import contextlib
import logging
import os
import shutil
from pathlib import Path

from chesslm.store import hashes, index
from chesslm.store.contract import GRAPH, REPLACED, is_done
from chesslm.store.locks import LOCK
from chesslm.study.graph import Graph
from chesslm.utils import files

log = logging.getLogger(__name__)
_MODEL_STAGES = ("import", "pretrain", "traces", "sft")


def reusable(graph: Graph, redone: list[str]) -> dict[str, Path]:
    """The finished nodes of `reuse=` that this study lacks, by name."""
    other, through = graph.settings.reuse, graph.settings.reuse_through
    if other is None or all(is_done(graph.out / name) for name in graph.nodes):
        return {}
    if (graph.out / GRAPH).exists() and not other.exists():
        log.warning("Warning: reuse=%s is gone, so any new nodes are made here.", other)
        return {}
    index.read_graph(other)
    asides = list(graph.out.glob(f"{REPLACED}/*"))  # what was redone here must not come back
    kinds = [graph.domain.problems.name, graph.domain.corpus.name]  # `games` means all the data
    if through in _MODEL_STAGES:
        kinds += _MODEL_STAGES[: _MODEL_STAGES.index(through) + 1]
    found = {}
    for node in graph.nodes.values():
        source, target = other.absolute() / node.name, graph.out / node.name
        stage = node.name.rpartition("-")[2] if node.command == "rates" else node.command
        is_redone = node.name in redone or any((each / node.name).exists() for each in asides)
        if stage in kinds and is_done(source) and not target.exists() and not is_redone:
            found[node.name] = source
    return found


def copy_node(source: Path, target: Path) -> None:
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
