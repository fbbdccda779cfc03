"""A model on disk: `model.safetensors` and `model.json`. Loading one never runs code from it."""

import dataclasses
from pathlib import Path
from typing import Any

import safetensors.torch

from chesslm.model.runtime import Runtime
from chesslm.model.sizes import Architecture
from chesslm.model.transformer import Transformer
from chesslm.runs import files, ranks
from chesslm.runs.errors import UserError
from chesslm.runs.folder import checkpoint_path, read_result

WEIGHTS, CARD = "model.safetensors", "model.json"
# What a model is and how it came to be; docs/architecture.md lists the fields.
Card = dict[str, Any]


def save_model(path: Path, model: Transformer, card: Card) -> str:
    """Returns the weights' SHA-256."""
    if not ranks.is_main():
        return ""
    with files.atomic(path / WEIGHTS) as partial:
        partial.write_bytes(safetensors.torch.save(model.state_dict()))
    sha256 = files.sha256_of_file(path / WEIGHTS)
    architecture = dataclasses.asdict(model.shape)
    files.write_json(path / CARD, card | {"architecture": architecture, "weights_sha256": sha256})
    return sha256


def load_model(folder: Path, runtime: Runtime, step: int | None = None) -> tuple[Transformer, Card]:
    """The model that a finished folder made, or the checkpoint that it kept at `step`."""
    read_result(folder, "pretrain", "sft", "rl")
    path = folder if step is None else checkpoint_path(folder, step)
    if not path.exists():
        raise UserError(f"{folder} kept no checkpoint at step {step}.")
    card = files.read_json(path / CARD)
    if files.sha256_of_file(path / WEIGHTS) != card["weights_sha256"]:
        raise UserError(f"{path / WEIGHTS} has changed since it was written.")
    weights = safetensors.torch.load_file(path / WEIGHTS)
    model = Transformer.from_weights(Architecture(**card["architecture"]), weights, runtime.device)
    if runtime.compile:
        model.compile_blocks()
    return model, card
