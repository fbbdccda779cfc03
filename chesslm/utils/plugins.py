"""Code that the core knows only by its name, as in `module:function`: domains, and users' own."""

import importlib.util
import pkgutil
import reprlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from chesslm.utils.errors import UserError

DOMAINS: dict[str, str] = {}  # `import chesslm` fills it


def choose(key: str, name: str, built_in: Mapping[str, Callable] = {}) -> Callable:
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise UserError(f"{key}={name}: choose from {', '.join(built_in)}, or module:function.")
    source_file(key, name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}={name}: {error}") from error


def described(value: Any) -> str:
    """What a function returned, in the words of an error."""
    if value is None:
        return "None"
    if hasattr(value, "shape"):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    return f"{type(value).__name__} {reprlib.repr(value)}"


def source_file(key: str, name: str) -> Path:
    if "" not in sys.path:
        sys.path.append("")  # a file in the working directory counts as a module
    module = name.partition(":")[0]
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise UserError(f"{key}={name}: no module {module}. Name a Python file without its .py.")
    return Path(spec.origin)
