"""Build a marglik model from functions of one point that are written in jax.numpy."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from marglik.errors import InputError, ModelError
from marglik.interop.jax.batches import BatchFunction, described, gradient_of
from marglik.interop.jax.precision import in_float64
from marglik.interop.translation.gradients import offer_gradient
from marglik.model import Model
from marglik.priors.rows import each_point
from marglik.priors.spaces.joint import JointPrior

# Model would call these on batches.
BATCHED_OPTIONS = ("mock", "constraint", "derived", "predict")


def convert(prior: Mapping[str, Any], log_likelihood: Callable[[Any], Any], options: Any) -> Model:
    if given := sorted(options.keys() & {"vectorized", "gradient"}):
        raise InputError(
            f"from_jax takes no {given[0]}=, since JAX supplies the batches and the gradient. "
            "Write the functions for one point."
        )
    model = Model(prior, log_likelihood, vectorized=True, **options)
    if not isinstance(model.space, JointPrior):
        raise InputError("from_jax needs a fixed set of named priors. For Atoms, use Model.")
    _require_one_number(log_likelihood, model.space)
    model.log_likelihood = in_float64(log_likelihood, model.space)
    for role in "log_likelihood", *BATCHED_OPTIONS:
        if (function := getattr(model, role)) is not None:
            setattr(model, role, BatchFunction(function))
    offer_gradient(model, gradient_of(log_likelihood, model.space))
    return model


def _require_one_number(log_likelihood: Callable[[Any], Any], space: JointPrior) -> None:
    point = next(each_point(space.values(np.zeros((1, space.ndim))), 1))
    try:
        with jax.enable_x64(True):
            result = jax.eval_shape(log_likelihood, point)
    except Exception as error:
        what = "log_likelihood, which takes name -> value for one point,"
        raise ModelError(f"{what} raised {described(error)}") from error
    if getattr(result, "shape", None) != ():
        found = f"the shape {result.shape}" if hasattr(result, "shape") else "several values"
        raise ModelError(f"log_likelihood returned {found} instead of one number. Sum its terms.")
