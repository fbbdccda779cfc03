"""The keys of `import` and `export`."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from chesslm.config.fields import (
    PATH,
    Count,
    Input,
    Inputs,
    Natural,
    OptionalInput,
    WriterSettings,
    with_hub_name,
)
from chesslm.model.settings import Needs, RuntimeSettings


class ImportSettings(WriterSettings, RuntimeSettings):
    needs = Needs(validates=True)

    input: OptionalInput
    hub: Annotated[str | None, PATH]
    revision: Annotated[str | None, PATH]
    style: str | None
    bos: bool | None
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
