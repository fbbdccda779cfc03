"""The keys of `traces`, which a task reads as it writes its worked solutions."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from chesslm.config.fields import (
    Combinations,
    Count,
    Function,
    Input,
    Keys,
    Natural,
    OptionalInput,
    Share,
    TrackedSettings,
)
from chesslm.model import recipe
from chesslm.model.card import prompt_of, read_card
from chesslm.model.settings import RuntimeSettings
from chesslm.store.contract import CARD, is_done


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

    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        """The format suits what `init` reads, and a tree is as large as it could learn."""
        init = Path(str(keys["init"])).expanduser()
        is_known = None in keys.values() and ((init / CARD).is_file() or is_done(init))
        params = read_card(init).pretraining.params if is_known and (init / CARD).is_file() else 0
        return recipe.with_traces(keys, params, prompt_of(init) if is_known else "history")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.choose == "skill_mix" and not self.examples:
            raise ValueError("choose=skill_mix needs examples=.")
        return self
