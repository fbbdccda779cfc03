"""The keys of `show`, `eval`, `analyze` and `verify`."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from chesslm import domains
from chesslm.config.fields import (
    PATH,
    Combinations,
    Count,
    Function,
    Input,
    Inputs,
    Natural,
    OptionalInput,
    Settings,
    Temperature,
    TemperatureOrZero,
    TrackedSettings,
)
from chesslm.config.hardware import RuntimeSettings


class ShowSettings(Settings):
    input: Input
    split: str | None
    summary: bool
    step: Natural | None


class EvalSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = True

    init: Input
    puzzles: Input
    split: Literal["train", "val", "test"]
    samples: Count
    temperature: TemperatureOrZero
    max_new_tokens: Count | None
    source: str | None
    limit: Count | None
    step: Natural | Literal["all"] | None
    coverage_k: Count | None
    coverage_limit: Count | None
    seed: Natural


class AnalyzeSettings(TrackedSettings, RuntimeSettings):
    analysis: Function
    init: Input
    before: OptionalInput
    compare: Inputs
    puzzles: Input
    split: Literal["train", "val", "test"]
    source: str | None
    limit: Count | None
    samples: Count
    temperature: Temperature
    max_new_tokens: Count | None
    traces: Natural
    engine: Annotated[str | None, PATH]
    engine_depth: Count
    combinations: Combinations
    seed: Natural

    @model_validator(mode="after")
    def _uses_its_models(self) -> Self:
        built_in = domains.analyses()
        if self.analysis not in built_in and ":" not in self.analysis:
            known = ", ".join(built_in)
            raise ValueError(f"analysis={self.analysis}: choose from {known}, or module:function.")
        analysis = built_in.get(self.analysis)
        if self.compare and not (analysis and analysis.takes_compare):
            raise ValueError(f"analysis={self.analysis} takes before=, not compare=.")
        if self.before and analysis and not analysis.takes_before:
            raise ValueError(f"analysis={self.analysis} takes compare=, not before=.")
        return self


class VerifySettings(Settings):
    input: Input
    puzzles: Inputs
    recompute: bool
