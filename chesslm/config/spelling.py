"""Values in Hydra's override grammar, which rejects spaces, commas and accents unless quoted."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from chesslm.utils.errors import UserError

log = logging.getLogger(__name__)
_PATH = r"'(?:\\.|[^'])*'|(?:\$\{[^}]*\}|[^,\s])(?:\$\{[^}]*\}|[^,])*"  # one of several


def escaped(value: Any) -> Any:
    """So that OmegaConf takes no `${` in it for an interpolation."""
    if isinstance(value, list):
        return list(map(escaped, value))
    if isinstance(value, dict):
        return {key: escaped(each) for key, each in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def as_text(text: str) -> str:
    """What Hydra reads as exactly this text."""
    return _quoted(escaped(text))


def paths_as_typed(value: str, keys: Collection[str] | None) -> str:
    """A path, or a [list] of them. With the `keys` that there are, `${key}` may refer to one."""
    if value in ("null", "[]"):
        return value
    if value.startswith("[") and value.endswith("]"):
        items = re.findall(_PATH, value[1:-1])
        return f"[{','.join(_path_as_typed(item.strip(), keys) for item in items)}]"
    return _path_as_typed(value, keys)


def is_sweep(value: str) -> bool:
    parsed = _parsed(value)
    return parsed is not None and parsed.is_sweep_override()


def swept_values(value: str) -> list[str]:
    """Those of `a,b`, `range(3)` or `choice(a,b)`. Anything else is one value."""
    parsed = _parsed(value)
    if parsed is None or not parsed.is_sweep_override():
        return [value]
    try:
        return list(dict.fromkeys(parsed.sweep_string_iterator()))
    except (HydraException, ValueError):  # interval() and glob(), or a range with a step of 0
        raise UserError(f"-m cannot sweep {value}. List the values, as in a,b.") from None


def swept_paths(value: str) -> list[str]:
    is_quoted_whole = _is_quoted(value) and value.count(value[0]) == 2
    if is_quoted_whole or _exists(value):
        return [value]
    return list(dict.fromkeys(re.findall(rf"\[[^\]]*\](?=,|$)|{_PATH}", value)))


def python_items(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """{"rl": {"lr": x}} as ("rl.lr", x)."""
    for key, value in keys.items():
        if isinstance(value, Mapping) and value:
            yield from python_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def python_value(key: str, value: Any) -> str:
    """As it would be typed. Here a string is text, whatever it holds."""
    if isinstance(value, str | os.PathLike):
        return as_text(os.fspath(value))
    if value is None or isinstance(value, bool | int | float):
        return json.dumps(value)
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays
        return python_value(key, value.tolist())
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{k}:{python_value(key, v)}" for k, v in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return f"[{','.join(python_value(key, item) for item in value)}]"
    raise UserError(f"{key}= cannot be a {type(value).__name__}.")


def is_one_value(text: str) -> bool:
    """Whether Hydra can read it as it stands."""
    parsed = _parsed(text)
    return parsed is not None and not parsed.is_sweep_override()


def _parsed(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_quoted(text: str) -> bool:
    return text[:1] in ("'", '"') and text[-1] == text[0]


def _exists(path: str) -> bool:
    return os.path.lexists(os.path.expanduser(path))  # noqa: PTH111  (it never raises)


def _path_as_typed(path: str, keys: Collection[str] | None) -> str:
    if _is_quoted(path):
        return path
    with_braces = re.match(r".*?\$\{[^/]*", path)
    if keys is None or not with_braces or _exists(with_braces[0]):
        return as_text(path)
    is_key = any(name in keys for name in re.findall(r"\$\{\s*(\w+)", path))
    is_resolver = any(map(OmegaConf.has_resolver, re.findall(r"\$\{\s*([\w.]+):", path)))
    if is_key or is_resolver or "\\${" in path:
        return _quoted(path)
    log.warning("Warning: the ${...} in %s names no key, so it is part of the path.", path)
    return as_text(path)
