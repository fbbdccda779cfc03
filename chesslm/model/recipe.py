"""The recipe: the values of the keys that are left null, from a model's shape and its tokens.

A constant marked "swept" comes from `scripts/sweep_recipe.py`. docs/results.md has the sweeps.
"""

import math
from typing import NamedTuple

from chesslm.config.fields import Keys
from chesslm.model.sizes import BASE_WIDTH, Architecture, is_laptop_size

# The best rate at the base width and the batch below. Swept.
_BASE_LR = {"muon": 5e-3, "adamw": 3e-3}
# μP: how a matrix's rate falls with width. A Muon update already grows as its square root.
_WIDTH_POWER = {"muon": 0.5, "adamw": 1.0}
# The rate of the embeddings and norms at the base width, over the matrices'. From a few trials.
_VECTOR_LR = 2
# Between nanochat's 0 and the 0.5 of depth-μP (arXiv 2310.02244).
_BASE_LAYERS, _DEPTH_POWER = 3, 0.25
# Tokens in a step at a budget of a million, swept. The power lies between nanochat's 0.38 and
# Step Law's 0.57.
_BASE_BATCH, _BATCH_POWER, _LEAST_BATCH = 768, 0.5, 256
# Weights forget over this share of a run, divided by the root of its tokens for each parameter.
# The form is that of arXiv 2505.13738, and gives the decay ∝ 1 / width of arXiv 2512.05620.
# The two numbers are from a few trials.
_MEMORY_SHARE, _MOST_DECAY = 2.5, 0.3
_WARMUP_SHARE = 0.05  # the paper's
# Muon's usual momentum, and the one that nanochat starts from. A short run does better on that.
_MOMENTUM, _LEAST_MOMENTUM, _STEPS_FOR_MOMENTUM = 0.95, 0.85, 6400

# A smaller step leaves a GPU waiting for launches (an estimate), but a run must keep enough steps.
_BUSY_TOKENS, _BUSY_LARGE_TOKENS, _LARGE_PARAMS, _LEAST_GPU_STEPS = 32_768, 16_384, 1e8, 2000
# One trunk serves the budgets within this factor of the tokens that it is tuned for. Swept.
TRUNK_REACH = 4

_SFT_LR_SHARE, _RL_LR_SHARE = 0.3, 0.1  # of pretraining's rate. Swept
_NARROW_SFT_LR_SHARE = 0.6  # at 0.3, 100k models wrote 4% to 23% malformed trees
_TUNING_DECAY, _SFT_WARMUP_SHARE = 0.01, 0.01  # the paper's; tuning is too short for more to act
# Small models wrote up to 25% malformed trees after 400 steps of SFT, and 1% to 5% after 1,500,
# whether a step had 2 traces or 8. The cap keeps a few traces from being repeated without end.
_FORMAT_STEPS, _MOST_EPOCHS, _LEAST_EXAMPLES = 1500, 10, 4
_PROMPTS, _PAPERS_PROMPTS = 32, 256
_RL_WARMUP_STEPS = 20  # the span of Adam's second moment; the laptop sizes do without

# The paper's trees run to about 1,000 tokens. The sizes below its own cannot learn to end one.
_PAPERS_TREE = {"first_moves": 8, "lines": 8, "plies": 5}
_SMALL_TREE = {"first_moves": 2, "lines": 1, "plies": 1}


class Recipe(NamedTuple):
    """A batch and a warm-up are in the units of the stage's own keys."""

    lr: float
    batch: int
    warmup: float
    weight_decay: float
    momentum: float = _MOMENTUM  # Muon's


def pretraining(
    shape: Architecture, optimizer: str, tokens: float, gpus: int, batch: int | None
) -> Recipe:
    """`batch` is the one that was given, if any. Here and in SFT, the rate follows it."""
    batch = batch or _batch_tokens(tokens, busy_tokens(shape, gpus))
    lr = _lr(shape, optimizer, batch / _batch_tokens(tokens))
    memory_steps = _MEMORY_SHARE * tokens / batch / math.sqrt(tokens / shape.params)
    decay = min(_MOST_DECAY, 1 / (lr * memory_steps))
    momentum = 1 - (1 - _MOMENTUM) * math.sqrt(max(1, _STEPS_FOR_MOMENTUM * batch / tokens))
    warmup, momentum = round(_WARMUP_SHARE * tokens), _rounded(max(_LEAST_MOMENTUM, momentum))
    return Recipe(_rounded(lr), batch, warmup, _rounded(decay), momentum)


