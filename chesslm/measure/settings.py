"""Typed settings of `eval`, `analyze` and `verify`. Their defaults and meanings are in `conf/`."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from chesslm.model.settings import RuntimeSettings
from chesslm.runs.settings import (
    PATH,
    Count,
    Function,
    Input,
    Inputs,
    Natural,
    NonNegative,
    OptionalInput,
    Positive,
    Settings,
    TrackedSettings,
)
from chesslm.tasks.settings import Combinations

# Each is a function from a `Subject` to its figures.
ANALYSES = {
    "policy": "policy:policy_change",
    "traces": "trees:trace_shapes",
    "reflection": "reflection:reflection",
    "skills": "skills:skills",
}
COMPARING = ("reflection", "skills")
# The figures of `traces` that are not shares.
TREE_COUNTS = ("nodes", "depth", "first_moves", "branching", "leaves_per_depth", "dfs_consistency")


class EvalSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = True

    init: Input
    puzzles: Input
    split: Literal["train", "val", "test"]
    samples: Count
    temperature: NonNegative
    max_new_tokens: Count | None
    limit: Count | None
    step: Natural | Literal["all"] | None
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
    temperature: Positive
    max_new_tokens: Count | None
    traces: Natural
    engine: Annotated[str | None, PATH]
    engine_depth: Count
    combinations: Combinations
    seed: Natural

    @model_validator(mode="after")
    def _uses_its_models(self) -> Self:
        if self.analysis not in ANALYSES and ":" not in self.analysis:
            known = ", ".join(ANALYSES)
            raise ValueError(f"analysis={self.analysis}: choose from {known}, or module:function.")
        if self.compare and self.analysis not in COMPARING:
            raise ValueError(f"analysis={self.analysis} takes before=, not compare=.")
        if self.before and self.analysis == "skills":
            raise ValueError("analysis=skills takes compare=, not before=.")
        return self


class VerifySettings(Settings):
    input: Input
    puzzles: Inputs
    recompute: bool
