"""The fields of `result.json` that one stage leaves for others. A result may hold more."""

from collections.abc import Collection
from typing import Any, NotRequired, TypedDict


class CorpusResult(TypedDict):
    train: int  # sequences; likewise for any other split
    train_tokens: int
    prompt: NotRequired[str]  # in a domain that has more than one
    synthetic: bool
    excluded: list[str]  # digests of the problem sets whose val and test splits it is clear of


class ProblemSetResult(TypedDict):
    train: int
    val: int
    test: int
    sources: Collection[str]
    synthetic: bool


class PretrainResult(TypedDict):
    model: str
    params: int
    tokens: int
    flops: int
    val_loss: float
    val_set: str
    recipe: dict[str, float]  # the rate, batch, warm-up and decay that it used, under their keys
    target_loss: NotRequired[float]
    trouble: dict[str, str]  # a sentence for each thing that went wrong, by its code
    weights_sha256: str


class ImportResult(TypedDict):
    params: int
    tokens: int | None
    is_tuned: bool


class TracesResult(TypedDict):
    examples: int
    mean_response_tokens: float
    max_response_tokens: int
    format: str
    domain: str
    style: str
    prompt: str
    new_tokens: list[str]
    hold_out: list[str]
    synthetic: bool


class SftResult(TypedDict):
    examples: int
    dropped: int
    steps: int
    lr: float
    recipe: dict[str, float]
    tokens: int
    flops: int
    padded_flops: int
    malformed_rate: float | None  # on validation puzzles; None if they could not be found
    trouble: dict[str, str]
    precision: str
    fast_paths: list[str]
    synthetic: bool
    weights_sha256: str


# One RL checkpoint. In an `eval` result it has the whole summary of its scores.
CurvePoint = TypedDict(
    "CurvePoint",
    {
        "step": int,
        "rl_flops": int,
        "rollouts": int,
        "weights_sha256": str,
        "pass@1": float,
        "pass@1_ci": list[float],
        "max_new_tokens": int,
        "by_source": NotRequired[dict[str, dict[str, Any]]],
    },
)


class RlResult(TypedDict):
    steps: int
    lr: float
    recipe: dict[str, float]
    flops: int
    executed_flops: int
    rollouts: int
    curve: list[CurvePoint]
    trouble: dict[str, str]  # what was wrong at the end, by code
    max_new_tokens: int
    precision: str
    fast_paths: list[str]
    synthetic: bool
    may_be_contaminated: bool
    weights_sha256: str


class EvalResult(CurvePoint):
    split: str
    samples: int
    synthetic: bool
    may_be_contaminated: bool
    curve: NotRequired[list[CurvePoint]]  # with step=all
