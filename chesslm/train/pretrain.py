"""`chesslm pretrain`: next-token prediction on games or text, from scratch or on from a trunk."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from chesslm.data.shards import Corpus
from chesslm.data.vocabulary import read_vocabulary
from chesslm.measure.loss import validation_games, validation_losses
from chesslm.model.batch import Batch, Tokens, pack_rows
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import SIZES, training_flops
from chesslm.model.store import Card, load_model, save_model
from chesslm.model.transformer import Transformer
from chesslm.runs import ranks
from chesslm.runs.errors import UserError
from chesslm.runs.folder import CONFIG, Result, digest_of, read_config, read_result
from chesslm.runs.settings import as_list
from chesslm.runs.writer import Folder
from chesslm.settings import PretrainSettings
from chesslm.train import checkpoints
from chesslm.train.learner import Learner
from chesslm.train.loop import Metrics, prefetching, train
from chesslm.train.optimizers import cosine, warm_up
from chesslm.train.stream import Stream

OPTIMIZER = "optimizer.pt"
DEFAULT_SIZE = "300k"


def pretrain(settings: PretrainSettings, folder: Folder) -> Result:
    runtime = Runtime(settings)
    games = read_result(settings.games, "games", "text")
    val_games = validation_games(settings.games, settings.val_tokens)
    train_games, vocabulary = Corpus(settings.games, "train"), read_vocabulary(settings.games)
    if vocabulary and (longest := train_games.lengths.max() - 1) > settings.context:
        # Their ends would be scored at positions that were never trained on.
        raise UserError(f"{settings.games} has pieces of {longest} tokens: raise context= to that.")
    learner, parent = _starting_point(settings, runtime, train_games.vocab_size)
    if parent.get("vocabulary", vocabulary) != vocabulary:
        raise UserError(f"{settings.games} is not in the tokens of {settings.init}.")
    start = parent["pretraining"]["tokens"]
    # A branch reads on where its trunk stopped, in the trunk's order, so no game comes twice.
    corpus = digest_of(settings.games)
    reading = parent["reading"].get(corpus, {"seed": settings.seed, "next_game": 0})
    stream = Stream(
        train_games,
        seed=reading["seed"],
        first_game=reading["next_game"],
        tokens=settings.tokens - start,
        batch_tokens=settings.batch_tokens,
        context=settings.context,
        packing=settings.packing,
        max_epochs=settings.max_epochs,
    )

    def batch_at(step: int) -> tuple[list[Batch], int]:
        return pack_step(learner, stream.rows(step))

    def take_step(step: int) -> Metrics:
        before, after = (start + bound for bound in stream.bounds[step : step + 2])
        lr = settings.lr * rate_share(settings, start, (before + after) / 2)
        return next_token_update(learner, *fetch(step), lr) | {"tokens": after}

    totals: dict[str, Any] = {}
    with prefetching(batch_at, stream.steps) as fetch:
        train(learner, folder, stream.steps, take_step, totals)

    model = learner.trained_model()
    facts = {
        "model": parent["pretraining"]["model"],
        "params": model.shape.params,
        "tokens": settings.tokens,
        "flops": training_flops(model.shape.params, settings.tokens),
        **validation_losses(model, runtime, settings.games, val_games, settings.context),
    }
    card = {
        "style": "text" if vocabulary else "base",
        "vocabulary": vocabulary,
        "corpora": [
            *parent.get("corpora", []),
            *([] if corpus in parent["reading"] else [_origins(settings.games)]),
        ],
        "context": settings.context,
        "pretraining": facts,
        "optimizer": settings.optimizer,
        "reading": parent["reading"] | {corpus: reading | {"next_game": stream.next_game}},
        "synthetic": games["synthetic"] or parent["synthetic"],
        "excluded": [d for d in games["excluded"] if not start or d in parent["excluded"]],
    }
    if settings.schedule == "constant":
        state = learner.optimizer_state()
        if ranks.is_main():
            checkpoints.write(folder.path / OPTIMIZER, state)
    return facts | {
        "steps": stream.steps,
        "epochs": stream.next_game / len(train_games),
        "tokens_per_second": (settings.tokens - start) / totals["seconds"],
        "precision": runtime.precision,
        "synthetic": card["synthetic"],
        "weights_sha256": save_model(folder.path, model, card),
    }


def pack_step(learner: Learner, rows: Sequence[Tokens]) -> tuple[list[Batch], int]:
    """This rank's micro-batches, and the count of all ranks' targets."""
    batches = pack_rows(ranks.share(rows), learner.micro_tokens, learner.runtime.is_gpu)
    return batches, sum(len(row) - 1 for row in rows)


def next_token_update(learner: Learner, batches: list[Batch], count: int, lr: float) -> Metrics:
    """The pretraining loss: mean negative log-likelihood over the whole step's targets."""
    device = learner.runtime.device
    return learner.update(batches, lambda b: -learner.logprobs(b.to(device)).sum() / count, lr)


def rate_share(settings: PretrainSettings, start: int, seen: float) -> float:
    """The share of `lr` to use after `seen` tokens, in a run that began after `start`."""
    warmup = settings.warmup_tokens
    if warmup is None:
        warmup = 0 if start else round(0.05 * settings.tokens)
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
    names = [config["source"]] if config["source"] else []
    for path in map(Path, as_list(config["input"])):
        names += _origins(path) if (path / CONFIG).is_file() and path != corpus else [path.name]
    return names


def _starting_point(
    settings: PretrainSettings, runtime: Runtime, vocab_size: int
) -> tuple[Learner, Card]:
    if settings.init is None:
        size = settings.model or DEFAULT_SIZE
        torch.manual_seed(settings.seed)
        layers = settings.layers or SIZES[size].layers
        model = Transformer(dataclasses.replace(SIZES[size], layers=layers, vocab_size=vocab_size))
        if runtime.compile:
            model.compile_blocks()
        nothing = {"pretraining": {"model": size, "tokens": 0}, "reading": {}, "synthetic": False}
        return Learner(model, runtime, settings), nothing

    trunk = read_result(settings.init, "pretrain")
    if settings.model not in (None, trunk["model"]):
        raise UserError(f"model={settings.model}, but {settings.init} is a {trunk['model']} model.")
    if settings.tokens <= trunk["tokens"]:
        raise UserError(
            f"tokens= counts what {settings.init} has seen: it must exceed {trunk['tokens']:,}."
        )
    model, card = load_model(settings.init, runtime)
    if settings.layers not in (None, model.shape.layers):
        raise UserError(f"layers={settings.layers}, but {settings.init} has {model.shape.layers}.")
    learner = Learner(model, runtime, settings)
    if card["optimizer"] == settings.optimizer and (settings.init / OPTIMIZER).exists():
        learner.load_optimizer_state(checkpoints.read(settings.init / OPTIMIZER))
    return learner, card
