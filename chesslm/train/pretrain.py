"""`chesslm pretrain`: next-token prediction on a corpus, from scratch or on from a trunk."""

import dataclasses
import logging
import math
import time
from pathlib import Path
from typing import Any

import torch

from chesslm.config.fields import as_list
from chesslm.data.shards import Corpus, prompt_end_of, vocab_size_of
from chesslm.data.vocabulary import read_vocabulary
from chesslm.eval.loss import mean_loss, scored_parts, validation_losses, validation_rows
from chesslm.model.batch import Batch, pack_rows
from chesslm.model.card import (
    ModelCard,
    Pretraining,
    ReadingPlace,
    check_reads,
    prompt_of,
    read_card,
)
from chesslm.model.recipe import Recipe, busy_tokens
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import DEFAULT_SIZE, Architecture, training_flops
from chesslm.model.transformer import Transformer
from chesslm.model.weights import save_model
from chesslm.sampling.fast_paths import load_model, speed_up
from chesslm.store.contract import (
    CONFIG,
    Result,
    digest_of,
    read_config,
    read_metrics,
    read_result,
)
from chesslm.store.writer import Folder
from chesslm.tasks import domains
from chesslm.train import checkpoints, debugging
from chesslm.train.chosen import as_keys, as_recipe, rate_trouble, settled
from chesslm.train.divergence import find_divergence, require_finite, unigram_loss, watched
from chesslm.train.learner import Learner
from chesslm.train.loader import TokenLoader
from chesslm.train.loop import Metrics, prefetching, train
from chesslm.train.optimizers import cosine, warm_up
from chesslm.train.settings import PretrainSettings
from chesslm.train.target_loss import train_to_target
from chesslm.utils import ranks
from chesslm.utils.errors import UserError

OPTIMIZER = "optimizer.pt"
# Scoring a token costs a third of training on it, so this spacing adds about 5%.
_TOKENS_PER_VAL_TOKEN = 7
_FP32_SLOWDOWN = 8  # an estimate, for a GPU that trains in bf16 and validates in fp32
log = logging.getLogger(__name__)


def pretrain(settings: PretrainSettings, folder: Folder) -> Result:
    if settings.target_loss:
        recipe = _recipe(settings, folder, Runtime(settings).gpus)
        result = train_to_target(settings, recipe, folder, train_on_budget)
    else:
        result = train_on_budget(settings, folder)
    result["trouble"] |= rate_trouble(settings)
    for sentence in () if settings.overfit else result["trouble"].values():
        log.warning("Warning: %s", sentence)
    return debugging.marked(settings, result)


