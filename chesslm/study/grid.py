"""Which runs a study has: sizes × budgets × seeds × the sweep × the arms, and any extra ones."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from chesslm.config.fields import Count
from chesslm.model.settings import Size
from chesslm.model.sizes import SIZES
from chesslm.store.contract import read_result
from chesslm.store.index import MAIN_ARM
from chesslm.study.changes import (
    POST_TRAINING,
    PRETRAINING,
    SKIP_SFT,
    TRUNK,
    Changes,
    departures,
    is_pick,
    label,
    read_changes,
    stage_keys,
    stage_of,
    within,
)
from chesslm.study.settings import Budgets, StudySettings
from chesslm.utils.errors import UserError
from chesslm.utils.files import sha256_of_json
from chesslm.utils.seeds import seed_of

_LONGEST_LABEL = 200  # a file's name may have 255 bytes


class NamedArm(NamedTuple):
    name: str
    changes: Changes


@dataclass(frozen=True)
class PlannedRun:
    size: str
    budget: int  # with a target loss, the most tokens to use
    seed: int
    budgets: tuple[int, ...]  # all that branch from this run's trunk
    grid_budgets: tuple[int, ...]  # those that its size has in the grid
    size_keys: Changes  # they go with the size, and name nothing
    varied: Changes  # what sets the run apart from the study's own settings
    is_extra: bool = False
    imported: Path | None = None  # its pretrained model; `size` is then the nearest one
    target_loss: float | None = None
    arm: NamedArm | None = None  # its changes are among `varied`

    def label(self, *stages: str) -> str:
        """How the run departs from the study's settings within these stages."""
        text = label(within(self.varied, *stages))
        is_long = len(text) > _LONGEST_LABEL
        return f"{text[: _LONGEST_LABEL - 9]}-{sha256_of_json(text)[:8]}" if is_long else text

    def title(self, *stages: str) -> str:
        """The label for a reader: the arm's name stands for the arm's keys."""
        if not self.arm:
            return self.label(*stages)
        name = self.arm.name if within(self.arm.changes, *stages) else ""
        swept = {key: value for key, value in self.varied.items() if key not in self.arm.changes}
        return _joined(name, label(within(swept, *stages)))

    def stem(self, length: str) -> str:
        """As in 300k-3M-s0, for the length 3M."""
        if self.imported:
            return self.imported.resolve().name
        return "-".join(filter(None, [self.size, length, f"s{self.seed}"]))

    @property
    def length(self) -> str:
        return f"L{self.target_loss:.15g}" if self.target_loss else short_count(self.budget)

    def name(self, length: str, *stages: str) -> str:
        """Of a node. Runs that are alike within these stages share it."""
        return _joined(self.stem(length), self.label(*stages))

    @property
    def full_title(self) -> str:
        return _joined(self.stem(self.length), self.title(*PRETRAINING, *POST_TRAINING))

    def keys(self, settings: StudySettings, stage: str) -> dict[str, Any]:
        return settings.section(stage) | stage_keys(self.size_keys | self.varied, stage)

    def stage_seed(self, settings: StudySettings) -> int:
        """What its commands get as `seed=`."""
        if not settings.independent_seeds:
            return self.seed
        # Trials of learning rates keep one seed, so that they differ in nothing else.
        trunk = within(self.varied, *TRUNK)
        trunk = {k: v for k, v in trunk.items() if k != "pretrain.lr" and not is_pick(k)}
        return seed_of("trunk", self.stem(""), label(trunk))[0]


def list_runs(settings: StudySettings) -> list[PlannedRun]:
    recipes = _recipes(settings)
    runs = []
    for size in settings.sizes:
        budgets, seeds, size_keys = _of_size(settings, size)
        lengths: list[tuple[int, float | None]] = [(budget, None) for budget in budgets]
        if settings.target_losses:
            lengths = [(budgets[-1], loss) for loss in sorted(settings.target_losses, reverse=True)]
        for i, (budget, loss), (changes, arm) in itertools.product(range(seeds), lengths, recipes):
            varied = departures(settings, size_keys, changes)
            place = size, budget, settings.seed + i, budgets, budgets
            runs.append(PlannedRun(*place, size_keys, varied, target_loss=loss, arm=arm))
    for folder, (changes, arm) in itertools.product(settings.imported, recipes):
        if not (arm and within(arm.changes, *PRETRAINING)):  # its pretraining is over
            runs.append(_imported_run(settings, folder, changes, arm))
    runs += [_extra_run(settings, name, keys) for name, keys in settings.extra.items()]
    if not runs:
        raise UserError("A study needs sizes= or imported=.")
    if len({path.resolve().name for path in settings.imported}) < len(settings.imported):
        raise UserError("imported= has two folders of one name, which would name two runs.")
    return runs


def usual_name(settings: StudySettings, *stages: str) -> str | None:
    """The name of an arm that only spells out the study's own settings, within these stages."""
    for name, keys in settings.arms.items():
        changes = read_changes(settings, f"arms.{name}", keys)
        if not departures(settings, {}, changes) and within(changes, *stages):
            return name
    return None


