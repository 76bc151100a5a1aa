"""The Numba decorators through which all of rlcore's code is compiled."""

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
    """Decorate a function so that Numba compiles it on first use.

    The machine code is cached beside the source, or else in the user's cache folder. If neither can be written, it is
    not cached. Fused multiply-add is the only liberty taken with floating point. Full `fastmath` would hide NaNs, and
    would let the order of sums depend on what happened to be inlined.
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
    """Decorate a generator of LLVM code that kernels can call. Integer constants reach it as literal types."""
    return numba.extending.intrinsic(prefer_literal=True)(function)


def pointer_to(compiled: Any, *arguments: Any) -> Any:
    """Return a kernel, compiled for the types of `arguments`, as a function pointer to pass to another kernel.

    The receiving kernel then has one cached form, whichever function it is given. An exception cannot pass through the
    pointer: Numba prints the exception and returns.
    """
    kinds = tuple(map(numba.typeof, arguments))
    compiled.compile(kinds)
    return numba.types.CompileResultWAP(compiled.overloads[kinds])
