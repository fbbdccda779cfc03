"""`chesslm study`: build the graph, run what is not done, and print the answer."""

import logging
import shutil
from pathlib import Path

from chesslm.runs import files, index
from chesslm.runs.errors import UserError
from chesslm.runs.folder import GRAPH, Folder, Result, is_done, is_up_to_date, read_result
from chesslm.study.graph import Graph
from chesslm.study.local import run_locally
from chesslm.study.node import Node
from chesslm.study.settings import StudySettings
from chesslm.study.status import cause_of_failure

log = logging.getLogger(__name__)
REPORT = "report.html"
_STAGES = ("games", "puzzles", "pretrain", "traces", "sft")


def run_study(settings: StudySettings, folder: Folder | None = None) -> Result:
    """Without a folder to write, this is a dry run."""
    graph = Graph(settings)
    for node in graph.nodes.values():
        node.settings(graph.out)  # a typo stops the study before anything starts
    if folder is None:
        _print_plan(graph)
        return {}
    if settings.reuse:
        _link_nodes(graph, settings.reuse, settings.reuse_through)
    pending = _pending(graph)
    files.write_json(graph.out / GRAPH, graph.to_json())
    log.info(
        "%d nodes to run. Their commands and logs are in %s.", len(pending), graph.out / "logs"
    )
    if failed := run_locally(pending, graph.out, settings.workers):
        lines = [
            f"  {node.name}: {cause_of_failure(graph.out, node.name)}\n"
            f"    to debug: {node.command_line(graph.out)}"
            for node in failed
        ]
        raise UserError("\n".join(["The study is incomplete. These nodes failed:", *lines]))
    shutil.copyfile(graph.out / "report" / REPORT, graph.out / REPORT)
    fit, rows = read_result(graph.out / "fit"), index.read_rows(graph.out)
    return {
        "runs": rows,
        "spearman": fit["spearman"],
        "verdict": fit["verdict"],
        "primary": settings.primary,
        "split": settings.split,
        "synthetic": any(row["synthetic"] for row in rows),
    }


def present(result: Result, out: Path) -> None:
    """A line for each run: accuracy after SFT and after RL, on validation and on each test set."""
    rows, split = result["runs"], result["split"]
    sets = {"val_accuracy": "val (during RL)"} | {
        key: f"{split}: {key.removeprefix('accuracy_')}"
        for key in rows[0]
        if key.startswith("accuracy_") and key not in ("accuracy_low", "accuracy_high")
    }
    table = [["run", "params", "tokens", "val_loss", *sets.values()]]
    for run in dict.fromkeys(row["run"] for row in rows):
        first, *_, last = [row for row in rows if row["run"] == run]
        facts = [run, f"{last['params']:,}", f"{last['tokens']:,}", f"{last['val_loss']:.4f}"]
        table.append(facts + [f"{first[key]:.1%} -> {last[key]:5.1%}" for key in sets])
    print(f"pass@1 after SFT -> after RL{', on SYNTHETIC data' if result['synthetic'] else ''}")
    _print_table(table)
    spearman = "undefined" if result["spearman"] is None else f"{result['spearman']:.3f}"
    print(f"\nRank correlation of loss with post-RL accuracy ({result['primary']}): {spearman}")
    print(f"Verdict: {result['verdict']}\nReport: {out.absolute() / REPORT}")


def _pending(graph: Graph) -> list[Node]:
    """The nodes that have work to do. One that holds other work is refused here, at once."""
    pending: dict[str, Node] = {}
    for node in graph.nodes.values():
        is_ready = pending.keys().isdisjoint(node.after) and node.command not in ("fit", "report")
        if not (is_ready and is_up_to_date(node.command, node.settings(graph.out))):
            pending[node.name] = node
    return list(pending.values())


def _link_nodes(graph: Graph, other: Path, through: str) -> None:
    index.read_graph(other)
    stages = _STAGES[: max(2, _STAGES.index(through) + 1)]  # games and puzzles go together
    for node in graph.nodes.values():
        source, target = other.absolute() / node.name, graph.out / node.name
        if node.command in stages and is_done(source) and not target.exists():
            target.parent.mkdir(exist_ok=True)
            target.symlink_to(source, target_is_directory=True)


def _print_plan(graph: Graph) -> None:
    for node in graph.nodes.values():
        state = "done" if is_done(graph.out / node.name) else f"about {node.flops:.1e} FLOPs"
        print(f"# {node.name} ({state})\n{node.command_line(graph.out)}")
    total = sum(node.flops for node in graph.nodes.values())
    print(f"# {len(graph.runs)} runs, {len(graph.nodes)} nodes, about {total:.1e} FLOPs")


def _print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
