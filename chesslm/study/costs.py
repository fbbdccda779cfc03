"""The work that each node of a study is expected to do. `timing.py` turns it into time."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from chesslm import stages
from chesslm.model import recipe
from chesslm.model.sizes import SIZES, Architecture, forward_flops, training_flops
from chesslm.store.contract import RECIPE, SUMMARIES
from chesslm.store.writer import holds_data
from chesslm.study.graph import Graph
from chesslm.study.node import Node
from chesslm.study.slurm.site import Resources, Site, resources_of
from chesslm.tasks.domain import Workload
from chesslm.tasks.settings import TracesSettings
from chesslm.train.chosen import as_recipe
from chesslm.train.settings import RlSettings
from chesslm.utils import files

# Guesses, where the true figure is not known until the data exist.
_PUZZLES_IN_A_SPLIT = 3000
_SEARCH_COST = 2  # of finding a target loss, against one run to the limit
_LONGEST_RESPONSE = 3  # in a batch, against the mean
_PUZZLES_AT_ONCE = 512
_TRACE_SECONDS = 1e-3  # for one that no model proposes


class Cost(NamedTuple):
    flops: float = 0  # as they are run: a group's prompt counts once
    disk_bytes: float = 0
    shape: Architecture | None = None  # None for a node that runs no model
    cpu_seconds: float = 0  # of a node that runs no model
    updates: float = 0  # of the weights
    decode_steps: float = 0  # passes of the sampler, which come one after another
    rollouts: float = 0
    cache_reads: float = 0  # tokens of the KV cache, summed over those passes

    def plus(self, other: "Cost") -> "Cost":
        amounts = (name for name in self._fields if name != "shape")
        return self._replace(**{x: getattr(self, x) + getattr(other, x) for x in amounts})


class Estimator:
    def __init__(self, graph: Graph, site: Site | None = None) -> None:
        self.graph, self.site, self.vocab_size = graph, site, graph.data.vocab_size()

    def cost(self, node: Node) -> Cost:
        own, data = node.settings, self.graph.data
        if node.command in SUMMARIES:
            return Cost()
        if node.size is None:
            tokens = data.train_tokens() if node.name in data.full_copies() else 0
            token_bytes = np.min_scalar_type(self.vocab_size - 1).itemsize
            return Cost(disk_bytes=tokens * token_bytes, cpu_seconds=data.seconds(node))
        shape = self.shape_of(node)
        weights = 4 * shape.params
        if node.command == "import":
            return Cost(forward_flops(shape.params, own.val_tokens), weights, shape)
        if node.command == "pretrain":
            trunk = self.parent(node, "pretrain")
            tokens = own.tokens - (trunk.settings.tokens if trunk else 0)
            tokens *= _SEARCH_COST if own.target_loss else 1
            copies = 3 if own.schedule == "constant" else 1  # a trunk keeps its optimizer
            flops, updates = training_flops(shape.params, tokens), tokens / self.recipe(node).batch
            return Cost(flops, copies * weights, shape, updates=updates)
        if node.command == "rates" and own.puzzles is None:  # it only reads its trials' losses
            return Cost()
        work = self.workload(node)
        if node.command == "traces" and self.graph.domain.trace_format(own.format).init in (
            None,
            "tokenizer",
        ):
            return Cost(cpu_seconds=work.examples * _TRACE_SECONDS)
        if node.command == "traces":
            return _sampling(shape, work, work.examples, 2)
        if node.command == "sft":
            length, batch = work.prompt_tokens + work.response_tokens, self.recipe(node).batch
            epochs = own.epochs or recipe.sft_epochs(work.examples, batch)
            tokens = own.tokens or epochs * work.examples * length
            flops, updates = training_flops(shape.params, tokens), tokens / length / batch
            return Cost(flops, weights, shape, updates=updates)
        if node.command == "rl":
            return _rl(shape, work, own, self.recipe(node).batch)
        models = len(own.trials) if node.command == "rates" else 2  # analyze: before and after
        if node.command == "eval":
            models = _checkpoints(self.graph.nodes[node.after[0]].settings)
        return _sampling(shape, work, models * (own.limit or _PUZZLES_IN_A_SPLIT), own.samples)

    def recipe(self, node: Node, gpus: int | None = None) -> recipe.Recipe:
        """Of a training node. SFT's rests on the guessed length of the traces."""
        folder = self.graph.out / node.name
        if (folder / RECIPE).is_file() and holds_data(folder):  # it has begun, and keeps its own
            return as_recipe(node.settings, files.read_json(folder / RECIPE))
        shape, gpus = self.shape_of(node), self.resources(node).all_gpus if gpus is None else gpus
        if node.command != "sft":
            return node.settings.recipe(shape, gpus)
        work = self.workload(node)
        length = work.prompt_tokens + work.response_tokens
        return node.settings.recipe(shape, work.examples, length, gpus)

    def resources(self, node: Node) -> Resources:
        """Without a site file, each node that runs a model has one GPU."""
        return resources_of(self.site, node) if self.site else Resources(gpus=int(bool(node.size)))

    def workload(self, node: Node) -> Workload:
        graph, traces = self.graph, self.traces_behind(node)
        return graph.domain.workload(traces, graph.data.problem_keys, graph.settings.prompt)

    def parent(self, node: Node, *commands: str) -> Node | None:
        parents = (self.graph.nodes[name] for name in node.after)
        return next((each for each in parents if each.command in commands), None)

    def shape_of(self, node: Node) -> Architecture:
        if model := self.parent(node, "pretrain", "sft", "rl"):
            return self.shape_of(model)
        shape = (
            node.settings.architecture() if node.command == "pretrain" else SIZES[str(node.size)]
        )
        return dataclasses.replace(shape, vocab_size=self.vocab_size)

    def traces_behind(self, node: Node) -> TracesSettings:
        if node.command == "traces":
            return node.settings
        if parent := self.parent(node, "traces", "sft", "rl"):
            return self.traces_behind(parent)
        without_sft = {"puzzles": "none", "format": self.graph.domain.pretrained_format.name}
        return stages.table()["traces"].with_keys(without_sft | {"out": "none"})


