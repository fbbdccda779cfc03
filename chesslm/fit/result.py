"""The fields of a fit's `result.json`. conf/fit.yaml says what each means.

A number that the data cannot give is NaN while the fit is made, and None once it is returned.
"""

from typing import Literal, NotRequired, TypedDict

from chesslm.fit.estimates import Band, Estimate

VerdictName = Literal["predicts", "does_not_predict", "inconclusive"]
AnswerName = Literal["yes", "no", "inconclusive"]
Origin = Literal["real", "synthetic", "unknown"]
Errors = dict[str, float]  # RMSE for each way of holding runs out


class Verdict(TypedDict):
    verdict: VerdictName
    sentence: str
    next_step: str | None


class Answer(TypedDict):
    answer: AnswerName
    sentence: str
    effect: Estimate | None
    next_step: str | None


class BeyondSft(Answer):
    mean_gain: Estimate | None
    beyond_scores: Estimate | None


class LossIsEnough(Answer):
    baseline: str | None
    variants: dict[str, Estimate | None]  # each against the baseline
    size: Estimate | None  # the largest against the smallest


class Questions(TypedDict):
    level: Answer
    beyond_sft: BeyondSft
    loss_is_enough: LossIsEnough


class LossBand(Band):
    loss: list[float]


class Relation(TypedDict):
    """How one figure for each run goes with pretraining loss."""

    values: list[float]
    spearman: float | None
    trend_p: float | None
    rmse: Errors
    rmse_of_mean: Errors
    curve: LossBand | None


class AtEqualCompute(Relation, Verdict):
    reference: float
    is_extrapolated: list[bool]


class Predictor(TypedDict):
    """A predictor's held-out errors. A competitor of loss is also tried with loss beside it."""

    rmse: Errors
    rmse_with_loss: NotRequired[float]
    loss_p: NotRequired[float | None]
    loss_adds: NotRequired[bool | None]


class LevelCoefficients(TypedDict):
    centre: float
    at_centre: Estimate
    gradient: Estimate | None
    decay: Estimate | None
    offset: float | None
    scale: float | None


class SlopeCoefficients(TypedDict):
    intercept: Estimate
    log_tokens: Estimate
    log_params: Estimate


class LossCoefficients(TypedDict):
    E: Estimate
    A: float
    B: float
    alpha: Estimate
    beta: Estimate
    is_tied: bool
    rmse: float


class Coefficients(TypedDict):
    level: LevelCoefficients | None  # None for a table of losses alone
    slope: SlopeCoefficients | None
    loss: LossCoefficients | None


class SeedSpread(TypedDict):
    spread: float
    repeated_runs: int
    effect: Estimate


class FittedRun(TypedDict):
    run: str
    params: float
    tokens: float
    val_loss: float
    trunk: str | None
    seed: str | None
    variant: str | None
    trouble: list[str]
    sft_accuracy: float | None
    accuracy: float
    held_out_accuracy: float | None
    level: float
    level_is_extrapolated: bool
    slope: float | None
    ceiling: Estimate | None


class Probe(TypedDict):
    run: str
    params: float
    tokens: float
    val_loss: float
    rl_flops: float
    accuracy: float
    predicted: Estimate | None
    outside: list[str]


class PairedDifference(TypedDict):
    pairs: int
    paired_by: Literal["model", "design"] | None  # a design is a size, a budget and a seed
    trunks: int
    difference: Estimate | None


class OtherArm(PairedDifference):
    runs: int
    verdict: VerdictName
    spearman: float | None


class Findings(TypedDict, total=False):
    """The fields that are there only once a run has finished."""

    judged_at_equal: str
    reference_flops: float
    trunks: int
    data_orders: int
    held_out: dict[str, Errors]
    rivals: dict[str, Predictor]
    size_at_equal_loss: Estimate | None
    seeds: SeedSpread | None
    final: Relation
    gain: Relation | None
    equal_flops: AtEqualCompute
    equal_rollouts: AtEqualCompute | None
    test_sets: dict[str, Relation]
    ceiling_gradient: Estimate | None
    probes: list[Probe]


class FitResult(Verdict, Findings):
    questions: Questions
    margin: float
    rivals_sentence: str | None
    spearman: float | None
    held_out_rmse: float | None
    coefficients: Coefficients | None
    arm: str
    labels: list[str]
    synthetic: bool
    data_origin: Origin
    missing_runs: list[str]
    runs: list[FittedRun]
    notes: list[str]
    other_arms: dict[str, OtherArm]
