"""Typed settings of `study` and `status`. Their defaults and meanings are in `conf/`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from chesslm.model.settings import Size
from chesslm.runs.settings import (
    OPEN,
    OPERATIONAL,
    PATH,
    Count,
    Inputs,
    Location,
    Natural,
    OptionalInput,
    Positive,
    Settings,
    WriterSettings,
)

# Another command's keys. They are checked node by node, once the study has filled in its own.
Keys = dict[str, Any]
Budgets = Annotated[list[Count], Field(min_length=1)]


class Proposer(Settings):
    model: Size
    tokens: Count


class RatePicking(Settings):
    sft: list[Positive]
    rl: list[Positive]
    budget: Count | None
    rl_steps: Count


class Cooldown(Settings):
    tokens: Count | None
    data: Keys


class StudySettings(WriterSettings):
    is_index = True

    task: Literal["chess", "math"]
    games: OptionalInput
    puzzles: OptionalInput
    test_puzzles: OptionalInput
    sizes: list[Size]
    imported: Inputs
    budgets: Budgets
    seed: Natural
    seeds: Count
    trunk_share: Annotated[float, Field(ge=0, lt=1)]
    cooldown: Annotated[Cooldown, OPEN]
    proposer: Proposer
    split: Literal["val", "test"]
    primary: str
    sweep: Annotated[Keys, OPEN]
    per_size: Annotated[dict[Size, Keys], OPEN]
    extra: Annotated[dict[str, Keys], OPEN]
    pick_rates: RatePicking
    analyses: Annotated[dict[str, str], OPEN, PATH]
    reuse: Annotated[Location | None, PATH]
    reuse_through: Literal["games", "pretrain", "traces", "sft"]
    launcher: Annotated[Literal["local", "slurm"], OPERATIONAL]
    site: Annotated[Location | None, OPERATIONAL, PATH]
    workers: Annotated[Count | None, OPERATIONAL]
    dry_run: Annotated[bool, OPERATIONAL]
    corpus: Keys
    puzzle_set: Keys
    text: Keys
    problems: Keys
    pretrain: Keys
    traces: Keys
    sft: Keys
    rl: Keys
    eval: Keys
    analyze: Keys


class StatusSettings(Settings):
    input: Annotated[Location, PATH]
