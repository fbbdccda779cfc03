"""Which runs a study has: sizes × budgets × seeds × the sweep, and any extra ones."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from chesslm.model.settings import Size
from chesslm.model.sizes import SIZES
from chesslm.runs.errors import UserError
from chesslm.runs.files import sha256_of_json
from chesslm.runs.folder import read_result
from chesslm.runs.settings import Count
from chesslm.settings import Budgets, StudySettings

# The sections of a study's settings that runs may differ in, upstream first.
PRETRAINING, POST_TRAINING = ("corpus", "text", "pretrain"), ("traces", "sft", "rl")
_LONGEST_VALUE = 28


@dataclass(frozen=True)
class Run:
    size: str
    budget: int
    seed: int
    budgets: tuple[int, ...]  # all that branch from this run's trunk
    grid_budgets: tuple[int, ...]  # those that its size has in the grid
    size_keys: dict[str, Any]  # as in {"rl.lr": 3e-4}; they go with the size, and name nothing
    varied: dict[str, Any]  # what sets the run apart from the study's own settings
    is_extra: bool = False
    imported: Path | None = None  # its pretrained model; `size` is then the nearest one

    def label(self, *sections: str) -> str:
        """How the run departs from the study's settings within these sections."""
        varied = sorted(item for item in self.varied.items() if section_of(item[0]) in sections)
        return "+".join(f"{key}={_spell(value)}" for key, value in varied)

    def name(self, tokens: int | None, *sections: str) -> str:
        parts = [self.size, short_count(tokens) if tokens else "", f"s{self.seed}"]
        if self.imported:
            parts = [self.imported.resolve().name]
        return "+".join(filter(None, ["-".join(filter(None, parts)), self.label(*sections)]))

    def keys(self, settings: StudySettings, section: str) -> dict[str, Any]:
        changes = (self.size_keys | self.varied).items()
        own = {key.partition(".")[2]: value for key, value in changes if section_of(key) == section}
        return getattr(settings, section) | own


def list_runs(settings: StudySettings) -> list[Run]:
    axes = _changes(settings, "sweep", settings.sweep)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"sweep.{key} needs a list of values, as in [a,b].")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    runs = []
    for size in settings.sizes:
        budgets, seeds, size_keys = _of_size(settings, size)
        for i, budget, point in itertools.product(range(seeds), budgets, points):
            varied = _departures(settings, size_keys, point)
            runs.append(Run(size, budget, settings.seed + i, budgets, budgets, size_keys, varied))
    for folder, point in itertools.product(settings.imported, points):
        runs.append(_imported_run(settings, folder, point))
    for name, keys in settings.extra.items():
        keys = dict(keys)
        size = _checked(Size, keys.pop("size", None), f"extra.{name}.size")
        budget = _checked(Count, keys.pop("budget", None), f"extra.{name}.budget")
        budgets, _, size_keys = _of_size(settings, size)
        varied = _departures(settings, size_keys, _changes(settings, f"extra.{name}", keys))
        on_trunk = () if any(section_of(key) in PRETRAINING for key in varied) else budgets
        forks = (*on_trunk, budget)
        runs.append(Run(size, budget, settings.seed, forks, budgets, size_keys, varied, True))
    if not runs:
        raise UserError("A study needs sizes= or imported=.")
    if len({path.resolve().name for path in settings.imported}) < len(settings.imported):
        raise UserError("imported= has two folders of one name, which would name two runs.")
    return runs


def _imported_run(settings: StudySettings, folder: Path, point: dict[str, Any]) -> Run:
    facts = read_result(folder, "import")
    if facts["is_tuned"]:
        raise UserError(f"{folder} has been tuned, so its loss is not a pretraining loss.")
    if not facts["tokens"]:
        raise UserError(f"A fit needs the pretraining tokens of {folder}: import it with tokens=.")
    size = min(SIZES, key=lambda name: abs(math.log(SIZES[name].params / facts["params"])))
    size_keys, budgets = _of_size(settings, size)[2], (facts["tokens"],)
    later = {key: value for key, value in point.items() if section_of(key) in POST_TRAINING}
    varied = _departures(settings, size_keys, later)
    return Run(size, *budgets, settings.seed, budgets, budgets, size_keys, varied, imported=folder)


def section_of(key: str) -> str:
    return key.partition(".")[0]


def short_count(count: int) -> str:
    """As in 2.5M. Exact, so that two counts never share a name."""
    unit, suffix = next(
        (u, s) for u, s in ((10**9, "B"), (10**6, "M"), (1000, "k"), (1, "")) if count >= u
    )
    return f"{count / unit:.15g}{suffix}"


def _spell(value: Any) -> str:
    """A value as part of a name. One that this mangles ends in a hash, to stay distinct."""
    text = re.sub(r"[^\w.-]+", "_", str(value)).strip("_")
    if len(text) <= _LONGEST_VALUE and not re.search(r"[/\[{]", str(value)):
        return text
    return f"{text[-_LONGEST_VALUE:]}-{sha256_of_json(value)[:6]}"


def _of_size(settings: StudySettings, size: str) -> tuple[tuple[int, ...], int, dict[str, Any]]:
    keys, where = dict(settings.per_size.get(size, {})), f"per_size.{size}"
    budgets = _checked(Budgets, keys.pop("budgets", settings.budgets), f"{where}.budgets")
    seeds = _checked(Count, keys.pop("seeds", settings.seeds), f"{where}.seeds")
    size_keys = _changes(settings, where, keys)
    if any(section_of(key) in ("corpus", "text", "traces") for key in size_keys):
        raise UserError(f"{where}: all sizes share one corpus and one set of traces.")
    return tuple(sorted(set(budgets))), seeds, size_keys


def _changes(settings: StudySettings, where: str, nested: dict[str, Any]) -> dict[str, Any]:
    """{"rl": {"lr": x}} and {"rl.lr": x} both as the latter, checked against the stages' keys."""
    changes: dict[str, Any] = {}
    for name, value in nested.items():
        inner = value if isinstance(value, dict) else {"": value}
        changes |= {f"{name}.{key}".rstrip("."): each for key, each in inner.items()}
    for key in changes:
        section, _, name = key.partition(".")
        if section not in PRETRAINING + POST_TRAINING or name not in getattr(settings, section):
            sections = ", ".join(PRETRAINING + POST_TRAINING)
            raise UserError(f"{where}: no key {key}. It takes keys of {sections}.")
    return changes


def _departures(
    settings: StudySettings, size_keys: dict[str, Any], changes: dict[str, Any]
) -> dict[str, Any]:
    """A value that changes nothing names nothing, so a new axis reuses the runs already made."""

    def usual(key: str) -> Any:
        section, _, name = key.partition(".")
        if name == "lr" and getattr(settings.pick_rates, section, None):
            return size_keys.get(key)  # otherwise it is picked, and not known yet
        return size_keys.get(key, getattr(settings, section)[name])

    return {key: value for key, value in changes.items() if value != usual(key)}


def _checked(kind: Any, value: Any, where: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{where}={value}: {error.errors()[0]['msg']}") from None
