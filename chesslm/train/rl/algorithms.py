"""`rl algorithm=`: a file in `conf/algorithms/` gives the value of each key that is left null.

Null, rather than GRPO's value, is those keys' default so that a key that was set always wins,
whether on the command line, in a preset or in a sweep, and whatever its value.
"""

import functools
from importlib import resources
from typing import Any

import yaml

from chesslm.utils.errors import UserError


@functools.cache
def _algorithms() -> dict[str, dict[str, Any]]:
    own = {
        path.name.removesuffix(".yaml"): yaml.safe_load(path.read_bytes())
        for path in resources.files("chesslm.conf.algorithms").iterdir()
        if path.name.endswith(".yaml")
    }
    return {name: own["grpo"] | own[name] for name in sorted(own)}


def keys_of(algorithm: Any) -> dict[str, Any]:
    if str(algorithm) not in _algorithms():
        raise UserError(f"algorithm={algorithm}: choose from {', '.join(_algorithms())}.")
    return _algorithms()[algorithm]


def filled_in(keys: dict[str, Any]) -> dict[str, Any]:
    """`rl`'s keys, with the algorithm's values in place of the nulls."""
    usual = keys_of(keys["algorithm"])
    return keys | {key: value for key, value in usual.items() if keys.get(key) is None}


def left_open(keys: dict[str, Any]) -> dict[str, Any]:
    """The reverse: a run's keys, with null wherever it only followed its algorithm."""
    usual = keys_of(keys["algorithm"])
    return keys | {key: None for key, value in usual.items() if keys.get(key) == value}
