"""How this project uses Numba."""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.config import reload_config
from numba.core.dispatcher import Dispatcher

from chesslm.utils.caches import temporary_cache


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use and cache on disk. Releases the GIL, so threads run in parallel."""
    function.__qualname__ += f"_{_version(_packages(function))}"
    options = {"forceinline": False, "_nrt": True} | options  # or a caller's would be inherited
    options |= {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
    try:
        return numba.njit(**options)(function)
    except RuntimeError:  # it can cache neither beside the source nor in the home folder
        os.environ["NUMBA_CACHE_DIR"] = str(temporary_cache() / "numba")
        reload_config()
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For small functions in inner loops. They cannot allocate, and so count no references."""
    return compiled(function, forceinline=True, _nrt=False)


def called(function: Callable[..., Any]) -> Any:
    """Like `inlined`, for large functions, which would take long to compile into each caller."""
    return compiled(function, _nrt=False)


def with_signature(signature: str) -> Callable[[Any], Any]:
    """Compile for these types only, instead of once more for each layout of an array."""

    def restrict(function: Any) -> Any:
        function.compile(signature)
        function.disable_compile()
        return function

    return restrict


def _packages(function: Callable[..., Any]) -> frozenset[Path]:
    """Its own, and those of the compiled functions that its module has imported."""
    callees = [x.py_func for x in function.__globals__.values() if isinstance(x, Dispatcher)]
    return frozenset(Path(inspect.getfile(each)).parent for each in [function, *callees])


@functools.cache
def _version(packages: frozenset[Path]) -> str:
    """Numba's cache misses edits to a callee's file, so entries are named after whole packages."""
    paths = sorted(path for package in packages for path in package.glob("*.py"))
    sources = b"".join(path.read_bytes() for path in paths)
    bounds_check = os.environ.get("NUMBA_BOUNDSCHECK", "")
    return hashlib.sha256(sources + bounds_check.encode()).hexdigest()[:10]
