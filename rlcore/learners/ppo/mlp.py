"""A compiled float32 multilayer perceptron (MLP) whose parameters lie in one flat vector.

The vector holds each layer's weight, of shape (outputs, inputs), followed by its bias. `sizes` lists the layer widths
from input to output, and `relu` chooses between ReLU and tanh.
"""

import numpy as np

from rlcore.learners.ppo.matmul import aligned, matmul, matmul_transposed, suits_tiles, transposed_matmul
from rlcore.learners.ppo.vectors import LANES, activate
from rlcore.support.jit import kernel

f32 = np.float32


@kernel
def workspace(sizes: np.ndarray, rows: int) -> np.ndarray:
    """Return an uninitialised buffer that can hold every layer's output for a batch of `rows` inputs."""
    layers, width = len(sizes) - 1, rows * sizes[1:].max()
    return aligned(layers * width).reshape(layers, width)


@kernel
def activate_layer(y: np.ndarray, bias: np.ndarray, relu: bool) -> None:
    """Add `bias` to `y`, of shape (n, units), and apply the activation, both in place."""
    rows, columns = y.shape
    whole = columns - columns % LANES
    for row in range(rows):
        for column in range(0, whole, LANES):
            activate(LANES, y, bias, relu, row, column)
        for column in range(whole, columns):
            activate(1, y, bias, relu, row, column)


@kernel
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def forward(parameters: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """Return the output, of shape (n, sizes[-1]), for the input `x`, of shape (n, sizes[0]).

    The output is a view into the workspace `layers`, which also keeps the activations that `backward` needs.
    """
    start, rows = 0, len(x)
    for layer in range(len(sizes) - 1):
        inputs, outputs = sizes[layer], sizes[layer + 1]
        y = _matrix(layers[layer], 0, rows, outputs)
        matmul_transposed(x, _matrix(parameters, start, outputs, inputs), y)
        start += outputs * inputs
        bias = parameters[start : start + outputs]
        start += outputs
        if layer < len(sizes) - 2:
            activate_layer(y, bias, relu)
        else:
            for column in range(outputs):
                for row in range(rows):
                    y[row, column] += bias[column]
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
    by_hidden: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Backpropagate `errors`, a loss's derivative by the output of `forward`, and write the result to `gradient`.

    `x` and `layers` must be those of that forward pass, and `scratch` is a second workspace. `by_hidden` is empty, or
    the derivative of another loss by the last hidden layer's output.
    """
    end, rows, ones = len(parameters), len(x), np.ones((1, len(x)), f32)
    for layer in range(len(sizes) - 2, -1, -1):
        inputs, outputs = sizes[layer], sizes[layer + 1]
        if suits_tiles(outputs):
            matmul(ones, errors, _matrix(gradient, end - outputs, 1, outputs))
        else:
            for column in range(outputs):
                total = f32(0)
                for row in range(rows):
                    total += errors[row, column]
                gradient[end - outputs + column] = total
        end -= outputs * (inputs + 1)
        below = _matrix(layers[layer - 1], 0, rows, inputs) if layer else x
        transposed_matmul(errors, below, _matrix(gradient, end, outputs, inputs))
        if layer:
            flat, active = scratch[layer - 1], layers[layer - 1]
            errors = matmul(errors, _matrix(parameters, end, outputs, inputs), _matrix(flat, 0, rows, inputs))
            if layer == len(sizes) - 2 and by_hidden.size:
                errors += by_hidden
            if relu:
                for index in range(rows * inputs):
                    flat[index] = flat[index] if active[index] > 0 else f32(0)
            else:
                for index in range(rows * inputs):
                    flat[index] *= f32(1) - active[index] * active[index]


@kernel
def predict(parameters: np.ndarray, sizes: np.ndarray, relu: bool, x: np.ndarray) -> np.ndarray:
    """Return the output, of shape (n, sizes[-1]), for any number of inputs, in chunks that fit the CPU's cache."""
    chunk = min(len(x), 256)
    layers, result = workspace(sizes, chunk), np.empty((len(x), sizes[-1]), f32)
    for start in range(0, len(x), max(chunk, 1)):
        outputs = forward(parameters, sizes, relu, x[start : start + chunk], layers)
        for row in range(len(outputs)):
            for column in range(sizes[-1]):
                result[start + row, column] = outputs[row, column]
    return result
