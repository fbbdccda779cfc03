"""`chesslm sft`: imitate traces. Only a response's supervised tokens carry loss."""

import functools
import logging
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from chesslm.model.batch import Batch, Group, within_budget
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import training_flops
from chesslm.model.store import load_model, save_model
from chesslm.runs import ranks
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Folder, Result, read_manifest, read_result
from chesslm.runs.seeds import seed_of
from chesslm.tasks.episodes import task_of
from chesslm.train import schedules
from chesslm.train.learner import Learner
from chesslm.train.loop import Metrics, prefetching, train
from chesslm.train.rates import with_picked_rate
from chesslm.train.settings import SftSettings
from chesslm.train.traces import TRACES

log = logging.getLogger(__name__)
Example = dict[str, Any]


class MicroBatch(NamedTuple):
    batch: Batch
    weight_N: Tensor


def finetune(settings: SftSettings, folder: Folder) -> Result:
    settings = with_picked_rate(settings)
    runtime = Runtime(settings)
    traces = read_result(settings.traces, "traces")
    stored = pq.read_table(settings.traces / TRACES).to_pylist()
    examples = [example for example in stored if _length(example) <= settings.context]
    if not examples:
        raise UserError(f"Every trace is longer than context={settings.context}.")
    if len(examples) < len(stored):
        log.warning("Dropped %d traces longer than context=.", len(stored) - len(examples))

    model, card = load_model(settings.init, runtime)
    card = card | {"style": traces["format"], "synthetic": card["synthetic"] or traces["synthetic"]}
    card["tuned_on"] = [
        *card.get("tuned_on", []),
        read_manifest(settings.traces)["inputs"]["puzzles"],
    ]
    torch.manual_seed(settings.seed)
    model.grow_vocabulary(task_of(card).vocab_size)
    learner = Learner(model, runtime, settings)
    steps_per_epoch = math.ceil(len(examples) / settings.batch_examples)
    steps = settings.epochs * steps_per_epoch

    @functools.lru_cache(maxsize=1)
    def batches_of(epoch: int) -> list[np.ndarray]:
        order = np.random.default_rng(seed_of(settings.seed, "sft", epoch)).permutation(
            len(examples)
        )
        return np.array_split(order, steps_per_epoch)

    def micro_batches(step: int) -> list[MicroBatch]:
        epoch, index = divmod(step, steps_per_epoch)
        chosen = [examples[i] for i in batches_of(epoch)[index]]
        return pack_examples(chosen, learner.micro_tokens, runtime.is_gpu)

    def loss_of(micro: MicroBatch) -> Tensor:
        logprobs_N = learner.logprobs(micro.batch.to(runtime.device))
        return -(logprobs_N * micro.weight_N.to(runtime.device)).sum()

    def take_step(step: int) -> Metrics:
        done, warmup = (step + 0.5) / steps, settings.warmup_share
        decay = schedules.cosine((done - warmup) / (1 - warmup), settings.final_lr_share)
        lr = settings.lr * schedules.warm_up(done, warmup) * decay
        return learner.update(fetch(step), loss_of, lr)

    with prefetching(micro_batches, steps) as fetch:
        train("sft", learner, folder, steps, take_step, {}, {"pretraining": card["pretraining"]})

    params = card["pretraining"]["params"]
    tokens = settings.epochs * sum(_length(example) - 1 for example in examples)
    flops = training_flops(params, tokens)
    return {
        "examples": len(examples),
        "dropped": len(stored) - len(examples),
        "steps": steps,
        "lr": settings.lr,
        "tokens": tokens,
        "flops": flops,
        # The study pads every example to the context, and counts the padding.
        "padded_flops": training_flops(params, settings.epochs * len(examples) * settings.context),
        "precision": runtime.precision,
        "synthetic": card["synthetic"],
        "weights_sha256": save_model(folder.path, learner.trained_model(), card),
    }


def pack_examples(examples: list[Example], max_tokens: int, pin_memory: bool) -> list[MicroBatch]:
    """This rank's micro-batches, weighted for a mean over all the examples' supervised tokens."""
    own = ranks.share(examples)
    count = sum(sum(example["is_supervised"]) for example in examples)
    return [
        MicroBatch(
            Batch([Group.answering(e["prompt"], [e["response"]]) for e in run], pin_memory),
            torch.tensor([flag for e in run for flag in e["is_supervised"]]) / count,
        )
        for run in within_budget(own, map(_length, own), max_tokens)
    ]


def _length(example: Example) -> int:
    return len(example["prompt"]) + len(example["response"])
