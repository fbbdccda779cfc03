"""The few machine instructions that the compiled rules need."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from chesslm.utils.jit import inlined

_VECTOR_BYTES = 32

# A cast. It also hides a literal, for which Numba would compile a callee once more.
int64: Any = np.int64


def as_array(data: bytes) -> np.ndarray:
    """A writable copy: a read-only array is another type, and would be compiled for again."""
    return np.frombuffer(bytearray(data), np.uint8)


@intrinsic
def _matches(context: Any, text: Any, at: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), _VECTOR_BYTES)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        copies = ir.VectorType(ir.IntType(32), _VECTOR_BYTES)(None)
        equal = builder.icmp_unsigned(
            "==", builder.load(address, align=1), builder.shuffle_vector(first, first, copies)
        )
        return builder.zext(builder.bitcast(equal, ir.IntType(_VECTOR_BYTES)), ir.IntType(64))

    return numba.int64(text, numba.int64, numba.uint8), generate


# These work only inside compiled code. The first two give 64 for 0.
trailing_zeros: Any = numbers.trailing_zeros
leading_zeros: Any = numbers.leading_zeros
_match_bits: Any = _matches  # a bit for each of the 32 bytes from `at` on; no bounds check


@inlined
def find_any(text: np.ndarray, at: int, wanted: tuple[int, ...]) -> int:
    """The first place from `at` on that holds one of the `wanted` bytes, or the end of `text`."""
    while at + _VECTOR_BYTES <= len(text):
        found = 0
        for byte in wanted:
            found |= _match_bits(text, at, byte)
        if found:
            return at + trailing_zeros(found)
        at += _VECTOR_BYTES
    while at < len(text) and text[at] not in wanted:
        at += 1
    return at
