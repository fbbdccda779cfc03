"""Base classes for each command's typed settings. Defaults and meanings live in `conf/`."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

# Marks for `Annotated`: they tell an output folder how to compare two runs' settings.
INPUT = "a file, folder or glob: known by its digest, not its path"
PATH = "typed as it is, without Hydra's quoting"
OPERATIONAL = "changes only speed or logging: may differ when a run resumes"
OPEN = "a mapping that takes new keys without Hydra's +"
FUNCTION = "a built-in's name, or a user's module:function"
GROWS = "says where a run ends: its folder may be asked for another value later"

Keys = dict[str, Any]  # a command's keys and their plain values, not yet checked


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def with_hub_name(values: dict[str, Any], path_key: str, hub_key: str) -> dict[str, Any]:
    """A path that does not exist, and reads like owner/name, is taken for a hub's name."""
    given = str(values.get(path_key))
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)+", given) and not Path(given).exists():
        return values | {path_key: None, hub_key: given}
    return values


def _sums_to_one(shares: list[float]) -> list[float]:
    if abs(sum(shares) - 1) > 0.011:  # thirds may be written 0.33
        raise ValueError("the shares must add up to 1")
    return shares


def _can_multiply(factor: float) -> float:
    if factor > 1e30:  # this leaves room for the tensor's own values
        raise ValueError("above 1e30, it would overflow 32-bit arithmetic")
    return factor


def checked_temperature(temperature: float) -> float:
    if temperature and temperature < 1e-30:
        raise ValueError("a temperature below 1e-30 would overflow 32-bit arithmetic")
    return temperature


def _in_order(combination: str) -> str:
    return "+".join(sorted(skill.strip().lower() for skill in combination.split("+")))


Location = Annotated[Path, AfterValidator(Path.expanduser)]
Input = Annotated[Location, INPUT, PATH]
OptionalInput = Annotated[Location | None, INPUT, PATH]
Inputs = Annotated[list[Location], BeforeValidator(as_list), INPUT, PATH]
Function = Annotated[str, FUNCTION]
Prompt = Literal["history", "position"]  # what a model reads: all that led here, or where it led
Count = Annotated[int, Field(gt=0)]
Natural = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Factor = Annotated[Positive, AfterValidator(_can_multiply)]
FactorOrZero = Annotated[NonNegative, AfterValidator(_can_multiply)]
ZeroIfNull = BeforeValidator(lambda value: value or 0)
Temperature = Annotated[Positive, AfterValidator(checked_temperature)]
TemperatureOrZero = Annotated[NonNegative, AfterValidator(checked_temperature)]
Shares = Annotated[list[Share], AfterValidator(_sums_to_one)]
# Skills that a problem needs together, as in pin+sacrifice.
Combinations = Annotated[list[Annotated[str, AfterValidator(_in_order)]], BeforeValidator(as_list)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def keys_marked(cls, mark: str) -> list[str]:
        return [key for key, field in cls.model_fields.items() if mark in field.metadata]

    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        """With a value for each null that follows from other keys."""
        return keys


class WriterSettings(Settings):
    """Settings of a command that writes a folder."""

    # True for cheap summaries of other folders: they are redone when inputs or code change.
    redo_when_stale: ClassVar[bool] = False
    # Whether it takes unfinished runs, and so is out of date once they have logged more.
    reads_live_logs: ClassVar[bool] = False
    # True for a measurement of the machine, which may have changed.
    always_reruns: ClassVar[bool] = False
    # Whether the command shares its work among the processes of `torchrun` or `srun`.
    uses_all_ranks: ClassVar[bool] = False
    # Whether a stopped run goes on from where it was, rather than starting again.
    saves_progress: ClassVar[bool] = False
    # True for a study: it only lists folders, each of which has its own settings and hashes.
    is_index: ClassVar[bool] = False

    out: Annotated[Location, OPERATIONAL, PATH]

    def is_watching(self) -> bool:
        """Whether the command stays, to write its folder again whenever an input changes."""
        return False

    def warnings(self) -> list[str]:
        """Settings that are allowed, but are probably a mistake."""
        return []

    def user_functions(self) -> dict[str, str]:
        named = {key: getattr(self, key) for key in self.keys_marked(FUNCTION)}
        return {key: name for key, name in named.items() if ":" in name}


class TrackedSettings(WriterSettings):
    """Settings of a command whose metrics also go to wandb."""

    wandb: Annotated[Literal["auto", "online", "offline", "disabled"], OPERATIONAL]
    wandb_group: Annotated[str | None, OPERATIONAL, PATH]
