"""Typed settings of `traces`, which a task reads. Their defaults and meanings are in `conf/`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.model.settings import RuntimeSettings
from chesslm.runs.settings import (
    Count,
    Function,
    Input,
    Natural,
    OptionalInput,
    Share,
    TrackedSettings,
    as_list,
)

# What each format needs as init=.
FORMATS = {
    "answer": None,
    "tree": "a pretrained model that proposes lines",
    "reflection": "the model whose errors are to be corrected",
    "skill": None,
    "text": "the model, or the text folder, whose tokenizer to use",
}


def _in_order(combination: str) -> str:
    return "+".join(sorted(skill.strip().lower() for skill in combination.split("+")))


# Skills that a problem needs together, as in pin+sacrifice.
Combinations = Annotated[list[Annotated[str, AfterValidator(_in_order)]], BeforeValidator(as_list)]


class TracesSettings(TrackedSettings, RuntimeSettings):
    init: OptionalInput
    puzzles: Input
    format: Function
    examples: Count | None
    choose: Literal["random", "skill_mix"]
    hold_out: Combinations
    first_moves: Count
    lines: Annotated[float, Field(ge=1)]
    plies: Annotated[float, Field(ge=1)]
    wrong_share: Share
    train_on_errors: bool
    seed: Natural

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format not in FORMATS and ":" not in self.format:
            known = ", ".join(FORMATS)
            raise ValueError(f"format={self.format}: choose from {known}, or module:function.")
        if FORMATS.get(self.format) and self.init is None:
            raise ValueError(f"format={self.format} needs init=, {FORMATS[self.format]}.")
        if self.choose == "skill_mix" and not self.examples:
            raise ValueError("choose=skill_mix needs examples=.")
        return self
