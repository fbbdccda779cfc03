"""The keys of the math commands. Their defaults and meanings are in the YAML files here."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from chesslm.config.fields import (
    PATH,
    Count,
    Inputs,
    Natural,
    OptionalInput,
    Positive,
    Share,
    Shares,
    WriterSettings,
    as_list,
    with_hub_name,
)

TEST_TABLES = ("test_table", *(f"test_table_{number}" for number in range(2, 10)))


class ProblemsSettings(WriterSettings):
    input: Inputs
    test: Annotated[Inputs, Field(max_length=len(TEST_TABLES))]
    worked: Inputs
    source: Literal["arithmetic"] | None
    problems: Count
    step_shares: Shares
    val_share: Share
    test_share: Share
    ngram: Count
    seed: Natural

    @model_validator(mode="after")
    def _has_problems(self) -> Self:
        if (self.input and self.source) or not self.sources():
            raise ValueError("Give input= or source=arithmetic, or only test=.")
        if self.val_share + self.test_share > 1:
            raise ValueError("val_share and test_share add up to more than 1.")
        return self

    def sources(self) -> list[str]:
        """The names under which its problems are scored. The test tables' come last."""
        tests = list(TEST_TABLES[: len(self.test)])
        return ["generated"] * bool(self.source) + ["table"] * bool(self.input) + tests


class TextSettings(WriterSettings):
    saves_progress = True

    input: Inputs
    column: str
    weights: Annotated[list[Positive], BeforeValidator(as_list)]
    tokens: Count | None
    source: Literal["arithmetic"] | None
    step_shares: Shares
    tokenizer: OptionalInput
    hub_tokenizer: Annotated[str | None, PATH]
    vocab_size: Annotated[int, Field(ge=258)]
    exclude: Inputs
    val_share: Annotated[float, Field(ge=0, lt=1)]
    val: OptionalInput
    context: Count
    shard_tokens: Count
    seed: Natural

    @model_validator(mode="before")
    @classmethod
    def _finds_hub_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        return with_hub_name(values, "tokenizer", "hub_tokenizer")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.input) == bool(self.source):
            raise ValueError("Give either input= or source=arithmetic.")
        if self.source and not self.tokens:
            raise ValueError("source=arithmetic never ends: give tokens=.")
        if self.weights and len(self.weights) != len(self.input):
            raise ValueError(f"There are {len(self.weights)} weights for {len(self.input)} inputs.")
        return self
