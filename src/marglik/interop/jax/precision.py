"""Keep float32 out of a log likelihood.

JAX works on captured float32 or int32 data in float32 until they meet a parameter. The log
factorial of a count of a million is then wrong by half a nat.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from marglik.arrays import Values
from marglik.errors import InputError

# Rounding moves log Z by about a third of its step over the noise, times the root of the count.
COARSEST = 0.003
WHOLE_NUMBERS = 0.01  # With a step under this, whole numbers were not made so by rounding.
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def in_float64(function: Callable[[Values], Any], space: Any) -> Callable[[Values], Any]:
    """The same function of one point. It loses any custom derivatives, so is only for values."""
    point = {name: each[0] for name, each in space.values(np.zeros((1, space.ndim))).items()}
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(function)(point)
        if "f32[" not in str(traced):
            return function
        jax.eval_shape(partial(_widened_call, function), point)  # Refuses coarse data now.
    return partial(_widened_call, function)


def require_fine(array: Any) -> None:
    """Refuse data that float32 has already rounded by too much of their spread."""
    if getattr(array, "dtype", None) != np.float32 or isinstance(array, jax.core.Tracer):
        return
    values = np.asarray(array)[np.isfinite(array)]
    if len(values) < 2 or not (spread := values.astype(float).std()):
        return
    step = float(np.spacing(np.abs(values).max()))
    is_exact = step < WHOLE_NUMBERS and not (values % 1).any()
    if not is_exact and step * np.sqrt(len(values)) > COARSEST * spread:
        raise InputError(
            f"Some data near {values.mean():.6g} are float32, which has rounded them in steps of "
            f"{step:.2g}. Keep them in a float64 NumPy array, since jnp.array makes float32."
        )


def _widened_call(function: Callable[[Values], Any], p: Values) -> Any:
    (value,) = _evaluated(jax.make_jaxpr(function)(p), jax.tree.leaves(p))
    return value


def _evaluated(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    program = closed.jaxpr
    names, given = [*program.constvars, *program.invars], [*closed.consts, *arguments]
    known = dict(zip(names, given, strict=True))

    def read(name: Any) -> Any:
        value = name.val if isinstance(name, Literal) else known[name]
        require_fine(value)
        return jnp.asarray(value, np.float64) if name.aval.dtype == np.float32 else value

    for step in program.eqns:
        inputs, options, kind = list(map(read, step.invars)), step.params, step.primitive
        if kind.name in CALLS:
            outputs = _evaluated(options.get("jaxpr") or options["call_jaxpr"], inputs)
        else:
            if kind.name.startswith("bitcast") or any(map(_is_code, options.values())):
                # A loop or a branch was traced for its own types.
                types = (name.aval.dtype for name in step.invars)
                inputs = [jnp.asarray(*each) for each in zip(inputs, types, strict=True)]
            else:
                options = {key: _wide_type(each) for key, each in options.items()}
            result = kind.bind(*inputs, **options)
            outputs = result if kind.multiple_results else [result]
        known.update(zip(step.outvars, outputs, strict=True))
    return list(map(read, program.outvars))


def _is_code(option: Any) -> bool:
    if isinstance(option, tuple):
        return any(map(_is_code, option))
    return callable(option) or hasattr(option, "eqns")


def _wide_type(option: Any) -> Any:
    return np.dtype(float) if isinstance(option, np.dtype) and option == np.float32 else option
