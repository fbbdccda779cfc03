"""The keys of `fit`, `report` and `plan`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.config.fields import (
    PATH,
    Count,
    Input,
    Inputs,
    Positive,
    TrackedSettings,
    WriterSettings,
)
from chesslm.model.sizes import SIZES
from chesslm.store.contract import kind_of
from chesslm.store.progress import STAGES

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


class ReportSettings(FitSettings, TrackedSettings):
    reads_live_logs = True

    predictions: Inputs
    analyses: Inputs
    watch: bool

    def is_watching(self) -> bool:
        return self.watch

    @model_validator(mode="after")
    def _stays_out_of_the_way(self) -> Self:
        out = self.out.resolve()
        for path in self.input:
            kind = kind_of(path) if path.is_dir() else None
            if kind in STAGES and out.is_relative_to(path.resolve()):
                raise ValueError(f"out={self.out} is inside the run {path}. Choose another.")
            if kind == "study" and self.watch and out == path.resolve() / "report":
                raise ValueError(f"The study writes {self.out} itself. Watch it from another out=.")
        return self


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
