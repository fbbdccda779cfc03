"""Typed settings of `eval` and `verify`. Their defaults and meanings are in `conf/`."""

from typing import Literal

from chesslm.model.settings import RuntimeSettings
from chesslm.runs.settings import (
    Count,
    Input,
    Inputs,
    Natural,
    NonNegative,
    Settings,
    TrackedSettings,
)


class EvalSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = True

    init: Input
    puzzles: Input
    split: Literal["train", "val", "test"]
    samples: Count
    temperature: NonNegative
    max_new_tokens: Count
    limit: Count | None
    step: Natural | Literal["all"] | None
    seed: Natural


class VerifySettings(Settings):
    input: Input
    puzzles: Inputs
    recompute: bool
