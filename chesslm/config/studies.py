"""The keys of `study`, `status` and `cancel`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from chesslm import domains
from chesslm.config.fields import (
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
    as_list,
)
from chesslm.config.fitting import Margin
from chesslm.config.hardware import Size

# Another command's keys. They are checked node by node, once the study has filled in its own.
Keys = dict[str, Any]
Budgets = Annotated[list[Count], Field(min_length=1)]


class Proposer(Settings):
    model: Size
    tokens: Count


class RatePicking(Settings):
    pretrain: list[Positive]
    sft: list[Positive]
    rl: list[Positive]
    budget: Count | None
    rl_steps: Count
    widen: Natural


class Cooldown(Settings):
    tokens: Count | None
    data: Keys


class StudySettings(WriterSettings):
    model_config = ConfigDict(extra="allow")  # a section for each domain's data commands
    is_index = True

    task: str
    games: OptionalInput
    puzzles: OptionalInput
    test_puzzles: OptionalInput
    sizes: list[Size]
    imported: Inputs
    budgets: Budgets
    target_losses: Annotated[list[Positive], BeforeValidator(as_list)]
    seed: Natural
    seeds: Count
    independent_seeds: bool
    trunk_share: Annotated[float, Field(ge=0, lt=1)]
    cooldown: Annotated[Cooldown, OPEN]
    proposer: Proposer
    split: Literal["val", "test"]
    primary: str
    margin: Margin | None
    sweep: Annotated[Keys, OPEN]
    arms: Annotated[dict[str, Keys], OPEN]
    per_size: Annotated[dict[Size, Keys], OPEN]
    extra: Annotated[dict[str, Keys], OPEN]
    pick_rates: RatePicking
    analyses: Annotated[dict[str, str], OPEN, PATH]
    reuse: Annotated[Location | None, PATH]
    reuse_through: Literal["games", "pretrain", "traces", "sft"]
    rerun_from: Annotated[str | None, OPERATIONAL]
    launcher: Annotated[Literal["local", "slurm"], OPERATIONAL]
    site: Annotated[Location | None, OPERATIONAL, PATH]
    workers: Annotated[Count | None, OPERATIONAL]
    dry_run: Annotated[bool, OPERATIONAL]
    show_commands: Annotated[bool, OPERATIONAL]
    doctor: Annotated[Location | None, OPERATIONAL, PATH]
    pretrain: Keys
    traces: Keys
    sft: Keys
    rl: Keys
    eval: Keys
    analyze: Keys

    @model_validator(mode="after")
    def _knows_its_sections(self) -> Self:
        known = [domain.name for domain in domains.every()]
        if self.task not in known:
            raise ValueError(f"task={self.task}: choose from {', '.join(known)}.")
        sections = [data.section for data in domains.data_commands()]
        for name, keys in (self.model_extra or {}).items():
            if name not in sections:
                raise ValueError(f"`chesslm study` has no key {name}.")
            if not isinstance(keys, dict):
                raise ValueError(f"{name}= is a group of keys: write {name}.KEY=VALUE.")
        return self

    def section(self, name: str) -> Keys:
        """The keys that the study gives to one stage or data command."""
        return getattr(self, name)


class StatusSettings(Settings):
    input: Annotated[Location, PATH]
