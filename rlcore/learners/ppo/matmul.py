"""Products of small float32 matrices.

BLAS first copies its operands into a friendlier layout, which at 64 by 64 is a third of its
time. These stay in the first-level cache as they are, so a plain register tile is faster.
"""

import numpy as np
from llvmlite.binding import get_host_cpu_features

from rlcore.learners.ppo.vectors import LANES, SQUARE, tile, transpose_square
from rlcore.support.jit import kernel

TILE_DEPTH = 64  # terms of a sum taken at a time, so that their operands stay in the cache
WIDEST = 128  # beyond this, BLAS's copying pays
WIDE = 4  # vectors in a row of a wide tile
HAS_AVX512 = bool(get_host_cpu_features().get("avx512f"))
"""With AVX-512, six wide rows of a tile fit into the registers. With AVX2, six narrow rows fill them."""


@kernel
def suits_tiles(columns: int) -> bool:
    """Return whether a product with this many columns is computed in register tiles, rather than by BLAS."""
    return columns % LANES == 0 and columns <= WIDEST


@kernel
def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Compute `out = a @ b` and return `out`. Both `b` and `out` must be C-contiguous."""
    rows, columns = out.shape
    if not suits_tiles(columns):
        return np.dot(a, b, out)
    for start in range(0, len(b), TILE_DEPTH):
        stop, row = min(start + TILE_DEPTH, len(b)), 0
        while row < rows:
            # Under four rows leave the multipliers waiting, so eight go as two fours.
            height = 6 if rows - row >= 6 and rows - row != 8 else 4 if rows - row >= 4 else 1
            wide_until = columns - columns % (WIDE * LANES) if HAS_AVX512 or height == 1 else 0
            for column in range(0, wide_until, WIDE * LANES):
                if HAS_AVX512 and height == 6:
                    tile(6, WIDE, a, b, out, row, column, start, stop)
                elif HAS_AVX512 and height == 4:
                    tile(4, WIDE, a, b, out, row, column, start, stop)
                else:
                    tile(1, WIDE, a, b, out, row, column, start, stop)
            for column in range(wide_until, columns, LANES):
                if height == 6:
                    tile(6, 1, a, b, out, row, column, start, stop)
                elif height == 4:
                    tile(4, 1, a, b, out, row, column, start, stop)
                else:
                    tile(1, 1, a, b, out, row, column, start, stop)
            row += height
    return out


@kernel
def aligned(size: int) -> np.ndarray:
    """Return an uninitialised float32 array that begins on a cache line, so that no vector straddles two lines."""
    buffer = np.empty(size + LANES, np.float32)
    start = (LANES - np.int64(buffer.ctypes.data) // 4 % LANES) % LANES
    return buffer[start : start + size]


@kernel
def _transpose(matrix: np.ndarray, out: np.ndarray) -> np.ndarray:
    rows, columns = matrix.shape
    if rows % SQUARE or columns % SQUARE:
        for column in range(columns):
            for row in range(rows):
                out[column, row] = matrix[row, column]
    else:
        for column in range(0, columns, SQUARE):
            for row in range(0, rows, SQUARE):
                transpose_square(matrix, out, row, column)
    return out


@kernel
def matmul_transposed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Compute `out = a @ b.T` and return `out`."""
    if len(a) < 4 or not suits_tiles(len(b)):
        return np.dot(a, b.T, out)
    return matmul(a, _transpose(b, aligned(b.size).reshape(b.T.shape)), out)


@kernel
def transposed_matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Compute `out = a.T @ b` and return `out`."""
    if suits_tiles(b.shape[1]) or not suits_tiles(a.shape[1]):
        return matmul(a.T, b, out)
    return _transpose(matmul(b.T, a, np.empty(out.T.shape, np.float32)), out)
