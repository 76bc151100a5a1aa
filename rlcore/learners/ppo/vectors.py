"""The innermost loops of the compiled MLP, written with LLVM's float32 vector instructions.

Numba alone would keep no sums in registers, and would use only half of a 512-bit vector unit. Every sum adds its terms
in order, so the shape of a tile changes the speed but never the result.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlcore.support.jit import intrinsic

LANES = 16
SQUARE = 8
_FUSED = ["contract"]
# A minimax rational fit of tanh on [-8, 8], within 4e-7 in float32: x · above(x²) / below(x²), highest power first.
_ABOVE = (1.52089342e-8, 2.18795384e-5, 3.57068852e-3, 0.134437349, 1.0)
_BELOW = (8.51378203e-7, 3.40979880e-4, 2.61609907e-2, 0.467770628, 1.0)


def _pointers(context: Any, builder: Any, kind: Any, value: Any, lanes: int) -> Callable[..., Any]:
    """Return a function `pointer(*index, offset)` that addresses `lanes` entries of an array as one vector.

    `offset` moves the address along the array's last axis.
    """
    array, target = context.make_array(kind)(context, builder, value), ir.VectorType(ir.FloatType(), lanes).as_pointer()

    def pointer(*index: Any, offset: int = 0) -> Any:
        first = cgutils.get_item_pointer(context, builder, kind, array, index)
        return builder.bitcast(builder.gep(first, [ir.IntType(64)(offset)]), target)

    return pointer


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


@intrinsic
def tile(
    _: Any, height: Any, width: Any, a: Any, b: Any, out: Any, row: Any, column: Any, start: Any, stop: Any
) -> Any:
    """Add the terms `start` to `stop` of the product `a @ b` to one tile of `out`. A `start` of 0 overwrites the tile.

    The tile's corner is at `row` and `column`. Its `height`, in rows, and `width`, in vectors, must be compile-time
    constants. `a` may be a transposed view, but `b` and `out` must be C-contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a_at, b_at, out_at = (
            _pointers(context, builder, signature.args[place], arguments[place], lanes)
            for place, lanes in ((2, 1), (3, LANES), (4, LANES))
        )
        top, left_edge, first, last = arguments[5:]
        rows = [builder.add(top, top.type(offset)) for offset in range(height.literal_value)]
        offsets = range(0, width.literal_value * LANES, LANES)
        zero = ir.VectorType(ir.FloatType(), LANES)(None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in offsets] for _ in rows]
        cells = [
            (total, out_at(row, left_edge, offset=offset))
            for row, totals in zip(rows, sums, strict=True)
            for offset, total in zip(offsets, totals, strict=True)
        ]
        with builder.if_then(builder.icmp_signed(">", first, first.type(0))):
            for total, place in cells:
                builder.store(builder.load(place, align=4), total)
        with cgutils.for_range(builder, last, start=first) as loop:
            rights = [builder.load(b_at(loop.index, left_edge, offset=offset), align=4) for offset in offsets]
            for row, totals in zip(rows, sums, strict=True):
                one = builder.load(a_at(row, loop.index), align=4)
                left = _shuffle(builder, one, one, [0] * LANES)
                for right, total in zip(rights, totals, strict=True):
                    product = builder.fmul(left, right, flags=_FUSED)
                    builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        for total, place in cells:
            builder.store(builder.load(total), place, align=4)

    return types.void(height, width, a, b, out, *[types.intp] * 4), generate


@intrinsic
def transpose_square(_: Any, matrix: Any, out: Any, row: Any, column: Any) -> Any:
    """Write one 8 by 8 block of `matrix`, whose corner is at `row` and `column`, to its place in `out = matrix.T`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (_pointers(context, builder, signature.args[i], arguments[i], SQUARE) for i in range(2))
        top, left = arguments[2:]
        lines = [builder.load(source(builder.add(top, top.type(i)), left), align=4) for i in range(SQUARE)]
        half = SQUARE // 2
        zips = [[start + i // 2 + SQUARE * (i % 2) for i in range(SQUARE)] for start in (0, half)]
        for _ in range(SQUARE.bit_length() - 1):  # so many perfect shuffles are a transposition
            lines = [_shuffle(builder, lines[i], lines[i + half], lanes) for i in range(half) for lanes in zips]
        for i, line in enumerate(lines):
            builder.store(line, target(builder.add(left, left.type(i)), top), align=4)

    return types.void(matrix, out, types.intp, types.intp), generate


@intrinsic
def activate(_: Any, lanes: Any, y: Any, bias: Any, relu: Any, row: Any, column: Any) -> Any:
    """Add the bias to `lanes` consecutive entries of `y`, and apply ReLU or else tanh. A NaN stays a NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, (is_relu, row, column) = lanes.literal_value, arguments[3:]
        y_at, bias_at = (_pointers(context, builder, signature.args[i], arguments[i], count) for i in (1, 2))

        def constant(value: float) -> Any:
            return ir.Constant(ir.VectorType(ir.FloatType(), count), [value] * count)

        def bounded(x: Any, beyond: str, bound: float) -> Any:
            return builder.select(builder.fcmp_ordered(beyond, x, constant(bound)), constant(bound), x)

        def polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
            value = constant(coefficients[0])
            for coefficient in coefficients[1:]:
                value = builder.fadd(constant(coefficient), builder.fmul(x, value, flags=_FUSED), flags=_FUSED)
            return value

        place = y_at(row, column)
        x = builder.fadd(builder.load(place, align=4), builder.load(bias_at(column), align=4))
        with builder.if_else(is_relu) as (rectifying, squashing):
            with rectifying:
                builder.store(bounded(x, "<", 0.0), place, align=4)
            with squashing:
                x = bounded(bounded(x, ">", 8.0), "<", -8.0)
                square = builder.fmul(x, x)
                above = builder.fmul(x, polynomial(square, _ABOVE))
                builder.store(builder.fdiv(above, polynomial(square, _BELOW)), place, align=4)

    return types.void(lanes, y, bias, types.boolean, types.intp, types.intp), generate
