"""A compiled float32 MLP over a flat parameter vector: each layer's weight (out, in), then its bias."""

import numpy as np

from rlcore.learners.ppo.matmul import matmul, matmul_transposed, transposed_matmul
from rlcore.support.jit import kernel

f32 = np.float32


@kernel
def tanh(x: np.float32) -> np.float32:
    """A minimax rational fit on [-8, 8], within 4e-7 in float32. Unlike libm's, it vectorises."""
    x = f32(8) if x > f32(8) else x
    x = f32(-8) if x < f32(-8) else x
    s = x * x
    above = f32(0.134437349) + s * (f32(3.57068852e-3) + s * (f32(2.18795384e-5) + s * f32(1.52089342e-8)))
    below = f32(0.467770628) + s * (f32(2.61609907e-2) + s * (f32(3.40979880e-4) + s * f32(8.51378203e-7)))
    return x * (f32(1) + s * above) / (f32(1) + s * below)


@kernel
def workspace(sizes: np.ndarray, rows: int) -> np.ndarray:
    """Room for every layer's output."""
    return np.empty((len(sizes) - 1, rows * sizes[1:].max()), f32)


@kernel
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def forward(parameters: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """The output for `x` (n, sizes[0]). It lies in the workspace `layers`, as does what `backward` needs."""
    start, rows = 0, len(x)
    for layer in range(len(sizes) - 1):
        inputs, outputs = sizes[layer], sizes[layer + 1]
        y = _matrix(layers[layer], 0, rows, outputs)
        matmul_transposed(x, _matrix(parameters, start, outputs, inputs), y)
        start += outputs * inputs
        bias = parameters[start : start + outputs]
        start += outputs
        for row in range(rows):
            if layer == len(sizes) - 2:
                for column in range(outputs):
                    y[row, column] += bias[column]
            elif relu:
                for column in range(outputs):
                    total = y[row, column] + bias[column]
                    y[row, column] = f32(0) if total < 0 else total
            else:
                for column in range(outputs):
                    y[row, column] = tanh(y[row, column] + bias[column])
        x = y
    return x


@kernel
def backward(
    parameters: np.ndarray,
    sizes: np.ndarray,
    relu: bool,
    x: np.ndarray,
    layers: np.ndarray,
    errors: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write into `gradient` the derivative of a loss whose derivative by `forward`'s output is `errors`."""
    end, rows = len(parameters), len(x)
    for layer in range(len(sizes) - 2, -1, -1):
        inputs, outputs = sizes[layer], sizes[layer + 1]
        by_bias = gradient[end - outputs : end]
        by_bias[:] = 0
        for row in range(rows):
            for column in range(outputs):
                by_bias[column] += errors[row, column]
        end -= outputs * (inputs + 1)
        below = _matrix(layers[layer - 1], 0, rows, inputs) if layer else x
        transposed_matmul(errors, below, _matrix(gradient, end, outputs, inputs))
        if layer:
            flat, active = scratch[layer - 1], layers[layer - 1]
            errors = matmul(errors, _matrix(parameters, end, outputs, inputs), _matrix(flat, 0, rows, inputs))
            if relu:
                for index in range(rows * inputs):
                    flat[index] = flat[index] if active[index] > 0 else f32(0)
            else:
                for index in range(rows * inputs):
                    flat[index] *= f32(1) - active[index] * active[index]


@kernel
def predict(parameters: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray) -> np.ndarray:
    """`forward` for any number of rows, in pieces that stay in the processor's cache."""
    piece = min(len(x), 256)
    layers, result = workspace(sizes, piece), np.empty((len(x), sizes[-1]), f32)
    for start in range(0, len(x), max(piece, 1)):
        outputs = forward(parameters, sizes, relu, x[start : start + piece], layers)
        for row in range(len(outputs)):
            for column in range(sizes[-1]):
                result[start + row, column] = outputs[row, column]
    return result
