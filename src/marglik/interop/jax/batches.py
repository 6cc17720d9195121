"""Run a JAX function that was written for one point on batches of any length, in float64."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from marglik.arrays import Values

# JAX compiles once for each length of batch, so batches are cut and padded to these few.
LENGTHS = (8, 64, 512)
# The longest repays its compilation only for points of fewer numbers than this.
SMALL_POINT = 65


class BatchFunction:
    """Its first `n_batched` arguments, and its results, are trees of arrays with a batch axis."""

    def __init__(self, function: Callable[..., Any], n_batched: int = 1) -> None:
        self.function, self.n_batched = function, n_batched

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchFunction, (self.function, self.n_batched)  # A worker compiles for itself.

    @cached_property
    def _compiled(self) -> Any:
        def mapped(batched: Any, shared: Any) -> Any:
            return jax.vmap(lambda rows: self.function(*rows, *shared))(batched)

        return jax.jit(mapped)

    def __call__(self, *arguments: Any) -> Any:
        batched, shared = arguments[: self.n_batched], arguments[self.n_batched :]
        # In float32, a log likelihood near 100,000 is rounded in steps of 0.01.
        with jax.enable_x64(True):
            if not (arrays := jax.tree.leaves(batched)):  # With no parameters there is one point.
                return jax.tree.map(lambda x: np.asarray(x)[None], self.function(*arguments))
            if not (n := len(arrays[0])):
                shapes = jax.eval_shape(self._compiled, batched, shared)
                return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
            lengths = (
                LENGTHS if sum(each.size for each in arrays) < SMALL_POINT * n else LENGTHS[:-1]
            )
            if n in lengths:
                return jax.tree.map(np.array, self._compiled(batched, shared))
            parts = [
                self._compiled(
                    jax.tree.map(partial(np.take, indices=rows, axis=0), batched), shared
                )
                for rows in _padded_rows(n, lengths)
            ]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:n], *parts)


def gradient_of(function: Callable[[Values], Any], space: Any) -> BatchFunction | None:
    """None if a parameter is discrete, or JAX cannot differentiate `function` in reverse."""
    if space.is_discrete.any() or not space.ndim:
        return None
    point = {name: np.zeros(shape) for name, shape in space.shapes.items()}
    try:
        with jax.enable_x64(True):
            jax.eval_shape(jax.grad(function), point)
    except (NotImplementedError, ValueError):  # As for a while_loop, or a callback.
        return None
    return BatchFunction(partial(_gradient, function))


def described(error: Exception) -> str:
    """An error from a user's function, without the page of advice that JAX adds to its own."""
    words = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}."
    if isinstance(error, jax.errors.JAXTypeError):
        words += " Use jax.numpy in place of NumPy, and jnp.where in place of `if`."
    return words


def _gradient(function: Callable[[Values], Any], p: Values) -> Values:
    return jax.grad(function)(p)


def _padded_rows(n: int, lengths: tuple[int, ...]) -> Iterator[np.ndarray]:
    start = 0
    while start < n:
        length = max(each for each in lengths if each <= max(3 * (n - start), lengths[0]))
        yield np.arange(start, start + length).clip(max=n - 1)
        start += length
