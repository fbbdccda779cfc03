"""The keys of `traces`, which a task reads as it writes its worked solutions."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from chesslm.config.fields import (
    Combinations,
    Count,
    Function,
    Input,
    Natural,
    OptionalInput,
    Share,
    TrackedSettings,
)
from chesslm.model.settings import RuntimeSettings


class TracesSettings(TrackedSettings, RuntimeSettings):
    init: OptionalInput
    puzzles: Input
    input: OptionalInput
    format: Function
    examples: Count | None
    choose: Literal["random", "skill_mix"]
    hold_out: Combinations
    first_moves: Count
    lines: Annotated[float, Field(ge=1)]
    plies: Annotated[float, Field(ge=1)]
    marks: bool
    wrong_share: Share
    train_on_errors: bool
    seed: Natural

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.choose == "skill_mix" and not self.examples:
            raise ValueError("choose=skill_mix needs examples=.")
        return self
