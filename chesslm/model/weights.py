"""A model on disk: `model.safetensors` and `model.json`. Loading one never runs code from it."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch

from chesslm.data.vocabulary import write_vocabulary
from chesslm.model.card import ModelCard, model_path, read_card
from chesslm.model.transformer import Transformer
from chesslm.store.contract import CARD
from chesslm.utils import files, ranks
from chesslm.utils.errors import UserError

WEIGHTS = "model.safetensors"


def sha256_of(model: Transformer) -> str:
    """That of the file which `save_model` would write."""
    return hashlib.sha256(safetensors.torch.save(model.state_dict())).hexdigest()


def save_model(path: Path, model: Transformer, card: ModelCard) -> str:
    """Returns the weights' SHA-256."""
    if not ranks.is_main():
        return ""
    with files.atomic(path / WEIGHTS) as partial:
        partial.write_bytes(safetensors.torch.save(model.state_dict()))
    sha256 = files.sha256_of_file(path / WEIGHTS)
    write_vocabulary(path, card.vocabulary)
    card = card.replace(architecture=model.shape, weights_sha256=sha256)
    files.write_json(path / CARD, card.to_json())
    return sha256


def read_model(
    folder: Path, device: torch.device, step: int | None = None
) -> tuple[Transformer, ModelCard]:
    card, path = read_card(folder, step), model_path(folder, step)
    if files.sha256_of_file(path / WEIGHTS) != card.weights_sha256:
        raise UserError(f"{path / WEIGHTS} has changed since it was written.")
    weights = safetensors.torch.load_file(path / WEIGHTS)
    model = Transformer.from_weights(card.architecture, weights, device)
    return model, card
