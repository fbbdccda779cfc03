"""Runs, read from a study's folder, a fit's folder or anyone's CSV."""

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from chesslm.config.fields import NonNegative, Positive, Share
from chesslm.data import tables
from chesslm.store import index
from chesslm.store.contract import kind_of, read_result
from chesslm.store.index import MAIN_ARM
from chesslm.tasks import baselines, domains
from chesslm.utils import files
from chesslm.utils.errors import UserError

ROWS = "rows.json"
DEFAULT_VARIANT = "(default)"  # the name shown for runs that have no variant
_REQUIRED = ("run", "params", "tokens", "val_loss")
_OF_RL = ("rl_flops", "accuracy")  # a table has both of these, or else only losses
_FLAGS = ("probe", "synthetic", "may_be_contaminated")
_NAMES = ("run", "model", "weights", "trunk", "data_order", "seed", "variant", "arm")
_SCORED_ON = ("val_set", "test_set", "split")
_WORDS = (*_NAMES, *_SCORED_ON, *_FLAGS, "trouble", "code")
_SHARES = ("accuracy", "pass", "coverage", "rare", "legal", "probe_", "trace", *baselines.NAMES)
_COUNTS = ("params", "tokens", "rl_flops", "sft_flops", "rollouts")
_PRETRAINING = ("params", "tokens", "val_loss", "target_loss", "weights", "trunk", "data_order")
_FIXED_WITHIN_A_RUN = (*_PRETRAINING, *_SCORED_ON, "probe")


class CheckpointRow(BaseModel):
    """One run at one checkpoint. The SFT model has `rl_flops` 0."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, frozen=True)

    run: str
    params: Positive
    tokens: Positive
    val_loss: Positive
    rl_flops: NonNegative
    accuracy: Share
    model: str | None = None  # the name of its size, which a variant of another shape keeps
    weights: str | None = None  # a hash of the pretrained model's weights
    trunk: str | None = None
    data_order: str | None = None  # shared by runs whose pretraining read the same order of data
    seed: str | None = None
    variant: str | None = None  # how its pretraining differs, size, tokens and seed aside
    arm: str = MAIN_ARM
    probe: bool = False
    target_loss: Positive | None = None  # the budget, where it was given as a loss
    val_set: str | None = None
    test_set: str | None = None  # a name or hash of the puzzles behind `accuracy`
    sft_flops: NonNegative = 0
    rollouts: NonNegative | None = None
    accuracy_low: Share | None = None
    accuracy_high: Share | None = None
    pass_at_k: Share | None = None
    k: int | None = None
    coverage: Share | None = None  # pass@k at a large k
    coverage_k: int | None = None
    solution_logprob: Annotated[float, Field(le=0)] | None = None  # in nats
    rare_accuracy: Share | None = None
    legal_move_accuracy: Share | None = None
    legal_rate: Share | None = None  # the share of answers that can be read and keep the rules
    probe_accuracy: Share | None = None  # of a linear probe for the board
    trace_truth: Share | None = None  # the share of a trace's statements that the rules confirm
    trace_truth_low: Share | None = None
    trace_truth_high: Share | None = None
    chance: Share | None = None
    fixed_answer: Share | None = None  # the best score of one answer given to every puzzle
    random_check: Share | None = None
    safe_check: Share | None = None
    trouble: str | None = None  # codes, separated by commas; None if the run's health is unknown
    code: str | None = None  # the versions of the code that made the run, separated by commas
    split: str | None = None
    synthetic: bool | None = None
    may_be_contaminated: bool = False
    sets: dict[str, Share] = {}  # accuracy on each test set


@dataclass(frozen=True)
class ScoredRun:
    name: str
    arm: str
    sft: CheckpointRow | None
    curve: tuple[CheckpointRow, ...]  # the RL checkpoints, in order; none in a table of losses

    @property
    def last(self) -> CheckpointRow:
        return (self.curve or self.rows)[-1]

    @property
    def is_scored(self) -> bool:
        return not math.isnan(self.last.accuracy)

    @property
    def pretrained(self) -> tuple[float, float, float]:
        """What every table says of the pretrained model."""
        return self.last.params, self.last.tokens, self.last.val_loss

    @property
    def budget(self) -> float:
        """How long it was to be pretrained, as a loss or in tokens."""
        return self.last.target_loss or self.last.tokens

    @property
    def variant(self) -> str:
        return self.last.variant or DEFAULT_VARIANT

    @property
    def trouble(self) -> list[str]:
        return _items(row.trouble for row in self.rows)

    @property
    def code(self) -> list[str]:
        return _items(row.code for row in self.rows)

    @property
    def rows(self) -> tuple[CheckpointRow, ...]:
        return (self.sft, *self.curve) if self.sft else self.curve


def _items(cells: Iterable[str | None]) -> list[str]:
    """The distinct items of some comma-separated lists."""
    items = (item.strip() for cell in cells if cell for item in cell.split(","))
    return list(dict.fromkeys(filter(None, items)))


def column(runs: Sequence[ScoredRun], key: str) -> np.ndarray:
    """Each run's value at its last checkpoint."""
    return np.array([getattr(run.last, key) for run in runs])


def variants_among(runs: Sequence[ScoredRun]) -> list[str]:
    """The baseline comes first: the default recipe, or else the variant with the most runs."""
    by_runs = [name for name, _ in Counter(run.variant for run in runs).most_common()]
    return sorted(by_runs, key=lambda name: name != DEFAULT_VARIANT)


