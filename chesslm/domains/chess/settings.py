"""The keys of the chess commands. Their defaults and meanings are in the YAML files here."""

import datetime
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.config.fields import (
    OPEN,
    OPERATIONAL,
    PATH,
    Count,
    Input,
    Inputs,
    Natural,
    OptionalInput,
    Positive,
    Prompt,
    Share,
    Shares,
    TemperatureOrZero,
    WriterSettings,
    as_list,
)
from chesslm.model.settings import RuntimeSettings


def _expand_months(spans: list[str]) -> list[str]:
    months = []
    for span in spans:
        ends = [re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", end) for end in span.split("..")]
        numbers = [12 * int(end[1]) + int(end[2]) - 1 for end in ends if end]
        if len(numbers) != len(ends) or len(ends) > 2 or numbers[0] > numbers[-1]:
            raise ValueError("write a month as 2022-01, or a span as 2022-01..2022-12")
        months += [f"{n // 12}-{n % 12 + 1:02}" for n in range(numbers[0], numbers[-1] + 1)]
    return list(dict.fromkeys(months))


Speed = Literal["ultrabullet", "bullet", "blitz", "rapid", "classical", "correspondence"]
Day = Annotated[datetime.date, BeforeValidator(lambda day: datetime.date.fromisoformat(str(day)))]
Workers = Annotated[Count | None, OPERATIONAL]
Address = Annotated[str, OPERATIONAL, PATH]
Seed = Annotated[int, Field(ge=0, lt=2**62)]
Pieces = Annotated[int, Field(ge=3, le=16)]
ColumnNames = Annotated[dict[str, str], OPEN]


class GamesSettings(WriterSettings):
    saves_progress = True

    prompt: Prompt | None
    input: Inputs
    column: Annotated[str | None, PATH]
    columns: ColumnNames
    source: Literal["selfplay", "lichess"] | None
    games: Count
    months: Annotated[list[str], BeforeValidator(as_list), AfterValidator(_expand_months)]
    database_url: Address
    keep_download: Annotated[bool | None, OPERATIONAL]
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
    mate_share: Share | None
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
    columns: ColumnNames
    source: Literal["lichess"] | None
    history: Inputs
    fetch_missing: bool | None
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
    max_answer_share: Annotated[float, Field(gt=0, le=1)] | None
    balanced_share: Share
    tactic_share: Share
    engine: Annotated[str, PATH]
    max_history_tokens: Count | None
    generated: Natural
    min_pieces: Pieces
    max_pieces: Pieces
    val_share: Share
    test_share: Share
    workers: Workers
    seed: Seed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.input or self.source or self.mine or self.test or self.generated):
            raise ValueError("Give input=, source=lichess, mine=, generated= or test=.")
        if self.min_pieces > self.max_pieces:
            raise ValueError("min_pieces is more than max_pieces.")
        if self.input and self.source:
            raise ValueError("Give either input= or source=lichess.")
        if "-" in (str(self.input), str(self.test)):
            raise ValueError("A table is read more than once: save it to a file first.")
        if (self.rating_shares or self.balance_themes) and not self.keep:
            raise ValueError("rating_shares and balance_themes need keep=, the number to choose.")
        if self.balanced_share and not self.max_answer_share:
            raise ValueError("balanced_share needs max_answer_share=, the cap on each answer.")
        if self.val_share + self.test_share > 1:
            raise ValueError("val_share and test_share add up to more than 1.")
        return self

    @property
    def fetches_games(self) -> bool:
        is_wanted = not self.history if self.fetch_missing is None else self.fetch_missing
        return bool(self.source) and is_wanted


class UciSettings(RuntimeSettings):
    init: Input
    step: Natural | None
    temperature: TemperatureOrZero
    max_new_tokens: Count
    seed: Natural
