"""Pieces of the chain rule, for pulling a likelihood's gradient back through the priors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from marglik.arrays import Floats

# A central difference over this step, relative to the scale, is good to about 1e-10.
STEP = 1e-5

# For each operand, the derivative as a function of the operands and the result.
RULES: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda a, b, y: 1.0, lambda a, b, y: 1.0),
    np.subtract: (lambda a, b, y: 1.0, lambda a, b, y: -1.0),
    np.multiply: (lambda a, b, y: b, lambda a, b, y: a),
    np.divide: (lambda a, b, y: np.divide(1.0, b), lambda a, b, y: -y / b),
    np.exp: (lambda a, y: y,),
    np.sqrt: (lambda a, y: 0.5 / y,),
    np.where: (lambda c, a, b, y: 0.0, lambda c, a, b, y: c != 0, lambda c, a, b, y: c == 0),
}


def partial_derivative(function: Any, operands: Sequence[Any], index: int, result: Floats) -> Any:
    """The derivative of an elementwise function along one operand."""
    if function in RULES:
        return RULES[function][index](*operands, result)
    at = operands[index]
    step = STEP * np.where(at == 0, 1.0, np.abs(at))
    return central_difference(
        lambda moved: function(*operands[:index], moved, *operands[index + 1 :]), at, step
    )


def central_difference(function: Callable[[Floats], Floats], at: Floats, step: Any) -> Floats:
    return (function(at + step) - function(at - step)) / (2 * step)


def pulled_back(
    function: Callable[[Floats], Floats], z: Floats, slope: Floats, columns: Sequence[int]
) -> Floats:
    """The slope along those columns of z's last axis, given `slope` along `function(z)`."""
    along = np.zeros(z.shape)
    for column in columns:
        rates = (function(_moved(z, column, STEP)) - function(_moved(z, column, -STEP))) / STEP / 2
        along[..., column] = (rates * slope).reshape(*z.shape[:-1], -1).sum(axis=-1)
    return along


def summed_to(slope: Floats, shape: tuple[int, ...]) -> Floats:
    """Undo the broadcasting of a batch of values of that shape."""
    padded = (1,) * (slope.ndim - 1 - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded, 1) if size != slope.shape[axis])
    return (slope.sum(axis=axes) if axes else slope).reshape(len(slope), *shape)


def _moved(z: Floats, column: int, step: float) -> Floats:
    moved = z.copy()
    moved[..., column] += step
    return moved
