"""Typed settings of the training stages. Their defaults and meanings are in `conf/`."""

from typing import Annotated, Literal

from pydantic import Field

from chesslm.model.settings import RuntimeSettings, Size
from chesslm.runs.settings import (
    GROWS,
    OPERATIONAL,
    Count,
    Function,
    Input,
    Inputs,
    Natural,
    NonNegative,
    OptionalInput,
    Positive,
    Share,
    TrackedSettings,
)
from chesslm.tasks.settings import Combinations


class TrainSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = saves_progress = True

    optimizer: Literal["adamw", "muon"]
    lr: Positive
    weight_decay: NonNegative
    grad_clip: Positive
    seed: Natural
    checkpoint_every: Annotated[Count | None, OPERATIONAL]
    checkpoint_minutes: Annotated[Positive | None, OPERATIONAL]


class PretrainSettings(TrainSettings):
    games: Input
    init: OptionalInput
    model: Size | None
    layers: Count | None
    tokens: Count
    batch_tokens: Count
    context: Count
    packing: Literal["games", "aligned", "windows"]
    schedule: Literal["cooldown", "constant", "cosine"]
    warmup_tokens: Natural | None
    cooldown_share: Annotated[float, Field(gt=0, le=1)]
    max_epochs: Count
    val_tokens: Count
    fsdp: Annotated[bool, OPERATIONAL]


class SftSettings(TrainSettings):
    init: Input
    traces: Input
    epochs: Count
    tokens: Count | None
    batch_examples: Count
    context: Count
    warmup_share: Annotated[float, Field(ge=0, lt=1)]
    final_lr_share: Share
    lr_from: OptionalInput
    fsdp: Annotated[bool, OPERATIONAL]


class RlSettings(TrainSettings):
    init: Input
    puzzles: Input
    steps: Annotated[Count, GROWS]
    prompts: Count
    hold_out: Combinations
    group_size: Annotated[int, Field(ge=2)]
    temperature: Positive
    max_new_tokens: Count
    reward: Function
    shuffle_rewards: bool
    advantage: Function
    policy_loss: Function
    loss_average: Literal["token", "sequence"]
    clip: Positive
    kl_coef: NonNegative
    updates: Count
    warmup_steps: Natural
    lr_from: OptionalInput
    eval_every: Count
    eval_puzzles: Count | None
    eval_samples: Count
    inspect_every: Annotated[Count, OPERATIONAL]


class RatesSettings(TrackedSettings, RuntimeSettings):
    trials: Annotated[Inputs, Field(min_length=2)]
    puzzles: Input
    samples: Count
    max_new_tokens: Count
    limit: Count | None
