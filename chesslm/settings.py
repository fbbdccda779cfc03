"""Every command's keys, typed and checked. Their defaults and meanings are in `conf/`."""

import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chesslm.model.settings import RuntimeSettings, Size
from chesslm.model.sizes import SIZES
from chesslm.runs.settings import (
    GROWS,
    OPEN,
    OPERATIONAL,
    PATH,
    Count,
    Function,
    Input,
    Inputs,
    Location,
    Natural,
    NonNegative,
    OptionalInput,
    Positive,
    Settings,
    Share,
    TrackedSettings,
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


# What each format needs as init=.
FORMATS = {
    "answer": None,
    "tree": "a pretrained model that proposes lines",
    "reflection": "the model whose errors are to be corrected",
    "skill": None,
    "text": "the model, or the text folder, whose tokenizer to use",
}


def _in_order(combination: str) -> str:
    return "+".join(sorted(skill.strip().lower() for skill in combination.split("+")))


# Skills that a problem needs together, as in pin+sacrifice.
Combinations = Annotated[list[Annotated[str, AfterValidator(_in_order)]], BeforeValidator(as_list)]


class TracesSettings(TrackedSettings, RuntimeSettings):
    init: OptionalInput
    puzzles: Input
    format: Function
    examples: Count | None
    choose: Literal["random", "skill_mix"]
    hold_out: Combinations
    first_moves: Count
    lines: Annotated[float, Field(ge=1)]
    plies: Annotated[float, Field(ge=1)]
    wrong_share: Share
    train_on_errors: bool
    seed: Natural

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format not in FORMATS and ":" not in self.format:
            known = ", ".join(FORMATS)
            raise ValueError(f"format={self.format}: choose from {known}, or module:function.")
        if FORMATS.get(self.format) and self.init is None:
            raise ValueError(f"format={self.format} needs init=, {FORMATS[self.format]}.")
        if self.choose == "skill_mix" and not self.examples:
            raise ValueError("choose=skill_mix needs examples=.")
        return self


class TrainSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = saves_progress = True

    optimizer: Literal["adamw", "muon"]
    lr: Positive
    weight_decay: NonNegative
    grad_clip: Positive
    seed: Natural
    checkpoint_every: Annotated[Count | None, OPERATIONAL]
    checkpoint_minutes: Annotated[Positive | None, OPERATIONAL]


class PretrainSettings(TrainSettings):
    games: Input
    init: OptionalInput
    model: Size | None
    layers: Count | None
    tokens: Count
    batch_tokens: Count
    context: Count
    packing: Literal["games", "aligned", "windows"]
    schedule: Literal["cooldown", "constant", "cosine"]
    warmup_tokens: Natural | None
    cooldown_share: Annotated[float, Field(gt=0, le=1)]
    max_epochs: Annotated[Count, OPERATIONAL]  # it only decides whether a run is refused
    val_tokens: Count
    fsdp: Annotated[bool, OPERATIONAL]


class SftSettings(TrainSettings):
    init: Input
    traces: Input
    epochs: Count
    tokens: Count | None
    batch_examples: Count
    context: Count
    warmup_share: Annotated[float, Field(ge=0, lt=1)]
    final_lr_share: Share
    lr_from: OptionalInput
    fsdp: Annotated[bool, OPERATIONAL]


class RlSettings(TrainSettings):
    init: Input
    puzzles: Input
    steps: Annotated[Count, GROWS]
    prompts: Count
    hold_out: Combinations
    group_size: Annotated[int, Field(ge=2)]
    temperature: Positive
    max_new_tokens: Count
    reward: Function
    shuffle_rewards: bool
    advantage: Function
    policy_loss: Function
    loss_average: Literal["token", "sequence"]
    clip: Positive
    kl_coef: NonNegative
    updates: Count
    warmup_steps: Natural
    lr_from: OptionalInput
    eval_every: Count
    eval_puzzles: Count | None
    eval_samples: Count
    inspect_every: Annotated[Count, OPERATIONAL]


class RatesSettings(TrackedSettings, RuntimeSettings):
    trials: Annotated[Inputs, Field(min_length=2)]
    puzzles: Input
    samples: Count
    max_new_tokens: Count | None
    limit: Count | None


# Each is a function from a `Subject` to its figures.
ANALYSES = {
    "policy": "policy:policy_change",
    "traces": "trees:trace_shapes",
    "reflection": "reflection:reflection",
    "skills": "skills:skills",
}
COMPARING = ("reflection", "skills")
# The figures of `traces` that are not shares.
TREE_COUNTS = ("nodes", "depth", "first_moves", "branching", "leaves_per_depth", "dfs_consistency")


class EvalSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = True

    init: Input
    puzzles: Input
    split: Literal["train", "val", "test"]
    samples: Count
    temperature: NonNegative
    max_new_tokens: Count | None
    limit: Count | None
    step: Natural | Literal["all"] | None
    seed: Natural


class AnalyzeSettings(TrackedSettings, RuntimeSettings):
    analysis: Function
    init: Input
    before: OptionalInput
    compare: Inputs
    puzzles: Input
    split: Literal["train", "val", "test"]
    source: str | None
    limit: Count | None
    samples: Count
    temperature: Positive
    max_new_tokens: Count | None
    traces: Natural
    engine: Annotated[str | None, PATH]
    engine_depth: Count
    combinations: Combinations
    seed: Natural

    @model_validator(mode="after")
    def _uses_its_models(self) -> Self:
        if self.analysis not in ANALYSES and ":" not in self.analysis:
            known = ", ".join(ANALYSES)
            raise ValueError(f"analysis={self.analysis}: choose from {known}, or module:function.")
        if self.compare and self.analysis not in COMPARING:
            raise ValueError(f"analysis={self.analysis} takes before=, not compare=.")
        if self.before and self.analysis == "skills":
            raise ValueError("analysis=skills takes compare=, not before=.")
        return self


class VerifySettings(Settings):
    input: Input
    puzzles: Inputs
    recompute: bool


def _as_params(value: Any) -> Any:
    if isinstance(value, str) and value not in SIZES:
        raise ValueError(f"Give a parameter count, or one of {', '.join(SIZES)}.")
    return SIZES[value].params if isinstance(value, str) else value


class FitSettings(WriterSettings):
    redo_when_stale = True

    input: Annotated[Inputs, Field(min_length=1)]
    arm: Annotated[str | None, PATH]
    reference_flops: Positive | None


class ReportSettings(FitSettings, TrackedSettings):
    predictions: Inputs
    analyses: Inputs


class PlanSettings(WriterSettings):
    """A plan is never redone in place: a prediction must stay as it was written."""

    input: Input
    flops: Positive | None
    model: Annotated[Count | None, BeforeValidator(_as_params)]
    tokens: Count | None

    @model_validator(mode="after")
    def _asks_a_question(self) -> Self:
        if self.flops is None and None in (self.model, self.tokens):
            raise ValueError("`chesslm plan` needs flops=, or both model= and tokens=.")
        return self


class ImportSettings(WriterSettings, RuntimeSettings):
    input: OptionalInput
    hub: Annotated[str | None, PATH]
    revision: Annotated[str | None, PATH]
    style: Literal["base", "answer", "tree"] | None
    tokens: Count | None
    games: OptionalInput
    val_tokens: Count
    context: Count

    @model_validator(mode="before")
    @classmethod
    def _finds_hub_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        return with_hub_name(values, "input", "hub")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.input) == bool(self.hub):
            raise ValueError("Give either input= or hub=.")
        return self


class ExportSettings(WriterSettings):
    init: Input
    step: Natural | None
    scores: Inputs


class UciSettings(RuntimeSettings):
    init: Input
    step: Natural | None
    temperature: NonNegative
    max_new_tokens: Count
    seed: Natural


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
