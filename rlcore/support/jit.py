"""The one way in which rlcore compiles code."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba.extending

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _checksum_of_all_kernels() -> int:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return zlib.crc32(b"".join(source for source in sources if b"@kernel" in source or b"@intrinsic" in source))


def kernel(function: Function) -> Function:
    """Compile on first use, and cache beside the source, in the user's cache or, if neither can be written, not at all.

    Fused multiply-add is the only liberty taken with floating point. Full `fastmath` would
    hide NaNs, and would let the order of sums depend on what happened to be inlined.
    """
    # Machine code holds the kernels that it calls and the constants that it imports, but Numba only watches a
    # kernel's own file. It names its cache after `__qualname__`, so the rest goes in there.
    constants = [x for name, x in function.__globals__.items() if name.isupper() and isinstance(x, int | float | tuple)]
    function.__qualname__ += f"_{zlib.crc32(repr(constants).encode(), _checksum_of_all_kernels()):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what kernels cannot say. Whole numbers that are constants reach `function` as such."""
    return numba.extending.intrinsic(prefer_literal=True)(function)


def pointer_to(compiled: Any, *arguments: Any) -> Any:
    """A kernel as a value for another kernel, which then has one cached form whichever it is given.

    An exception cannot pass through it: Numba prints that, and returns.
    """
    kinds = tuple(map(numba.typeof, arguments))
    compiled.compile(kinds)
    return numba.types.CompileResultWAP(compiled.overloads[kinds])