def _recipes(settings: StudySettings) -> list[tuple[Changes, NamedArm | None]]:
    """Each point of the sweep, with the study's own settings and then with each named arm's."""
    axes = read_changes(settings, "sweep", settings.sweep)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"sweep.{key} needs a list of values, as in [a,b].")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    recipes: list[tuple[Changes, NamedArm | None]] = [(point, None) for point in points]
    seen: dict[str, str] = {}
    for name, keys in settings.arms.items():
        changes = read_changes(settings, f"arms.{name}", keys)
        arm = NamedArm(name, departures(settings, {}, changes))
        if not re.fullmatch(r"[\w-]+", name) or (name == MAIN_ARM and arm.changes):
            raise UserError(
                f"arms.{name}: name it in letters, digits, _ and -, but not {MAIN_ARM}."
            )
        if swept := changes.keys() & axes.keys():
            raise UserError(f"arms.{name} sets {min(swept)}, which the sweep sets too.")
        if (twin := seen.setdefault(label(arm.changes), name)) != name:
            raise UserError(f"arms.{twin} and arms.{name} are the same recipe.")
        if arm.changes:
            # All of its keys: one that equals the study's must still win over a size's own.
            arm = NamedArm(name, within(changes, *map(stage_of, arm.changes)))
            recipes += [(point | changes, arm) for point in points]
        else:
            _require_usual_everywhere(settings, name, changes, points)
    return recipes


def _require_usual_everywhere(
    settings: StudySettings, name: str, changes: Changes, points: list[Changes]
) -> None:
    """An arm that spells out the study's settings names its runs, so all must have those keys."""
    for size, point in itertools.product(settings.sizes, points):
        found = departures(settings, _of_size(settings, size)[2], point | changes)
        if keys := found.keys() & changes.keys():
            raise UserError(
                f"arms.{name} repeats the study's own {min(keys)}, which per_size or the sweep "
                "changes for some runs. Give the study another value, so that the arm differs."
            )


def _extra_run(settings: StudySettings, name: str, keys: dict[str, Any]) -> PlannedRun:
    keys = dict(keys)
    size = checked(Size, keys.pop("size", None), f"extra.{name}.size")
    budget = checked(Count, keys.pop("budget", None), f"extra.{name}.budget")
    budgets, _, size_keys = _of_size(settings, size)
    varied = departures(settings, size_keys, read_changes(settings, f"extra.{name}", keys))
    if settings.target_losses and within(varied, *POST_TRAINING):
        raise UserError(
            f"extra.{name} has a budget in tokens, so it shares no pretrained model with the runs "
            "of target_losses, and could not be compared with them. Make it an arm."
        )
    on_trunk = () if within(varied, *TRUNK) or settings.target_losses else budgets
    forks = (*on_trunk, budget)
    return PlannedRun(size, budget, settings.seed, forks, budgets, size_keys, varied, True)


def _imported_run(
    settings: StudySettings, folder: Path, changes: Changes, arm: NamedArm | None
) -> PlannedRun:
    facts = read_result(folder, "import")
    if facts["is_tuned"]:
        raise UserError(f"{folder} has been tuned, so its loss is not a pretraining loss.")
    if not facts["tokens"]:
        raise UserError(f"A fit needs the pretraining tokens of {folder}: import it with tokens=.")
    size = min(SIZES, key=lambda name: abs(math.log(SIZES[name].params / facts["params"])))
    size_keys, budgets = _of_size(settings, size)[2], (facts["tokens"],)
    varied = departures(settings, size_keys, within(changes, *POST_TRAINING))
    place = size, facts["tokens"], settings.seed, budgets, budgets
    return PlannedRun(*place, size_keys, varied, imported=folder, arm=arm)


def _joined(*parts: str) -> str:
    return "+".join(filter(None, parts))


def short_count(count: int) -> str:
    """As in 2.5M. Exact, so that two counts never share a name."""
    unit, suffix = next(
        (u, s) for u, s in ((10**9, "B"), (10**6, "M"), (1000, "k"), (1, "")) if count >= u
    )
    return f"{count / unit:.15g}{suffix}"


def _of_size(settings: StudySettings, size: str) -> tuple[tuple[int, ...], int, dict[str, Any]]:
    keys, where = dict(settings.per_size.get(size, {})), f"per_size.{size}"
    budgets = checked(Budgets, keys.pop("budgets", settings.budgets), f"{where}.budgets")
    seeds = checked(Count, keys.pop("seeds", settings.seeds), f"{where}.seeds")
    size_keys = read_changes(settings, where, keys)
    if within(size_keys, "corpus", "cooldown", "traces"):
        raise UserError(f"{where}: all sizes share one corpus and one set of traces.")
    if any(key == SKIP_SFT or is_pick(key) for key in size_keys):
        raise UserError(f"{where}: {SKIP_SFT} and pick_rates are for the study or for an arm.")
    return tuple(sorted(set(budgets))), seeds, size_keys


def checked(kind: Any, value: Any, where: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{where}={value}: {error.errors()[0]['msg']}") from None