def _rl(shape: Architecture, work: Workload, own: RlSettings, prompts: int) -> Cost:
    """As if no group were skipped, and dynamic sampling took all of its rounds."""
    limit = own.max_new_tokens or work.response_tokens
    work = work._replace(response_tokens=min(work.response_tokens, limit))
    rounds = own.sampling_rounds if own.dynamic_sampling else 1
    steps = min(own.steps, (own.max_rollouts or math.inf) / (rounds * prompts * own.group_size))
    tokens = round(steps * prompts * (work.prompt_tokens + own.group_size * work.response_tokens))
    flops = own.updates * training_flops(shape.params, tokens)
    flops += forward_flops(shape.params, tokens) if own.kl_coef else 0
    # The final model and the state to go on from, which has two moments, and then the checkpoints.
    copies = 4 + _checkpoints(own) * (3 if own.keep_optimizer else 1)
    updates = steps * own.updates * own.mini_batches
    scored = _checkpoints(own) * (own.eval_puzzles or _PUZZLES_IN_A_SPLIT)
    return (
        Cost(flops, copies * 4 * shape.params, shape, updates=updates)
        .plus(_sampling(shape, work, rounds * steps * prompts, own.group_size, prompts))
        .plus(_sampling(shape, work, scored, own.eval_samples))
    )


def _checkpoints(rl: RlSettings) -> int:
    return 1 + math.ceil(rl.steps / rl.eval_every)


def _sampling(
    shape: Architecture,
    work: Workload,
    puzzles: float,
    samples: int,
    at_once: int = _PUZZLES_AT_ONCE,
) -> Cost:
    prompt, response = work.prompt_tokens, work.response_tokens
    return Cost(
        forward_flops(shape.params, round(puzzles * (prompt + samples * response))),
        shape=shape,
        decode_steps=math.ceil(puzzles / at_once) * _LONGEST_RESPONSE * response,
        rollouts=puzzles * samples,
        cache_reads=puzzles * response * (prompt + samples * response / 2),
    )
