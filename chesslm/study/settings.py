"""The keys of `study`, `status` and `cancel`."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter

from chesslm.config.fields import (
    OPEN,
    OPERATIONAL,
    PATH,
    Count,
    Inputs,
    Keys,
    Location,
    Natural,
    OptionalInput,
    Positive,
    Prompt,
    Settings,
    WriterSettings,
    as_list,
)
from chesslm.fit.settings import Margin
from chesslm.model import recipe
from chesslm.model.settings import Size
from chesslm.model.sizes import SIZES
from chesslm.tasks import domains

DEFAULT_PRESET = "demo"
Budgets = Annotated[list[Count], BeforeValidator(as_list), Field(min_length=1)]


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

    preset: str | None = None  # the one that it began with
    task: str
    prompt: Prompt
    games: OptionalInput
    puzzles: OptionalInput
    test_puzzles: OptionalInput
    sizes: Annotated[list[Size], BeforeValidator(as_list)]
    imported: Inputs
    budgets: Budgets
    target_losses: Annotated[list[Positive], BeforeValidator(as_list)]
    seed: Natural
    seeds: Count
    independent_seeds: bool
    trunk_share: Annotated[float, Field(ge=0, lt=1)]
    trunks_tuned_for: Count | None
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
    # Each stage's keys are checked node by node, once the study has added its own.
    pretrain: Keys
    traces: Keys
    sft: Keys
    rl: Keys
    eval: Keys
    analyze: Keys

    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        """All sizes share their traces, so the smallest must be able to learn them.

        These values are stored, so a study that grows keeps them.
        """
        names = [str(name).lower() for name in as_list(keys["sizes"])]
        sizes = [SIZES[name].params for name in names if name in SIZES]
        domain = domains.get(str(keys["task"]))
        # A preset's prompt is for chess, and another task may have only one.
        prompt: Prompt = keys["prompt"] if "position" in domain.prompt_usage else "history"
        traces = domain.with_format(keys["traces"], prompt)
        return keys | {
            "prompt": prompt,
            "traces": recipe.with_tree(traces, min(sizes, default=math.inf)),
            "trunks_tuned_for": keys["trunks_tuned_for"] or _middle_budget(keys, names),
        }

    def section(self, name: str) -> Keys:
        """The keys that the study gives to one stage or data command."""
        return getattr(self, name)


def _middle_budget(keys: Keys, sizes: list[str]) -> int | None:
    try:
        used = [own for size, own in keys["per_size"].items() if str(size).lower() in sizes]
        lists = [keys["budgets"], *(own.get("budgets") for own in used)]
        budgets = TypeAdapter(list[Budgets]).validate_python([each for each in lists if each])
        return recipe.trunk_budget(min(map(min, budgets)), max(map(max, budgets)))
    except (ValueError, AttributeError):  # the keys' own checks say what is wrong
        return None


class StatusSettings(Settings):
    input: Annotated[Location, PATH]