def train_on_budget(settings: PretrainSettings, folder: Folder) -> Result:
    data = domains.corpus_result(settings.games)
    runtime = Runtime(settings)
    recipe, prompt_end = _recipe(settings, folder, runtime.gpus), prompt_end_of(settings.games)
    val_rows = validation_rows(settings.games, settings.val_tokens)
    corpus = Corpus(settings.games, "train")
    learner, parent = _starting_point(settings, recipe, runtime, corpus)
    if recipe.batch < (busy := busy_tokens(learner.model.shape, runtime.gpus)) / 2:
        log.warning(
            "Warning: batch_tokens=%d leaves a GPU partly idle. About %d would be faster, but "
            "would leave this run few steps.",
            *(recipe.batch, busy),
        )
    start = parent.pretraining.tokens or 0
    # A branch reads on where its trunk stopped, in the trunk's order, so no game comes twice.
    digest = digest_of(settings.games)
    place = parent.reading.get(digest, ReadingPlace(seed=settings.seed, next_game=0))
    if digest not in parent.reading and _origins(settings.games) in parent.corpora:
        log.warning(
            "Warning: %s has the same origin as data that the trunk has read. It is read from its "
            "start, so the model may see some of it twice.",
            settings.games,
        )
    loader = TokenLoader(
        corpus,
        seed=place.seed,
        first_game=place.next_game,
        tokens=settings.tokens - start,
        batch_tokens=recipe.batch,
        context=settings.context,
        packing=settings.packing,
        max_epochs=settings.max_epochs,
    )

    def batch_at(step: int) -> tuple[list[Batch], int]:
        step = 0 if settings.overfit else step
        batches = pack_rows(loader.rows(step), learner.micro_tokens, runtime.is_gpu, prompt_end)
        return batches, loader.targets(step)

    def take_step(step: int) -> Metrics:
        before, after = (start + bound for bound in loader.bounds[step : step + 2])
        lr = recipe.lr * lr_share(settings, recipe.warmup, start, (before + after) / 2)
        batches, count = fetch(step)
        if prompt_end is not None:  # prompts count as tokens read, but are no targets
            count = max(1, sum(ranks.gather(sum(batch.outputs for batch in batches))))
        metrics = next_token_update(learner, batches, count, lr) | {"tokens": after}
        if (step + 1) % eval_every == 0 or step + 1 == loader.steps:
            started = time.monotonic()
            metrics["val_loss"] = mean_loss(learner.trained_model(), runtime, val_rows, prompt_end)
            require_finite(metrics)  # this step's update may have overflowed
            totals["val_seconds"] += time.monotonic() - started
        totals["val_loss"] = metrics.get("val_loss")
        return metrics

    spacing = _TOKENS_PER_VAL_TOKEN * sum(map(len, val_rows)) / recipe.batch
    if runtime.is_gpu and runtime.precision == "bf16":
        spacing *= _FP32_SLOWDOWN
    eval_every = settings.eval_every or math.ceil(spacing)
    totals: dict[str, Any] = {"val_loss": None, "val_seconds": 0.0}
    step = watched(take_step, folder.path, unigram_loss(val_rows), recipe.warmup / recipe.batch)
    with prefetching(batch_at, loader.steps) as fetch:
        train(learner, folder, loader.steps, step, totals)

    model = learner.trained_model()
    pretraining = parent.pretraining.replace(
        tokens=settings.tokens,
        flops=training_flops(model.shape.params, settings.tokens),
        **validation_losses(
            model, runtime, settings.games, val_rows, settings.context, totals["val_loss"]
        ),
    )
    card = parent.replace(
        corpora=parent.corpora + ([] if digest in parent.reading else [_origins(settings.games)]),
        context=settings.context,
        pretraining=pretraining,
        optimizer=settings.optimizer,
        overfit=settings.overfit or None,
        reading=parent.reading | {digest: place.replace(next_game=loader.next_game)},
        synthetic=data["synthetic"] or parent.synthetic,
        excluded=[each for each in data["excluded"] if not start or each in parent.excluded],
    )
    if settings.schedule == "constant":
        state = learner.optimizer_state()
        if ranks.is_main():
            checkpoints.write(folder.path / OPTIMIZER, state)
    assert pretraining.val_loss is not None
    losses = [line["loss"] for line in read_metrics(folder.path)]
    all_steps = settings.tokens / recipe.batch
    scored = scored_parts(val_rows, prompt_end)
    cause = find_divergence(pretraining.val_loss, scored, corpus.vocab_size, all_steps, losses)
    advice = "Pretraining has diverged or learnt nothing. Try a lower lr=, or more tokens=."
    return pretraining.to_json() | {
        "prompt": card.prompt,
        "lr": recipe.lr,
        "recipe": as_keys(settings, recipe),
        "trouble": {"diverged": f"{cause} {advice}"} if cause else {},
        "steps": loader.steps,
        "epochs": loader.next_game / len(corpus),
        "tokens_per_second": (settings.tokens - start)
        / (totals["seconds"] - totals["val_seconds"]),
        "precision": runtime.precision,
        "fast_paths": runtime.fast_paths(),
        "synthetic": card.synthetic,
        "weights_sha256": save_model(folder.path, model, card),
    }


def next_token_update(learner: Learner, batches: list[Batch], count: int, lr: float) -> Metrics:
    """The pretraining loss: mean negative log-likelihood over the whole step's targets."""
    device = learner.runtime.device
    return learner.update(batches, lambda b: -learner.logprobs(b.to(device)).sum() / count, lr)


