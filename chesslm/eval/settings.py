"""The keys of `eval` and `analyze`."""

from typing import Annotated, Literal

from chesslm.config.fields import (
    PATH,
    Combinations,
    Count,
    Function,
    Input,
    Inputs,
    Keys,
    Natural,
    OptionalInput,
    Temperature,
    TemperatureOrZero,
    TrackedSettings,
    as_list,
)
from chesslm.model.settings import RuntimeSettings


class EvalSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = True

    init: Input
    compare: Inputs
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

    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        first, *others = as_list(keys["init"]) or [None]
        return keys | {"init": first, "compare": [*others, *as_list(keys["compare"])]}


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
