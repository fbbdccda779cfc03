"""Typed settings of the commands that prepare data. Defaults and meanings live in `conf/`."""

import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.runs.settings import (
    OPERATIONAL,
    PATH,
    Count,
    Input,
    Inputs,
    Natural,
    OptionalInput,
    Positive,
    Settings,
    Share,
    WriterSettings,
    as_list,
    with_hub_name,
)


def _expand_months(spans: list[str]) -> list[str]:
    months = []
    for span in spans:
        ends = [re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", end) for end in span.split("..")]
        numbers = [12 * int(end[1]) + int(end[2]) - 1 for end in ends if end]
        if len(numbers) != len(ends) or len(ends) > 2 or numbers[0] > numbers[-1]:
            raise ValueError("write a month as 2022-01, or a span as 2022-01..2022-12")
        months += [f"{n // 12}-{n % 12 + 1:02}" for n in range(numbers[0], numbers[-1] + 1)]
    return list(dict.fromkeys(months))


def _sums_to_one(shares: list[float]) -> list[float]:
    if abs(sum(shares) - 1) > 0.011:  # thirds may be written 0.33
        raise ValueError("the shares must add up to 1")
    return shares


Speed = Literal["ultrabullet", "bullet", "blitz", "rapid", "classical", "correspondence"]
Day = Annotated[datetime.date, BeforeValidator(lambda day: datetime.date.fromisoformat(str(day)))]
Shares = Annotated[list[Share], AfterValidator(_sums_to_one)]
Workers = Annotated[Count | None, OPERATIONAL]
Address = Annotated[str, OPERATIONAL, PATH]
Seed = Annotated[int, Field(ge=0, lt=2**62)]


class GamesSettings(WriterSettings):
    saves_progress = True

    input: Inputs
    source: Literal["selfplay", "lichess"] | None
    games: Count
    months: Annotated[list[str], BeforeValidator(as_list), AfterValidator(_expand_months)]
    database_url: Address
    partial: bool
    tokens: Count | None
    filter: Literal["none", "study"]
    min_elo: Natural | None
    max_elo: Natural | None
    speeds: Annotated[list[Speed], BeforeValidator(as_list)]
    min_date: Day | None
    max_date: Day | None
    min_plies: Natural | None
    max_plies: Natural | None
    unique: Literal["id", "moves"] | None
    games_per_elo_bin: Count | None
    weights: Annotated[list[Positive], BeforeValidator(as_list)]
    val: OptionalInput
    val_share: Share
    mine_share: Share
    exclude: Inputs
    workers: Workers
    seed: Seed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.input) == bool(self.source):
            raise ValueError("Give either input= or source=selfplay|lichess.")
        if bool(self.months) != (self.source == "lichess"):
            raise ValueError("source=lichess and months= go together.")
        if self.weights and len(self.weights) != len(self.input):
            raise ValueError("weights= needs one number for each input.")
        if self.val_share + self.mine_share > 1:
            raise ValueError("val_share and mine_share add up to more than 1.")
        return self


class PuzzlesSettings(WriterSettings):
    input: OptionalInput
    source: Literal["lichess"] | None
    history: Inputs
    test: OptionalInput
    database_url: Address
    api_url: Address
    filter: Literal["none", "study"]
    keep: Count | None
    rating_shares: Annotated[Shares, Field(min_length=5, max_length=5)] | None
    balance_themes: bool
    mine: OptionalInput
    mined: Natural
    mate_shares: Annotated[Shares, Field(min_length=1, max_length=3)]
    tactic_share: Share
    engine: Annotated[str, PATH]
    max_history_tokens: Count | None
    val_share: Share
    test_share: Share
    workers: Workers
    seed: Seed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.input or self.source or self.mine or self.test):
            raise ValueError("Give input=, source=lichess, mine= or test=.")
        if self.input and self.source:
            raise ValueError("Give either input= or source=lichess.")
        if "-" in (str(self.input), str(self.test)):
            raise ValueError("A table is read more than once: save it to a file first.")
        if (self.rating_shares or self.balance_themes) and not self.keep:
            raise ValueError("rating_shares and balance_themes need keep=, the number to choose.")
        if self.val_share + self.test_share > 1:
            raise ValueError("val_share and test_share add up to more than 1.")
        return self


class ShowSettings(Settings):
    input: Input
    split: str | None
    summary: bool


class ProblemsSettings(WriterSettings):
    input: Inputs
    test: Annotated[Inputs, Field(max_length=9)]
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
        tests = [f"test_table_{i + 1}" if i else "test_table" for i in range(len(self.test))]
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
