"""Typed settings of `import`, `export` and `uci`. Their defaults and meanings are in `conf/`."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from chesslm.model.settings import RuntimeSettings
from chesslm.runs.settings import (
    PATH,
    Count,
    Input,
    Inputs,
    Natural,
    NonNegative,
    OptionalInput,
    WriterSettings,
    with_hub_name,
)


class ImportSettings(WriterSettings, RuntimeSettings):
    input: OptionalInput
    hub: Annotated[str | None, PATH]
    revision: Annotated[str | None, PATH]
    style: Literal["base", "answer", "tree"] | None
    tokens: Count | None
    games: OptionalInput
    val_tokens: Count
    context: Count

    @model_validator(mode="before")
    @classmethod
    def _finds_hub_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        return with_hub_name(values, "input", "hub")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.input) == bool(self.hub):
            raise ValueError("Give either input= or hub=.")
        return self


class ExportSettings(WriterSettings):
    init: Input
    step: Natural | None
    scores: Inputs


class UciSettings(RuntimeSettings):
    init: Input
    step: Natural | None
    temperature: NonNegative
    max_new_tokens: Count
    seed: Natural