def read_runs(paths: Sequence[Path]) -> tuple[list[ScoredRun], list[str]]:
    """The runs that have an RL checkpoint, and the names of those that have none yet.

    From a table of losses alone, the runs are its pretrained models, and none is scored.
    Nothing shows that two inputs were post-trained alike, so each keeps arms of its own.
    """
    runs, missing = [], []
    for path, prefix in zip(paths, prefixes_of(paths), strict=True):
        absent = _missing_runs(path)
        for run in _group(path, _read_rows(path)):
            if not run.is_scored and len(paths) > 1:
                raise UserError(f"{path} has only losses, so it needs a fit of its own.")
            if run.curve or not run.is_scored:
                runs.append(dataclasses.replace(run, name=prefix + run.name, arm=prefix + run.arm))
            else:
                absent.append(run.name)
        missing += [prefix + name for name in absent]
    return runs, missing


def _missing_runs(path: Path) -> list[str]:
    if kind_of(path) == "study":
        return index.missing_runs(path)
    return read_result(path)["missing_runs"] if kind_of(path) == "fit" else []


def table_of(runs: Sequence[ScoredRun]) -> list[dict[str, Any]]:
    """Every row, in the form that is read here."""
    return [
        row.model_dump(exclude={"sets", *(() if run.is_scored else _OF_RL)}, exclude_none=True)
        | {"run": run.name, "arm": run.arm}
        | {f"accuracy_{name}": value for name, value in row.sets.items()}
        for run in runs
        for row in run.rows
    ]


def prefixes_of(paths: Sequence[Path]) -> list[str]:
    """What sets each input's names apart from the others'."""
    whole = [path.resolve() for path in paths]
    if len(set(whole)) < len(whole):
        raise UserError("input= names the same thing twice.")
    names = [path.name if path.is_dir() else path.stem for path in whole]
    if len(set(names)) < len(names):
        names = [f"{name}-{i}" for i, name in enumerate(names, 1)]
    return [f"{name}/" if len(names) > 1 else "" for name in names]


def _read_rows(path: Path) -> list[CheckpointRow]:
    if kind_of(path) == "study":
        return [_row(values, f"{path}, run {values['run']}") for values in index.read_rows(path)]
    if path.is_dir():
        fit = read_result(path, "study", "fit")
        # A stored row is of real data only if its fit found that its input said so.
        is_known = fit["synthetic"] or fit.get("data_origin") == "real"
        unsaid = {} if is_known else {"synthetic": None}
        stored = files.read_json(path / ROWS)
        return _rows_of_table(path, [(values | unsaid, str(path)) for values in stored])
    sets = {f"accuracy_{name}": None for domain in domains.every() for name in domain.sources}
    optional = [
        key for key in (*CheckpointRow.model_fields, *sets) if key not in (*_REQUIRED, "sets")
    ]
    lines = tables.read_table(path, _REQUIRED, optional)
    rows = _rows_of_table(path, [(_typed(line), line.where) for line in lines])
    if not any(row.rl_flops or math.isnan(row.accuracy) for row in rows):
        raise UserError(f"{path} has no row with rl_flops above 0.")
    return rows


def _rows_of_table(path: Path, lines: list[tuple[dict[str, Any], str]]) -> list[CheckpointRow]:
    """Each line comes with its place, for messages."""
    if not any(values.get(key, "") != "" for values, _ in lines for key in _OF_RL):
        rows = (_row(values | dict.fromkeys(_OF_RL, 0), where) for values, where in lines)
        return [row.model_copy(update={"accuracy": math.nan}) for row in rows]
    for key in _OF_RL:
        if not any(key in values for values, _ in lines):
            raise UserError(f"{path} has no column {key}.")
    return [_row(values, where) for values, where in lines]


def _typed(line: tables.Row) -> dict[str, Any]:
    """A count such as 1,000 is whole; the same digits as a loss are ambiguous."""
    thousands = re.compile(r"\d{1,3}\.\d{3}" if line.decimal_comma else r"\d{1,3},\d{3}")
    return {
        key: line.number(key, whole=key in _COUNTS and bool(thousands.fullmatch(text)))
        if text and key not in _WORDS
        else text
        for key, text in line.cells.items()
    }


def _row(values: dict[str, Any], where: str) -> CheckpointRow:
    given = {key: value for key, value in values.items() if value not in ("", None)}
    if values.get("trouble") == "":  # which says that there was none
        given["trouble"] = ""
    sets = {
        key.removeprefix("accuracy_"): value
        for key, value in given.items()
        if key.startswith("accuracy_") and key not in CheckpointRow.model_fields
    }
    try:
        return CheckpointRow.model_validate({"sets": sets} | given)
    except ValidationError as error:
        first = error.errors()[0]
        key = "_".join(map(str, first["loc"])).replace("sets_", "accuracy_", 1)
        if first["type"] == "missing":
            raise UserError(f"{where}: {key} is empty.") from None
        hint = " Write 12% as 0.12." if key.startswith(_SHARES) else ""
        raise UserError(f"{where}: {key} is {first['input']!r}. {first['msg']}.{hint}") from None


def _group(path: Path, rows: list[CheckpointRow]) -> Iterator[ScoredRun]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.run, row.arm, row.seed, row.variant].append(row)
    uses = Counter(name for name, *_ in groups)
    for (name, arm, seed, variant), own in groups.items():
        if uses[name] > 1:
            parts = (name, variant, arm != MAIN_ARM and arm, seed and f"seed {seed}")
            name = " ".join(part for part in parts if part)
        for key in _FIXED_WITHIN_A_RUN:
            if len({getattr(row, key) for row in own}) > 1:
                raise UserError(f"{path}: run {name} has more than one {key}.")
        own.sort(key=lambda row: row.rl_flops)
        if len({row.rl_flops for row in own}) < len(own):
            raise UserError(f"{path}: run {name} has two rows with the same rl_flops.")
        sft = None if own[0].rl_flops else own.pop(0)
        yield ScoredRun(name, arm, sft, tuple(own))
