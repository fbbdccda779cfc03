"""How this project uses Numba, and the bit instructions that Numba lacks."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES + repr(numba.config.BOUNDSCHECK).encode()).hexdigest()[:10]


def compiled(function: Callable[..., Any], **options: bool) -> Any:
    """Compile on first use and cache on disk. Releases the GIL, so threads run in parallel."""
    # Numba's cache misses edits to a callee's file, so its entries are named after all of rules/.
    function.__qualname__ += f"_{_VERSION}"
    options = {"forceinline": False, "_nrt": True} | options  # or a caller's would be inherited
    return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For small functions in inner loops. They cannot allocate, and so count no references."""
    return compiled(function, forceinline=True, _nrt=False)


def as_array(data: bytes) -> np.ndarray:
    """A writable copy: a read-only array is another type, and would be compiled for again."""
    return np.frombuffer(bytearray(data), np.uint8)


@intrinsic
def _trailing_zeros(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), generate


@intrinsic
def _leading_zeros(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), generate


# Both give 64 for 0, and work only inside compiled code.
trailing_zeros: Any = _trailing_zeros
leading_zeros: Any = _leading_zeros
