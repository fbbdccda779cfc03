"""A model on disk: `model.safetensors` and `model.json`. Loading one never runs code from it."""

import dataclasses
from pathlib import Path
from typing import Any

import safetensors.torch

from chesslm.data.vocabulary import VOCABULARY, read_vocabulary
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import Architecture
from chesslm.model.transformer import Transformer
from chesslm.runs import files, ranks
from chesslm.runs.errors import UserError
from chesslm.runs.folder import checkpoint_path, read_result

WEIGHTS, CARD = "model.safetensors", "model.json"
DEFAULT_CONTEXT = 1024  # of a model whose card does not say
MODEL_KINDS = ("pretrain", "sft", "rl", "import")
# What a model is and how it came to be; docs/interface.md lists the fields.
Card = dict[str, Any]


def save_model(path: Path, model: Transformer, card: Card) -> str:
    """Returns the weights' SHA-256."""
    if not ranks.is_main():
        return ""
    with files.atomic(path / WEIGHTS) as partial:
        partial.write_bytes(safetensors.torch.save(model.state_dict()))
    sha256 = files.sha256_of_file(path / WEIGHTS)
    card = card | {"architecture": dataclasses.asdict(model.shape), "weights_sha256": sha256}
    if vocabulary := card.pop("vocabulary", None):
        files.write_json(path / VOCABULARY, vocabulary)
    files.write_json(path / CARD, card)
    return sha256


def read_card(folder: Path, step: int | None = None) -> Card:
    """Of the model that a finished folder made, or of the checkpoint that it kept at `step`."""
    read_result(folder, *MODEL_KINDS)
    path = folder if step is None else checkpoint_path(folder, step)
    if not path.exists():
        raise UserError(f"{folder} kept no checkpoint at step {step}.")
    return files.read_json(path / CARD) | {"vocabulary": read_vocabulary(path)}


def load_model(folder: Path, runtime: Runtime, step: int | None = None) -> tuple[Transformer, Card]:
    card = read_card(folder, step)
    path = folder if step is None else checkpoint_path(folder, step)
    if files.sha256_of_file(path / WEIGHTS) != card["weights_sha256"]:
        raise UserError(f"{path / WEIGHTS} has changed since it was written.")
    weights = safetensors.torch.load_file(path / WEIGHTS)
    model = Transformer.from_weights(Architecture(**card["architecture"]), weights, runtime.device)
    if runtime.compile:
        model.compile_blocks()
    return model, card