def lr_share(settings: PretrainSettings, warmup: float, start: int, seen: float) -> float:
    """The share of `lr` to use after `seen` tokens, in a run that began after `start`.

    A constant trunk and a cooldown from it make a warmup-stable-decay (WSD) schedule.
    """
    if seen < warmup and settings.schedule == "cosine":
        return warm_up(seen, warmup)
    if settings.schedule == "cosine":
        begin = max(warmup, start)
        return cosine((seen - begin) / (settings.tokens - begin), final_share=0.1)
    cooldown = settings.tokens - start if start else settings.cooldown_share * settings.tokens
    decay = min(1.0, (settings.tokens - seen) / cooldown) if settings.schedule == "cooldown" else 1
    return warm_up(seen, warmup) * decay


def _origins(corpus: Path) -> list[str]:
    """What a corpus was made from, in names, for a model card."""
    config = read_config(corpus)
    names = [config["source"]] if config.get("source") else []
    for path in map(Path, as_list(config.get("input"))):
        names += _origins(path) if (path / CONFIG).is_file() and path != corpus else [path.name]
    return names or [corpus.resolve().name]


def _recipe(settings: PretrainSettings, folder: Folder, gpus: int) -> Recipe:
    """A branch goes on as its trunk went, unless it has another optimizer."""
    if not (trunk := settings.init):
        return settled(folder, settings, settings.recipe(_new_shape(settings), gpus))
    usual, card = as_recipe(settings, read_result(trunk, "pretrain")["recipe"]), read_card(trunk)
    if card.optimizer != settings.optimizer:
        usual = settings.recipe(card.architecture, gpus)._replace(warmup=usual.warmup)
    return settled(folder, settings, settings.over(usual))


def _new_shape(settings: PretrainSettings) -> Architecture:
    return dataclasses.replace(settings.architecture(), vocab_size=vocab_size_of(settings.games))


def _starting_point(
    settings: PretrainSettings, recipe: Recipe, runtime: Runtime, corpus: Corpus
) -> tuple[Learner, ModelCard]:
    domain, vocabulary = domains.of_corpus(settings.games), read_vocabulary(settings.games)
    prompt, longest = prompt_of(settings.games), int(corpus.lengths.max(initial=0)) - 1
    if (domain.corpus_is_cut_to_context or prompt == "position") and longest > settings.context:
        # Their ends would be scored at positions that were never trained on.
        raise UserError(f"{settings.games} has pieces of {longest} tokens: raise context= to that.")
    if prompt == "position" and settings.packing != "games":
        raise UserError(f"{settings.games} has prompt=position, which needs packing=games.")
    if settings.init:
        learner, card = _trunk(settings, settings.init, recipe, runtime)
        check_reads(card, settings.init, domain.name, settings.games)
        return learner, card

    shape = _new_shape(settings)
    torch.manual_seed(settings.seed)
    model = Transformer(shape)
    speed_up(model, runtime)
    size = settings.model or DEFAULT_SIZE
    untrained = ModelCard(
        domain=domain.name,
        style=domain.pretrained_format.name,
        prompt=prompt,
        architecture=shape,
        vocabulary=vocabulary,
        pretraining=Pretraining(model=size, params=shape.params, tokens=0, flops=0),
        synthetic=False,
        excluded=[],
    )
    return Learner(model, runtime, settings, recipe), untrained


def _trunk(
    settings: PretrainSettings, init: Path, recipe: Recipe, runtime: Runtime
) -> tuple[Learner, ModelCard]:
    trunk = read_result(init, "pretrain")
    if settings.model not in (None, trunk["model"]):
        raise UserError(f"model={settings.model}, but {init} is a {trunk['model']} model.")
    if settings.tokens <= trunk["tokens"]:
        raise UserError(f"tokens= counts what {init} has seen: it must exceed {trunk['tokens']:,}.")
    model, card = load_model(init, runtime)
    for key, value in settings.shape_changes().items():
        if value != getattr(model.shape, key):
            raise UserError(f"{key}={value}, but {init} has {getattr(model.shape, key)}.")
    own = "mup" if model.shape.base_width else "standard"
    if settings.parameterisation not in (None, own):
        raise UserError(f"parameterisation={settings.parameterisation}, but {init} has {own}.")
    learner = Learner(model, runtime, settings, recipe)
    if card.optimizer == settings.optimizer and (init / OPTIMIZER).exists():
        learner.load_optimizer_state(checkpoints.read(init / OPTIMIZER))
    return learner, card
