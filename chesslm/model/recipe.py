"""The values of keys that are left null, and follow from the size of a model or its data."""

import math

from chesslm.config.fields import Keys
from chesslm.model.sizes import SIZES

# The paper's trees run to about 1,000 tokens. The sizes below its own cannot learn to end one.
_PAPERS_TREE = {"first_moves": 8, "lines": 8, "plies": 5}
_SMALL_TREE = {"first_moves": 2, "lines": 1, "plies": 1}
_PAPERS_SMALLEST = SIZES["5m"].params
# Small models wrote up to 25% malformed trees after 400 steps of SFT, and 1% to 5% after 1,500,
# whether a step had 2 traces or 8. The cap keeps a few traces from being repeated without end.
_FORMAT_STEPS, _MOST_EPOCHS = 1500, 10


def with_tree(keys: Keys, params: float) -> Keys:
    """The keys of `traces`, with a search tree that a model of this size can learn."""
    tree = _PAPERS_TREE if params >= _PAPERS_SMALLEST else _SMALL_TREE
    return keys | {key: value for key, value in tree.items() if keys[key] is None}


def sft_epochs(examples: int, batch_examples: int) -> int:
    """Enough passes to teach the format."""
    return min(_MOST_EPOCHS, math.ceil(_FORMAT_STEPS * batch_examples / examples))
