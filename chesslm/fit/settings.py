"""The keys of `fit` and `plan`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.config.fields import (
    PATH,
    Count,
    Input,
    Inputs,
    Positive,
    WriterSettings,
)
from chesslm.model.sizes import SIZES

# Twice the paper's held-out error: a smaller gap is one that its law could not have shown.
DEFAULT_MARGIN = 0.02


def _is_a_share(margin: float) -> float:
    if not margin < 1:
        raise ValueError("It is a share of puzzles: write 2 percentage points as 0.02.")
    return margin


Margin = Annotated[float, Field(gt=0), AfterValidator(_is_a_share)]


def _as_params(value: Any) -> Any:
    if isinstance(value, str) and value not in SIZES:
        raise ValueError(f"Give a parameter count, or one of {', '.join(SIZES)}.")
    return SIZES[value].params if isinstance(value, str) else value


class FitSettings(WriterSettings):
    redo_when_stale = True

    input: Annotated[Inputs, Field(min_length=1)]
    arm: Annotated[str | None, PATH]
    reference_flops: Positive | None
    margin: Margin | None


class PlanSettings(WriterSettings):
    """A plan is never redone in place: a prediction must stay as it was written."""

    input: Input
    flops: Positive | None
    model: Annotated[Count | None, BeforeValidator(_as_params)]
    tokens: Count | None

    @model_validator(mode="after")
    def _asks_a_question(self) -> Self:
        if self.flops is None and None in (self.model, self.tokens):
            raise ValueError("`chesslm plan` needs flops=, or both model= and tokens=.")
        return self
