"""A whole round of MLP training in one compiled call.

Everything compiled lives in this file: Numba's cache does not notice changes in another.
All weights are one flat array. Each layer is its (inputs, outputs) matrix, then its biases.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from unfading.contract import Array

Function = TypeVar("Function", bound=Callable[..., Any])
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# The moments of a dead unit decay into subnormal numbers, which are many times slower.
NEGLIGIBLE = np.float32(1e-30)
LEAST_LOGIT = np.float32(-40)  # for the same reason
ZERO = np.float32(0)


def compiled(function: Function) -> Function:
    # Sums may be reordered so that they vectorise, but NaN must survive to show divergence.
    options = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder for the cache is writable
        return cast(Function, numba.njit(**options)(function))


@compiled
def _aligned(size: int) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    room = np.zeros(size + 16, dtype=np.float32)
    start = (-room.ctypes.data % 64) // 4
    return room[start : start + size]


@compiled
def _layer(flat: Array, start: int, inputs: int, outputs: int) -> tuple[Array, Array]:
    end = start + inputs * outputs
    return flat[start:end].reshape(inputs, outputs), flat[end : end + outputs]


@compiled
def _block(buffer: Array, start: int, rows: int, width: int) -> Array:
    return buffer[start : start + rows * width].reshape(rows, width)


@compiled
def _add_bias_and_rectify(values: Array, bias: Array) -> None:
    for i in range(values.shape[0]):
        row = values[i]
        for j in range(len(row)):
            total = row[j] + bias[j]
            row[j] = ZERO if total < ZERO else total


@compiled
def _mask_and_sum(errors: Array, activations: Array, sums: Array) -> None:
    sums[:] = 0
    for i in range(errors.shape[0]):
        error, active = errors[i], activations[i]
        for j in range(len(error)):
            value = error[j]
            value = value if active[j] > ZERO else ZERO
            error[j] = value
            sums[j] += value


@compiled
def _squared_error(outputs: Array, bias: Array, y: Array, batch: Array, sums: Array) -> float:
    """The loss. The outputs become its gradient, in place."""
    scale, loss = np.float32(2 / outputs.size), 0.0
    sums[:] = 0
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            difference = outputs[i, j] + bias[j] - y[batch[i], j]
            outputs[i, j] = scale * difference
            sums[j] += outputs[i, j]
            loss += difference * difference
    return float(loss / outputs.size)


@compiled
def _cross_entropy(outputs: Array, bias: Array, y: Array, batch: Array, sums: Array) -> float:
    """The loss. The outputs become its gradient, in place."""
    scale, loss = np.float32(1 / len(outputs)), 0.0
    sums[:] = 0
    for i in range(len(outputs)):
        row, target, top, total = outputs[i], y[batch[i]], np.float32(-np.inf), ZERO
        for j in range(len(row)):
            row[j] += bias[j]
            top = max(top, row[j])
        for j in range(len(row)):
            loss -= target[j] * (row[j] - top)
            row[j] = np.exp(max(row[j] - top, LEAST_LOGIT))
            total += row[j]
        loss += np.log(total)
        for j in range(len(row)):
            row[j] = scale * (row[j] / total - target[j])
            sums[j] += row[j]
    return float(loss / len(outputs))


@compiled
def _pass_back(errors: Array, matrix: Array, spare: Array, passed: Array) -> None:
    """errors @ matrix.T. BLAS takes twice as long over that as over a plain product."""
    turned = _block(spare, 0, matrix.shape[1], matrix.shape[0])
    for j in range(matrix.shape[1]):
        for i in range(matrix.shape[0]):
            turned[j, i] = matrix[i, j]
    np.dot(errors, turned, passed)


@compiled
def _adam(
    weights: Array,
    gradient: Array,
    first: Array,
    second: Array,
    moves: Array,
    rate: float,
    step: int,
) -> None:
    correction = np.sqrt(1 - BETA2**step)
    size = np.float32(rate * correction / (1 - BETA1**step))
    epsilon = np.float32(EPSILON * correction)
    for i in range(len(weights)):
        g = gradient[i]
        m = np.float32(BETA1) * first[i] + np.float32(1 - BETA1) * g
        v = np.float32(BETA2) * second[i] + np.float32(1 - BETA2) * (g * g)
        first[i] = ZERO if abs(m) < NEGLIGIBLE else m
        second[i] = ZERO if v < NEGLIGIBLE else v
        move = size * m / (np.sqrt(v) + epsilon)
        moves[i] = move
        weights[i] -= move


@compiled
def _sgd(
    weights: Array, gradient: Array, first: Array, moves: Array, rate: float, momentum: float
) -> None:
    for i in range(len(weights)):
        m = np.float32(momentum) * first[i] + gradient[i]
        first[i] = ZERO if abs(m) < NEGLIGIBLE else m
        moves[i] = np.float32(rate) * m
        weights[i] -= moves[i]


@compiled
def _descend(weights: Array, gradient: Array, rate: float) -> None:
    for i in range(len(weights)):
        weights[i] -= np.float32(rate) * gradient[i]


@compiled
def _nonzero(row: Array, places: Array) -> Array:
    found = 0
    for j in range(len(row)):
        places[found] = j
        found += row[j] != ZERO
    return places[:found]


@compiled
def _sparse_product(inputs: Array, matrix: Array, outputs: Array, places: Array) -> None:
    outputs[:] = 0
    for i in range(len(inputs)):
        out = outputs[i]
        for j in _nonzero(inputs[i], places):
            value, row = inputs[i, j], matrix[j]
            for k in range(len(out)):
                out[k] += value * row[k]


@compiled
def _sparse_descent(
    inputs: Array, errors: Array, matrix: Array, rate: float, places: Array
) -> None:
    for i in range(len(inputs)):
        error = errors[i]
        for j in _nonzero(inputs[i], places):
            value, row = np.float32(rate) * inputs[i, j], matrix[j]
            for k in range(len(row)):
                row[k] -= value * error[k]


@compiled
def train_round(
    state: Array,
    widths: Array,
    x: Array,
    y: Array,
    rows: Array,
    sizes: Array,
    rates: Array,
    steps_before: int,
    softmax: bool,
    is_adam: bool,
    momentum: float,
    penalized: bool,
    follows_path: bool,
    is_sparse: bool,
) -> Array:
    """The rows of `state` are weights, the optimiser's moments, penalty weight, anchor and path.

    `is_sparse` skips the inputs that are 0, which only plain SGD allows. Returns each step's loss.
    """
    count, layers = state.shape[1], len(widths) - 1
    weights, first, second = _aligned(count), _aligned(count), _aligned(count)
    weights[:], first[:], second[:] = state[0], state[1], state[2]
    stiffness, anchor, path = state[3], state[4], state[5]
    gradient, moves = _aligned(count), _aligned(count)

    starts, blocks = np.zeros(layers + 1, np.int64), np.zeros(layers + 2, np.int64)
    for k in range(layers + 1):
        blocks[k + 1] = blocks[k] + (sizes.max() * widths[k] + 15) // 16 * 16
        if k:
            starts[k] = starts[k - 1] + (widths[k - 1] + 1) * widths[k]
    activations, errors = _aligned(blocks[-1]), _aligned(blocks[-1])

    places = np.zeros(widths[0] + 1, np.int64)
    dense_from = widths[0] * widths[1] if is_sparse else 0
    used, losses = 0, np.zeros(len(sizes))
    for step in range(len(sizes)):
        size = sizes[step]
        batch = rows[used : used + size]
        used += size
        below = _block(activations, 0, size, widths[0])
        for i in range(size):
            for j in range(widths[0]):
                below[i, j] = x[batch[i], j]

        for k in range(layers):
            matrix, bias = _layer(weights, starts[k], widths[k], widths[k + 1])
            above = _block(activations, blocks[k + 1], size, widths[k + 1])
            if is_sparse and not k:
                _sparse_product(below, matrix, above, places)
            else:
                np.dot(below, matrix, above)
            if k < layers - 1:
                _add_bias_and_rectify(above, bias)
            elif softmax:
                losses[step] = _cross_entropy(above, bias, y, batch, gradient[count - len(bias) :])
            else:
                losses[step] = _squared_error(above, bias, y, batch, gradient[count - len(bias) :])
            below = above

        error = below
        for k in range(layers - 1, -1, -1):
            below = _block(activations, blocks[k], size, widths[k])
            matrix = _layer(weights, starts[k], widths[k], widths[k + 1])[0]
            if is_sparse and not k:
                _sparse_descent(below, error, matrix, rates[step], places)
            else:
                np.dot(below.T, error, _layer(gradient, starts[k], widths[k], widths[k + 1])[0])
            if k:
                passed = _block(errors, blocks[k], size, widths[k])
                _pass_back(error, matrix, moves, passed)
                _mask_and_sum(passed, below, gradient[starts[k] - widths[k] : starts[k]])
                error = passed

        if penalized:
            for i in range(count):
                gradient[i] += stiffness[i] * (weights[i] - anchor[i])
        if is_adam:
            _adam(weights, gradient, first, second, moves, rates[step], steps_before + step + 1)
        elif momentum or follows_path:
            _sgd(weights, gradient, first, moves, rates[step], momentum)
        else:
            _descend(weights[dense_from:], gradient[dense_from:], rates[step])
        if follows_path:
            for i in range(count):
                path[i] += gradient[i] * moves[i]
    state[0], state[1], state[2] = weights, first, second
    return losses
