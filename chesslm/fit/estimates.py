"""A number with its 95% interval, and a curve with its band."""

import math
from typing import Any, TypedDict, TypeVar, cast

import numpy as np


class Estimate(TypedDict):
    """`low` and `high` are None where the runs are too few for an interval."""

    value: float
    low: float | None
    high: float | None


class Band(TypedDict):
    """An estimate at each point of a curve."""

    value: list[float]
    low: list[float] | None
    high: list[float] | None


Uncertain = TypeVar("Uncertain", Estimate, Band)


def estimate(value: float, half_width: float | np.ndarray | None = None) -> Estimate:
    if half_width is None:
        return Estimate(value=float(value), low=None, high=None)
    low, high = value - half_width, value + half_width
    return Estimate(value=float(value), low=float(low), high=float(high))


def band(values: np.ndarray, half_widths: np.ndarray | None) -> Band:
    if half_widths is None:
        return Band(value=values.tolist(), low=None, high=None)
    low, high = values - half_widths, values + half_widths
    return Band(value=values.tolist(), low=low.tolist(), high=high.tolist())


def ends(found: Estimate | None) -> tuple[float, float] | None:
    if found is None:
        return None
    low, high = found["low"], found["high"]
    return None if low is None or high is None else (low, high)


def is_within(found: Estimate | None, margin: float) -> bool:
    """Whether the whole interval is nearer to zero than the margin."""
    interval = ends(found)
    return interval is not None and -margin < interval[0] and interval[1] < margin


def is_beyond(found: Estimate | None, margin: float) -> bool:
    """Whether the whole interval is further from zero than the margin."""
    interval = ends(found)
    return interval is not None and (interval[0] > margin or interval[1] < -margin)


def clipped(found: Uncertain, lowest: float = 0, highest: float = 1) -> Uncertain:
    """An estimate or a band, kept within the values that are possible."""
    parts: dict[str, Any] = dict(found)
    for key, values in parts.items():
        parts[key] = None if values is None else np.clip(values, lowest, highest).tolist()
    return cast(Uncertain, parts)


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def plain(value: Any) -> Any:
    """As JSON has it: no numpy types, and None for a number that is undefined."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
