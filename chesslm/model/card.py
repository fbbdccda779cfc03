"""`model.json`: what a model is, and how it came to be. Reading it needs no torch."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from chesslm.config.fields import Prompt
from chesslm.data.vocabulary import Vocabulary, read_vocabulary
from chesslm.model.sizes import Architecture
from chesslm.store import migrate
from chesslm.store.contract import (
    CARD,
    checkpoint_path,
    find_checkpoint,
    is_checkpoint,
    kind_of,
    read_result,
)
from chesslm.utils import files
from chesslm.utils.errors import UserError
from chesslm.utils.record import Record

MODEL_KINDS = ("pretrain", "sft", "rl", "import")


class Pretraining(Record):
    model: str  # the size's name
    params: int
    tokens: int | None  # an imported model's may be unknown
    flops: int | None
    # Scored before any tuning. Beside these stands the loss for each of the domain's own units.
    val_loss: float | None = None
    val_loss_windowed: float | None = None
    val_set: str | None = None


class ReadingPlace(Record):
    """Where pretraining stopped in a corpus, so that a branch can read on from there."""

    seed: int
    next_game: int


class Origin(Record):
    origin: str
    rope_parameters: dict[str, Any]
    logit_gap: float


class SftSpent(Record):
    init: str  # the SHA-256 of the weights that it began with
    tokens: int
    examples: int


class RlSpent(Record):
    step: int
    rl_flops: int
    rollouts: int


NO_RL = RlSpent(step=0, rl_flops=0, rollouts=0)


class ModelCard(Record):
    domain: str
    style: str  # the trace format in which it answers
    architecture: Architecture
    pretraining: Pretraining
    synthetic: bool
    excluded: list[str]  # digests of the problem sets that its pretraining data were cleared of
    prompt: Prompt = "history"  # what it reads of a problem
    new_tokens: list[str] = Field(default_factory=list)  # that a user's trace format has added
    context: int = 1024
    weights_sha256: str = ""  # known once it is saved
    vocabulary: Vocabulary | None = Field(None, exclude=True)  # stored in a file of its own
    optimizer: str | None = None  # of its pretraining
    reading: dict[str, ReadingPlace] = Field(default_factory=dict)  # by the corpus's digest
    corpora: list[list[str]] = Field(default_factory=list)  # what each was made from, in names
    imported: Origin | None = None
    bos: bool = True  # whether its prompts begin with <bos>
    tuned_on: list[str] = Field(default_factory=list)  # digests of problem sets
    held_out: list[str] = Field(default_factory=list)  # combinations of skills that no tuning saw
    sft: SftSpent | None = None
    rl: RlSpent | None = None
    max_new_tokens: int | None = None  # that its RL allowed
    spare_tokens: int | None = None  # that a response may use beyond the bare answer, as to think
    overfit: bool | None = None  # trained on a single batch, as a check

    @classmethod
    def from_json(cls, stored: dict[str, Any], vocabulary: Vocabulary | None) -> Self:
        return cls.model_validate(migrate.card(stored) | {"vocabulary": vocabulary})

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if value is not None}


def model_path(folder: Path, step: int | None = None) -> Path:
    """Where a finished folder holds its model, or the checkpoint that it kept at `step`."""
    if is_checkpoint(folder):
        return folder if step is None else find_checkpoint(folder, step)[0]
    read_result(folder, *MODEL_KINDS)
    path = folder if step is None else checkpoint_path(folder, step)
    if not path.exists():
        raise UserError(f"{folder} kept no checkpoint at step {step}.")
    return path


def prompt_of(folder: Path) -> Prompt:
    """Of a finished model, corpus or folder of traces."""
    if is_checkpoint(folder) or kind_of(folder) in MODEL_KINDS:
        return read_card(folder).prompt
    return read_result(folder).get("prompt", "history")  # a domain may have no other


def check_reads(card: ModelCard, model: Path, domain: str, data: Path) -> None:
    """Refuse a corpus or traces that are not in a model's tokens, or have another prompt."""
    if (card.domain, card.vocabulary) != (domain, read_vocabulary(data)):
        raise UserError(f"{data} is not in the tokens of {model}.")
    if card.prompt != (prompt := prompt_of(data)):
        advice = f" Write the traces with init={model}." if kind_of(data) == "traces" else ""
        raise UserError(f"{data} has prompt={prompt}, but {model} reads a {card.prompt}.{advice}")


def read_card(folder: Path, step: int | None = None) -> ModelCard:
    path = model_path(folder, step)
    try:
        return ModelCard.from_json(files.read_json(path / CARD), read_vocabulary(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{path / CARD} is damaged: {first['loc'][0]}: {first['msg']}.") from None
