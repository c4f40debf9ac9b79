"""How kernels are compiled, and the machine-level operations that numba lacks."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

# Sums may be reordered, which lets loops use SIMD. Infinities and NaN keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return numba.njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, cached on disk and free of the GIL."""
    return _compile(function, fastmath={"contract"})


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `kernel` whose sums may be taken in any order."""
    return _compile(function, fastmath=_REORDER)


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _bits_of(typing: Any, number: Any) -> Any:
    return types.int64(types.float64), _reinterpret


def _from_bits(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


bits_of: Any = intrinsic(_bits_of)
from_bits: Any = intrinsic(_from_bits)
