"""The one way in which rlcore compiles code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and cache beside the source or, if that is read-only, in the user's cache.

    Fused multiply-add is the only liberty taken with floating point. Full `fastmath` would
    hide NaNs, and would let the order of sums depend on what happened to be inlined.
    """
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
    return cast(Function, compiler(function))
