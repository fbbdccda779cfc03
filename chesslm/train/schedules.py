"""Learning rates, as shares of the peak, at a point that runs from 0 to 1."""

import math


def warm_up(done: float, warmup: float) -> float:
    return min(1.0, done / warmup) if warmup else 1.0


def cosine(progress: float, final_share: float) -> float:
    return final_share + (1 - final_share) * (1 + math.cos(math.pi * max(0.0, progress))) / 2
