"""`chesslm sft`: imitate traces. Only a response's supervised tokens carry loss."""

import logging
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesslm.data.trace_store import ExampleArrays, StoredExamples
from chesslm.model.batch import Batch, Group, within_budget
from chesslm.model.card import SftSpent, check_reads
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import training_flops
from chesslm.model.weights import save_model
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import read_manifest, read_metrics, read_result
from chesslm.store.result_fields import SftResult
from chesslm.store.writer import Folder
from chesslm.tasks.choosing import still_held_out
from chesslm.tasks.domains import task_of
from chesslm.train import debugging, divergence
from chesslm.train.chosen import as_keys, rate_trouble, settled
from chesslm.train.format_check import measure_format
from chesslm.train.learner import Learner
from chesslm.train.loop import Metrics, prefetching, train
from chesslm.train.optimizers import cosine, warm_up
from chesslm.train.rl.trouble import MOST_MALFORMED_AFTER_SFT
from chesslm.train.settings import SftSettings
from chesslm.train.trace_order import TraceOrder
from chesslm.utils import ranks
from chesslm.utils.errors import UserError

_ROOM_TO_THINK = 1.25  # times the longest trace, so that RL may lengthen them
_MOST_DROPPED = 0.01  # share of the traces
log = logging.getLogger(__name__)


class WeightedBatch(NamedTuple):
    batch: Batch
    weight_N: Tensor


def finetune(settings: SftSettings, folder: Folder) -> SftResult:
    runtime = Runtime(settings)
    traces = read_result(settings.traces, "traces")
    stored = StoredExamples(settings.traces)
    kept = np.flatnonzero(stored.lengths <= settings.context)
    if not len(kept):
        raise UserError(f"Every trace is longer than context={settings.context}.")
    model, card = load_model(settings.init, runtime)
    check_reads(card, settings.init, traces["domain"], settings.traces)
    if card.new_tokens and traces["new_tokens"][: len(card.new_tokens)] not in (
        [],
        card.new_tokens,
    ):
        raise UserError(f"{settings.init} has other tokens of its own. Give it to traces as init=.")
    length = float(stored.lengths[kept].mean())
    usual = settings.recipe(model.shape, len(kept), length, runtime.gpus)
    recipe = settled(folder, settings, usual)
    order = TraceOrder(kept, stored.lengths - 1, recipe.batch, settings)
    steps, tokens = order.steps, order.tokens

    card = card.replace(
        style=traces["style"],
        new_tokens=traces["new_tokens"] or card.new_tokens,
        synthetic=card.synthetic or traces["synthetic"],
        tuned_on=[*card.tuned_on, read_manifest(settings.traces)["inputs"]["puzzles"]],
        held_out=still_held_out(card, traces["hold_out"]),
        sft=SftSpent(init=card.weights_sha256, tokens=tokens, examples=len(kept)),
        max_new_tokens=None,  # an earlier RL's, which these traces may outgrow
        spare_tokens=math.ceil(_ROOM_TO_THINK * traces["max_response_tokens"]),
        overfit=settings.overfit or None,
    )
    torch.manual_seed(settings.seed)
    if not card.bos:  # the traces have it
        card = card.replace(bos=True)
    model.grow_vocabulary(task_of(card).vocab_size, settings.new_token_spread)
    learner = Learner(model, runtime, settings, recipe)

    def micro_batches(step: int) -> list[WeightedBatch]:
        chosen = [stored[i] for i in order.batch(step)]
        return pack_examples(chosen, learner.micro_tokens, runtime.is_gpu)

    def loss_of(micro: WeightedBatch) -> Tensor:
        logprobs_N = learner.logprobs(micro.batch.to(runtime.device))
        return -(logprobs_N * micro.weight_N.to(runtime.device)).sum()

    def take_step(step: int) -> Metrics:
        done, warmup = (step + 0.5) / steps, recipe.warmup
        decay = cosine((done - warmup) / (1 - warmup), settings.final_lr_share)
        lr = recipe.lr * warm_up(done, warmup) * decay
        return learner.update(fetch(step), loss_of, lr)

    with prefetching(micro_batches, steps) as fetch:
        step = divergence.watched(take_step, folder.path)
        train(learner, folder, steps, step, {}, pretraining=card.pretraining.to_json())

    model = learner.trained_model()
    sha256 = save_model(folder.path, model, card)
    malformed_rate = None if settings.overfit else measure_format(model, card, settings)
    trouble = _trouble(settings, malformed_rate, len(stored) - len(kept), len(stored))
    trouble |= divergence.trouble_in(read_metrics(folder.path))
    params = card.pretraining.params
    result: SftResult = {
        "examples": len(kept),
        "dropped": len(stored) - len(kept),
        "steps": steps,
        "lr": recipe.lr,
        "recipe": as_keys(settings, recipe),
        "tokens": tokens,
        "flops": training_flops(params, tokens),
        # The paper pads every example to the context, and counts the padding.
        "padded_flops": training_flops(params, order.examples * settings.context),
        "malformed_rate": malformed_rate,
        "trouble": trouble,
        "precision": runtime.precision,
        "fast_paths": runtime.fast_paths(),
        "synthetic": card.synthetic,
        "weights_sha256": sha256,
    }
    return debugging.marked(settings, result)


def _trouble(
    settings: SftSettings, malformed_rate: float | None, dropped: int, traces: int
) -> dict[str, str]:
    found = rate_trouble(settings)
    if dropped > _MOST_DROPPED * traces:
        found["dropped_traces"] = (
            f"{dropped:,} of the {traces:,} traces were dropped, for being longer than "
            f"context={settings.context}."
        )
    if malformed_rate and malformed_rate > MOST_MALFORMED_AFTER_SFT:
        length = "tokens" if settings.tokens else "epochs"
        found["format_not_learnt"] = (
            f"SFT has not taught the format: {malformed_rate:.0%} of the responses to validation "
            f"puzzles are malformed or never end. Give it more {length}=, or smaller traces."
        )
    for sentence in found.values():
        log.warning("Warning: %s", sentence)
    return found


def pack_examples(
    examples: list[ExampleArrays], max_tokens: int, pin_memory: bool
) -> list[WeightedBatch]:
    """This rank's micro-batches, weighted for a mean over all the examples' supervised tokens."""
    own = ranks.share(examples)
    count = sum(int(np.count_nonzero(example.is_supervised)) for example in examples)
    lengths = (len(example.prompt) + len(example.response) for example in own)
    return [
        WeightedBatch(
            Batch([Group.answering(each.prompt, [each.response]) for each in run], pin_memory),
            torch.from_numpy(np.concatenate([each.is_supervised for each in run])) / count,
        )
        for run in within_budget(own, lengths, max_tokens)
    ]
