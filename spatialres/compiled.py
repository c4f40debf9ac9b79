"""How kernels are compiled, and the machine-level operations that numba lacks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

# Sums may be reordered, which lets loops use SIMD. Infinities and NaN keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


class _Cache(FunctionCache):
    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next run its time.
            super().save_overload(signature, data)


class _Kernel(CPUDispatcher):
    def __call__(self, *arguments: Any) -> Any:
        try:
            return super().__call__(*arguments)
        except SystemError as error:
            # numba reports a signal's exception so, if it comes while a result is handed back.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # No kernel is called from C, and leaving that wrapper out shortens the compilation.
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(**options)(function)
    if isinstance(compiled, CPUDispatcher):
        compiled.__class__ = _Kernel
        with suppress(RuntimeError):  # Neither the installation nor the user's cache is writable.
            vars(compiled).update(_cache=_Cache(function))
    return compiled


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