def sft(
    shape: Architecture,
    optimizer: str,
    tokens: float,
    example_tokens: float,
    gpus: int,
    batch: int | None,
) -> Recipe:
    batch = batch or max(
        _LEAST_EXAMPLES, round(_batch_tokens(tokens, busy_tokens(shape, gpus)) / example_tokens)
    )
    share = _NARROW_SFT_LR_SHARE if shape.width < BASE_WIDTH else _SFT_LR_SHARE
    lr = share * _lr(shape, optimizer, batch * example_tokens / _batch_tokens(tokens))
    return Recipe(_rounded(lr), batch, _SFT_WARMUP_SHARE, _TUNING_DECAY)


def rl(shape: Architecture, optimizer: str, gpus: int, batch: int | None) -> Recipe:
    """Nothing follows from `steps=`, so a run can be given more."""
    is_large = not is_laptop_size(shape.params)
    batch = batch or (_PAPERS_PROMPTS if is_large and gpus else _PROMPTS)
    lr = _RL_LR_SHARE * _lr(shape, optimizer)
    return Recipe(_rounded(lr), batch, _RL_WARMUP_STEPS if is_large else 0, _TUNING_DECAY)


def busy_tokens(shape: Architecture, gpus: int) -> int:
    """The least step that keeps so many GPUs busy."""
    return gpus * (_BUSY_LARGE_TOKENS if shape.params > _LARGE_PARAMS else _BUSY_TOKENS)


def trunk_budget(least: int, most: int) -> int:
    """What to tune a trunk for. If it cannot serve all budgets, it serves the costly ones."""
    return round(max(math.sqrt(least * most), most / TRUNK_REACH))


def tuned_for(budget: int, middle: int) -> int:
    """A budget that is out of the trunk's reach goes on another, tuned for its own scale."""
    distance = math.log(budget / middle, TRUNK_REACH**2)
    return max(1, round(middle * TRUNK_REACH ** (2 * round(0.999 * distance))))


def sft_epochs(examples: int, batch_examples: int) -> int:
    """Enough passes to teach the format."""
    return min(_MOST_EPOCHS, math.ceil(_FORMAT_STEPS * batch_examples / examples))


def lr_factors(shape: Architecture, optimizer: str) -> tuple[float, float]:
    """Under μP, the rates of the embeddings and norms, and of the final norm, as multiples of `lr`.

    `lr` is the matrices' rate, and falls with width. The first of these must not fall.
    """
    at_base_width = shape.widening ** _WIDTH_POWER[optimizer]
    return at_base_width * (_VECTOR_LR if shape.base_width else 1), at_base_width / shape.widening


def with_tree(keys: Keys, params: float) -> Keys:
    """The keys of `traces`, with a search tree that a model of this size can learn."""
    tree = _SMALL_TREE if is_laptop_size(params) else _PAPERS_TREE
    return keys | {key: value for key, value in tree.items() if keys[key] is None}


def _lr(shape: Architecture, optimizer: str, batch_ratio: float = 1) -> float:
    """`batch_ratio` is the batch over the rule's. Far above that, a higher rate gains nothing."""
    width = (BASE_WIDTH / shape.width) ** _WIDTH_POWER[optimizer]
    depth = (_BASE_LAYERS / shape.layers) ** _DEPTH_POWER
    return _BASE_LR[optimizer] * width * depth * math.sqrt(2 * batch_ratio / (1 + batch_ratio))


def _batch_tokens(tokens: float, busy: float = 0) -> int:
    best = _BASE_BATCH * (tokens / 1e6) ** _BATCH_POWER
    return 64 * round(max(_LEAST_BATCH, best, min(busy, tokens / _LEAST_GPU_STEPS)) / 64)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
