"""`dry_run=true`: what a study will need, in time, memory and disk. Nothing is run."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from chesslm.model import memory
from chesslm.model.sizes import SIZES
from chesslm.store.contract import SUMMARIES
from chesslm.study import costs
from chesslm.study.costs import Cost
from chesslm.study.graph import Graph
from chesslm.study.local import nodes_per_gpu
from chesslm.study.node import Node
from chesslm.study.slurm import packing
from chesslm.study.slurm.site import Resources, Site, read_site
from chesslm.study.summary import print_columns
from chesslm.study.timing import CPU_CORE_FLOPS, Timing
from chesslm.train.chosen import as_keys

log = logging.getLogger(__name__)
_HOUR, _GB = 3600, 1e9


class NodePlan(NamedTuple):
    node: Node
    cost: Cost
    resources: Resources
    seconds: float

    @property
    def devices(self) -> int:
        return self.resources.all_gpus


def warn_if_corpus_is_small(graph: Graph) -> None:
    runs = [node.settings for node in graph.nodes.values() if node.command == "pretrain"]
    if graph.settings.cooldown.data:  # cooldowns then read another corpus
        runs = [run for run in runs if run.schedule != "cooldown"]
    needed = max((run.tokens / run.max_epochs for run in runs), default=0)
    held = graph.data.train_tokens()
    if needed > held:
        log.warning(
            "Warning: the largest budget needs %.3g tokens, and the data hold about %.3g at most. "
            "Give more data, lower budgets=, or allow repeats with pretrain.max_epochs=.",
            *(needed, held),
        )


def print_plan(graph: Graph, pending: Collection[str]) -> None:
    settings, timing = graph.settings, Timing(graph.settings.doctor)
    estimator = costs.Estimator(graph, read_site(settings.site) if settings.site else None)
    plans = plan_nodes(estimator, timing, pending)
    if settings.show_commands:
        for name, node in graph.nodes.items():
            after = f", after {', '.join(node.after)}" if 0 < len(node.after) < 8 else ""
            print(f"# {name}{after}\n{node.command_line()}")
    header = ["stage", "size", "tuned for", "device", "recipe", *[""] * 4]
    print_columns([header, *map(list, dict.fromkeys(map(tuple, _recipe_rows(estimator))))])
    print()
    groups: dict[tuple[str, str], list[NodePlan]] = defaultdict(list)
    for plan in plans:
        groups[plan.node.command, plan.node.size or ""].append(plan)
    stages, sizes = [command for command, _ in groups], ["", *SIZES]
    order = sorted(groups, key=lambda key: (stages.index(key[0]), sizes.index(key[1])))
    rows = [_row(graph, groups[key], timing) for key in order if key[0] not in SUMMARIES]
    if rows:
        print_columns([list(rows[0]), *(list(row.values()) for row in rows)])
        print()

    device_hours = sum(plan.devices * plan.seconds for plan in plans) / _HOUR
    flops, disk = sum(p.cost.flops for p in plans), sum(p.cost.disk_bytes for p in plans)
    if timing.measured:
        print(f"Times are from what doctor measured on: {timing.device}.")
    else:
        print("Times are from a model of an H100 that has not been checked on one: give doctor=.")
    if site := estimator.site:
        hours = _rounded(wall_hours(plans, site))
        gpus = f"max_gpus={site.max_gpus}" if site.max_gpus else "no max_gpus in the site file"
        print(f"Wall time: {hours} hours with {gpus}, if no job waits in the queue.")
    else:
        workers = settings.workers or nodes_per_gpu(plan.node for plan in plans)
        shortest = wall_hours(plans, Site())
        hours = _rounded(max(shortest, sum(p.seconds for p in plans) / _HOUR / workers))
        best = _rounded(shortest)
        print(f"Wall time on GPUs: {hours} hours with workers={workers}, and {best} at best.")
    print(f"Without a GPU: roughly {_rounded(flops / CPU_CORE_FLOPS / _HOUR)} core-hours.")
    print(f"{len(graph.runs)} runs in {len(graph.nodes)} nodes. show_commands=true lists them.")
    print(
        f"The {len(plans)} not done need roughly {flops:.1e} FLOPs, {_rounded(device_hours)} "
        f"GPU-hours and {_rounded(disk / _GB)} GB of disk."
    )


def plan_nodes(
    estimator: costs.Estimator, timing: Timing, pending: Collection[str] | None = None
) -> list[NodePlan]:
    """The pending nodes, or all."""
    plans = []
    for name, node in estimator.graph.nodes.items():
        if pending is None or name in pending:
            cost, wanted = estimator.cost(node), estimator.resources(node)
            seconds = timing.seconds(node.command, cost, wanted.all_gpus)
            plans.append(NodePlan(node, cost, wanted, seconds))
    return plans


def wall_hours(plans: Sequence[NodePlan], site: Site) -> float:
    jobs = packing.pack_jobs([plan.node for plan in plans], site)
    seconds = {plan.node.name: plan.seconds for plan in plans}
    return packing.wall_seconds(jobs, seconds, site.max_gpus or math.inf) / _HOUR


def _recipe_rows(estimator: costs.Estimator) -> Iterator[list[str]]:
    """Each different recipe, by stage and size. Without a site file, the device is open."""
    graph = estimator.graph
    for stage in ("pretrain", "sft", "rl"):
        nodes = [node for node in graph.nodes.values() if node.command == stage]
        for node in sorted(nodes, key=lambda node: SIZES[str(node.size)].params):
            own, cpu, planned = node.settings, estimator.recipe(node, 0), estimator.recipe(node)
            is_known = graph.settings.site or cpu == planned
            tokens = f"{own.tuned_for or own.tokens:.3g}" if stage == "pretrain" else ""
            for device, recipe in (
                {"": planned} if is_known else {"CPU": cpu, "GPU": planned}
            ).items():
                keys = as_keys(own, recipe) | ({"lr": "picked"} if own.lr_from else {})
                values = [f"{key}={value}" for key, value in keys.items()]
                yield [stage, str(node.size), tokens, device, *values]


def _row(graph: Graph, plans: list[NodePlan], timing: Timing) -> dict[str, str]:
    """One stage at one size. Packed nodes share a device, so their job takes all their time."""
    first, wanted = plans[0], plans[0].resources
    pack = sorted(plans, key=lambda plan: plan.seconds)[-wanted.pack :]
    longest = sum(plan.seconds for plan in pack)
    device_bytes = host_bytes = 0
    for plan in pack:
        if shape := plan.cost.shape:
            fsdp = getattr(plan.node.settings, "fsdp", False)
            needs = plan.node.settings.needs
            device_bytes += memory.least_device_bytes(shape, needs, plan.devices or 1, fsdp)
            host_bytes += memory.host_bytes(shape, wanted.gpus or 1)
    problems = []
    if graph.settings.site and longest > wanted.limit_seconds():
        resumes = first.node.settings.saves_progress
        problems.append("requeues" if resumes else "OVER THE TIME LIMIT")
    if wanted.gpus and device_bytes > timing.memory_bytes:
        problems.append("OUT OF GPU MEMORY")
    if host_bytes > wanted.memory_bytes():
        problems.append("OUT OF HOST MEMORY")
    row = {
        "stage": first.node.command,
        "size": first.node.size or "",
        "nodes": str(len(plans)),
        "GPUs each": str(first.devices),
        "GPU-hours": _rounded(sum(plan.devices * plan.seconds for plan in plans) / _HOUR),
        "longest job (h)": _rounded(longest / _HOUR),
    }
    if graph.settings.site:
        row["limit (h)"] = _rounded(wanted.limit_seconds() / _HOUR)
    return row | {
        "least GPU (GB)": _rounded(device_bytes / _GB) if device_bytes else "",
        "host (GB)": _rounded(host_bytes / _GB) if host_bytes else "",
        "disk (GB)": _rounded(sum(plan.cost.disk_bytes for plan in plans) / _GB),
        "": ", ".join(problems),
    }


def _rounded(number: float) -> str:
    """To two significant digits, which is more than these estimates deserve."""
    return f"{float(f'{number:.2g}'):,.12g}" if number >= 0.01 or not number else "<0.01"
