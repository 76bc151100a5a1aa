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

from rlcore.support.jit import kernel

TILE_COLUMNS = 16
TILE_DEPTH = 64  # terms of a sum taken at a time, so that their operands stay in the cache
WIDEST = 128  # beyond this, BLAS's copying pays


@intrinsic(prefer_literal=True)
def _tile(_: Any, height: Any, a: Any, b: Any, out: Any, row: Any, column: Any, start: Any, stop: Any) -> Any:
    """Add terms `start` to `stop` to one tile of `out = a @ b`, in LLVM's vectors; `start` 0 overwrites it.

    Numba would not keep the sums in registers. `height` is a constant, `a` may be transposed,
    and the rows of `b` and `out` must be contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), TILE_COLUMNS), None)
        top, left_edge, first, last = arguments[4:]

        def pointers(position: int, kind: Any) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            return lambda *index: builder.bitcast(
                cgutils.get_item_pointer(context, builder, signature.args[position], array, index), kind.as_pointer()
            )

        a_at, b_at, out_at = pointers(1, ir.FloatType()), pointers(2, vector), pointers(3, vector)
        rows = [builder.add(top, top.type(offset)) for offset in range(height.literal_value)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(builder.icmp_signed(">", first, first.type(0))):
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(out_at(row, left_edge), align=4), total)
        with cgutils.for_range(builder, last, start=first) as loop:
            right = builder.load(b_at(loop.index, left_edge), align=4)
            for row, total in zip(rows, sums, strict=True):
                left = builder.insert_element(vector(None), builder.load(a_at(row, loop.index)), ir.IntType(32)(0))
                product = builder.fmul(builder.shuffle_vector(left, left, first_lane), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), out_at(row, left_edge), align=4)

    return types.void(height, a, b, out, *[types.intp] * 4), generate


@kernel
def suits_tiles(columns: int) -> bool:
    return columns % TILE_COLUMNS == 0 and columns <= WIDEST


@kernel
def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = a @ b`, for C-contiguous `b` and `out`."""
    rows, columns = out.shape
    if not suits_tiles(columns):
        return np.dot(a, b, out)
    for start in range(0, len(b), TILE_DEPTH):
        stop, row = min(start + TILE_DEPTH, len(b)), 0
        while row < rows:
            # Six rows fill AVX2's registers. Under four leave its multipliers waiting, so eight go as two fours.
            height = 6 if rows - row >= 6 and rows - row != 8 else 4 if rows - row >= 4 else 1
            for column in range(0, columns, TILE_COLUMNS):
                if height == 6:
                    _tile(6, a, b, out, row, column, start, stop)  # type: ignore[call-arg]
                elif height == 4:
                    _tile(4, a, b, out, row, column, start, stop)  # type: ignore[call-arg]
                else:
                    _tile(1, a, b, out, row, column, start, stop)  # type: ignore[call-arg]
            row += height
    return out


@kernel
def _transpose(matrix: np.ndarray, out: np.ndarray) -> np.ndarray:
    for row in range(len(out)):
        for column in range(len(matrix)):
            out[row, column] = matrix[column, row]
    return out


@kernel
def matmul_transposed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = a @ b.T`."""
    if len(a) < 4 or not suits_tiles(len(b)):
        return np.dot(a, b.T, out)
    return matmul(a, _transpose(b, np.empty(b.T.shape, np.float32)), out)


@kernel
def transposed_matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = a.T @ b`."""
    if suits_tiles(b.shape[1]) or not suits_tiles(a.shape[1]):
        return matmul(a.T, b, out)
    return _transpose(matmul(b.T, a, np.empty(out.T.shape, np.float32)), out)
