"""The keys of `pretrain`, `traces`, `sft`, `rl` and `rates`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from chesslm.config.fields import (
    GROWS,
    OPERATIONAL,
    Combinations,
    Count,
    Factor,
    FactorOrZero,
    Function,
    Input,
    Inputs,
    Keys,
    Natural,
    NonNegative,
    OptionalInput,
    Positive,
    Share,
    Temperature,
    TrackedSettings,
    ZeroIfNull,
)
from chesslm.model import recipe
from chesslm.model.card import prompt_of, read_card
from chesslm.model.recipe import Recipe
from chesslm.model.settings import Needs, RuntimeSettings, Size
from chesslm.model.sizes import BASE_WIDTH, DEFAULT_SIZE, SIZES, Architecture
from chesslm.store.contract import CARD, is_done
from chesslm.tasks import domains
from chesslm.tasks.settings import TracesSettings
from chesslm.train.rl import algorithms

_PROFILED_STEPS = 3  # for profile=true
_SEARCH_WARMUP_STEPS = 100  # with target_loss=, whose budget is not known beforehand
_BF16_RATIO_NOISE = 0.05  # bf16 moves a log-probability by about 0.01, and seldom by this much
_LARGE_BATCH = 1 << 20
MOST_STEPS = 10**8  # more is a typo: at 10 steps a second, these take four months


def _as_steps(value: Any) -> Any:
    if isinstance(value, bool):
        return _PROFILED_STEPS if value else None
    return value


def _warmup_warnings(unit: str, warmup: int | None, length: int) -> list[str]:
    if not warmup or warmup <= length:
        return []
    return [
        f"warmup_{unit}={warmup:,} is more than {unit}={length:,}, so the warmup never ends. "
        f"The learning rate stays at or below {100 * length / warmup:.3g}% of lr."
    ]


class TrainSettings(TrackedSettings, RuntimeSettings):
    uses_all_ranks = saves_progress = True

    recipe_keys: ClassVar[tuple[str, ...]]  # its names for the fields of a `Recipe`

    optimizer: Literal["adamw", "muon"]
    lr: Factor | None
    lr_from: OptionalInput
    weight_decay: FactorOrZero | None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None
    grad_clip: Positive
    seed: Annotated[Natural, Field(lt=2**64)]
    checkpoint_every: Annotated[Count | None, OPERATIONAL]
    checkpoint_minutes: Annotated[Positive | None, OPERATIONAL]
    profile: Annotated[Count | None, BeforeValidator(_as_steps), OPERATIONAL]
    overfit: bool

    def over(self, usual: Recipe) -> Recipe:
        """A key that was given always wins."""
        given = {
            name: getattr(self, key)
            for name, key in zip(Recipe._fields, self.recipe_keys, strict=True)
        }
        return usual._replace(**{name: x for name, x in given.items() if x is not None})


class PretrainSettings(TrainSettings):
    needs = Needs(trains=True, samples=False, has_prompts=False, validates=True)
    recipe_keys = "lr", "batch_tokens", "warmup_tokens", "weight_decay", "momentum"

    games: Input
    init: OptionalInput
    model: Size | None
    layers: Count | None
    width: Count | None
    ffn: Count | None
    heads: Count | None
    kv_heads: Count | None
    head_size: Annotated[int, Field(gt=0, multiple_of=2)] | None  # RoPE rotates pairs
    parameterisation: Literal["mup", "standard"] | None
    tokens: Count
    tuned_for: Count | None
    batch_tokens: Count | None
    context: Count
    packing: Literal["games", "aligned", "windows"]
    schedule: Literal["cooldown", "constant", "cosine"]
    warmup_tokens: Natural | None
    cooldown_share: Annotated[float, Field(gt=0, le=1)]
    max_epochs: Annotated[Count, OPERATIONAL]  # it only decides whether a run is refused
    val_tokens: Count
    eval_every: Annotated[Count | None, OPERATIONAL]
    target_loss: Positive | None
    fsdp: Annotated[bool, OPERATIONAL]

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.target_loss and self.schedule != "cooldown":
            raise ValueError("target_loss= needs schedule=cooldown.")
        if self.target_loss and (self.profile or self.overfit):
            raise ValueError("With profile= or overfit=, give target_loss=null.")
        if self.tokens / (self.batch_tokens or _LARGE_BATCH) > MOST_STEPS:
            raise ValueError(f"That is over {MOST_STEPS:,} steps: lower tokens=.")
        if self.model or not self.init:
            self.architecture()
        return self

    def warnings(self) -> list[str]:
        is_trunk = self.schedule == "constant"  # a later segment may end its warmup
        return [] if is_trunk else _warmup_warnings("tokens", self.warmup_tokens, self.tokens)

    def recipe(self, shape: Architecture, gpus: int) -> Recipe:
        # A search for a loss may end far below its limit.
        tokens = self.tuned_for or self.tokens / (recipe.TRUNK_REACH if self.target_loss else 1)
        usual = recipe.pretraining(shape, self.optimizer, tokens, gpus, self.batch_tokens)
        if self.target_loss:
            warmup = min(self.tokens // 20, _SEARCH_WARMUP_STEPS * usual.batch)
            usual = usual._replace(warmup=warmup)
        return self.over(usual)

    def shape_changes(self) -> dict[str, Any]:
        keys = ("layers", "width", "ffn", "heads", "kv_heads", "head_size")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    def architecture(self) -> Architecture:
        """The named size, with the parts that these keys replace."""
        size, changes = SIZES[self.model or DEFAULT_SIZE], self.shape_changes()
        if self.heads and size.kv_heads == size.heads:  # a size without GQA stays without it
            changes.setdefault("kv_heads", self.heads)
        base_width = None if self.parameterisation == "standard" else BASE_WIDTH
        shape = dataclasses.replace(size, **changes, base_width=base_width)
        if shape.heads % shape.kv_heads:
            raise ValueError(
                f"{shape.heads} heads cannot share {shape.kv_heads} KV heads equally. "
                "Give a kv_heads= that divides heads=."
            )
        return shape


class TraceWriterSettings(TracesSettings):
    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        """The format suits what `init` reads, and a tree is as large as it could learn."""
        if all(keys[key] is not None for key in ("format", "first_moves", "lines", "plies")):
            return keys
        init, puzzles = (Path(str(keys[key])).expanduser() for key in ("init", "puzzles"))
        is_model = (init / CARD).is_file()
        prompt = prompt_of(init) if is_model or is_done(init) else "history"
        domain = domains.of_problems(puzzles) if is_done(puzzles) else domains.every()[0]
        keys = domain.with_format(keys, prompt)
        return recipe.with_tree(keys, read_card(init).pretraining.params if is_model else 0)


class SftSettings(TrainSettings):
    needs = Needs(trains=True, samples=False)
    recipe_keys = "lr", "batch_examples", "warmup_share", "weight_decay", "momentum"

    init: Input
    traces: Input
    epochs: Count | None
    tokens: Count | None
    batch_examples: Count | None
    context: Count
    warmup_share: Annotated[float, Field(ge=0, lt=1)] | None
    final_lr_share: Share
    new_token_spread: Annotated[FactorOrZero, ZeroIfNull]
    fsdp: Annotated[bool, OPERATIONAL]

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if not self.tokens and (self.epochs or 0) > MOST_STEPS:
            raise ValueError(f"That is over {MOST_STEPS:,} steps: lower epochs=.")
        return self

    def recipe(self, shape: Architecture, examples: int, length: float, gpus: int) -> Recipe:
        """`length` is that of a mean example, with its prompt."""
        tokens = self.tokens or (self.epochs or 1) * examples * length
        usual = recipe.sft(shape, self.optimizer, tokens, length, gpus, self.batch_examples)
        return self.over(usual)


class RlSettings(TrainSettings):
    recipe_keys = "lr", "prompts", "warmup_steps", "weight_decay", "momentum"

    init: Input
    puzzles: Input
    steps: Annotated[Count, GROWS]
    max_rollouts: Count | None
    prompts: Count | None
    sampler: Function
    source: str | None
    min_rating: Natural | None
    max_rating: Natural | None
    max_plies: Count | None
    hold_out: Combinations
    group_size: Annotated[int, Field(ge=2)]
    temperature: Temperature
    max_new_tokens: Count | None
    reward: Function
    shuffle_rewards: bool | Literal["group"]
    algorithm: str
    advantage: Function
    policy_loss: Function
    ratio: Literal["token", "sequence"]
    clip: Factor
    clip_high: Factor | None
    loss_average: Literal["token", "sequence", "prompt", "constant", "sum", "accepted"]
    dynamic_sampling: bool
    mini_batches: Count
    sampling_rounds: Count
    pass_k: Count
    kl_coef: NonNegative
    entropy_coef: NonNegative
    updates: Count
    warmup_steps: Natural | None
    full_lr_groups: Annotated[Natural, ZeroIfNull]
    eval_every: Count
    eval_puzzles: Count | None
    eval_samples: Count
    inspect_every: Annotated[Count, OPERATIONAL]
    keep_optimizer: bool
    branch: OptionalInput
    step: Natural | None

    @classmethod
    def filled_in(cls, keys: Keys) -> Keys:
        return algorithms.filled_in(keys)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.advantage == "pass_at_k" and self.pass_k >= self.group_size:
            raise ValueError(f"pass_k={self.pass_k} must be below group_size={self.group_size}.")
        if (self.branch is None) != (self.step is None):
            raise ValueError("branch= and step= go together. The length of a run is steps=.")
        if self.step and self.step >= self.steps:
            raise ValueError(f"steps={self.steps} counts from 0: it must exceed step={self.step}.")
        return self

    def warnings(self) -> list[str]:
        return _warmup_warnings("steps", self.warmup_steps, self.steps)

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(trains=True, validates=self.needs_exact_ratio())

    def recipe(self, shape: Architecture, gpus: int) -> Recipe:
        return self.over(recipe.rl(shape, self.optimizer, gpus, self.prompts))

    @property
    def upper_clip(self) -> float:
        return self.clip_high or self.clip

    def clip_range(self) -> tuple[float, float]:
        return 1 - self.clip, 1 + self.upper_clip

    def needs_exact_ratio(self) -> bool:
        """Whether rounding to bf16 could decide which ratios are clipped, as it would for GSPO."""
        is_narrow = min(self.clip, self.upper_clip) < _BF16_RATIO_NOISE
        return is_narrow and self.updates * self.mini_batches > 1

    def learns_without_advantage(self) -> bool:
        """Whether a group with no advantage may still have a gradient, and so cannot be skipped."""
        return bool(self.kl_coef or self.entropy_coef or "policy_loss" in self.user_functions())


class RatesSettings(TrackedSettings, RuntimeSettings):
    saves_progress = True

    trials: Annotated[Inputs, Field(min_length=2)]
    puzzles: OptionalInput
    widen: Natural
    samples: Count
    max_new_tokens: Count | None
    limit: Count | None
