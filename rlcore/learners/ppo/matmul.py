"""Products of small float32 matrices.

BLAS first copies its operands into a friendlier layout, which at 64 by 64 is a third of its
time. These stay in the first-level cache as they are, so a plain register tile is faster.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rlcore.compiled import kernel

TILE_ROWS, TILE_COLUMNS = 4, 16
WIDEST = 128  # beyond this, BLAS's copying pays


@intrinsic
def _tile(_: Any, a: Any, b: Any, out: Any, row: Any, column: Any) -> Any:
    """One tile of `out = a @ b`, in LLVM's vectors: Numba would not keep the sums in registers.

    `a` may be transposed; the rows of `b` and `out` must be contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), TILE_COLUMNS), None)
        arrays = [
            context.make_array(kind)(context, builder, x)
            for kind, x in zip(signature.args, arguments[:3], strict=False)
        ]

        def element(which: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[which], arrays[which], index)

        rows, column = [builder.add(arguments[3], arguments[3].type(i)) for i in range(TILE_ROWS)], arguments[4]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as loop:
            right = builder.load(builder.bitcast(element(1, loop.index, column), vector.as_pointer()), align=4)
            for row, total in zip(rows, sums, strict=True):
                left = builder.insert_element(
                    vector(None), builder.load(element(0, row, loop.index)), ir.IntType(32)(0)
                )
                product = builder.fmul(builder.shuffle_vector(left, left, first_lane), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), builder.bitcast(element(2, row, column), vector.as_pointer()), align=4)

    return types.void(a, b, out, types.intp, types.intp), generate


@kernel
def suits_tiles(rows: int, columns: int) -> bool:
    return rows % TILE_ROWS == 0 and columns % TILE_COLUMNS == 0 and columns <= WIDEST


@kernel
def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = a @ b`, for C-contiguous `b` and `out`."""
    rows, columns = out.shape
    if not suits_tiles(rows, columns) or len(b) > 4 * WIDEST:
        return np.dot(a, b, out)
    for row in range(0, rows, TILE_ROWS):
        for column in range(0, columns, TILE_COLUMNS):
            _tile(a, b, out, row, column)  # type: ignore[call-arg]  # Numba supplies the first argument
    return out


@kernel
def matmul_transposed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = a @ b.T`."""
    if not suits_tiles(len(a), len(b)):
        return np.dot(a, b.T, out)
    turned = np.empty((b.shape[1], len(b)), np.float32)
    for row in range(len(turned)):
        for column in range(len(b)):
            turned[row, column] = b[column, row]
    return matmul(a, turned, out)
