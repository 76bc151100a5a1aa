"""Two kernels on two threads that meet every hundred microseconds, which is too often for a lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlcore.support.jit import intrinsic, kernel

Result = TypeVar("Result")

SPINS = 2000  # before the core is offered to others, one of whom may be the partner
APART = 16  # keeps the two counters in different cache lines
GONE = 2**62


@intrinsic
def _exchange(_: Any, board: Any, own: Any, value: Any, other: Any) -> Any:
    """Post `value` with all that was written before it, and read the other's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        builder.store_atomic(arguments[2], builder.gep(data, [arguments[1]]), "release", 8)
        return builder.load_atomic(builder.gep(data, [arguments[3]]), "acquire", 8)

    return types.int64(board, types.intp, types.int64, types.intp), generate


@intrinsic
def _give_way(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), generate


@kernel
def meet(board: np.ndarray, side: int, meeting: int) -> None:
    """Wait until the other side has come to this meeting too. They are numbered from 1."""
    spins = 0
    while _exchange(board, side * APART, meeting, (1 - side) * APART) < meeting:
        spins += 1
        if spins > SPINS:
            _give_way()


def side_by_side(work: Callable[[np.ndarray, int], Result]) -> Result:
    """`work(board, side)` for both sides at once; gives side 0's result."""
    board = np.zeros(2 * APART, np.int64)

    def take(side: int) -> Result:
        try:
            return work(board, side)
        finally:
            board[side * APART] = GONE  # after an error, the other must not wait for ever

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(take, 1)
        result = take(0)
        other.result()
    return result
