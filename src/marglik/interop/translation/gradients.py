"""A gradient from automatic differentiation, which the user did not ask for and cannot see."""

from typing import Any

import numpy as np

from marglik.engines.choose import HARD_WITHOUT_GRADIENT
from marglik.errors import ModelError
from marglik.model import Model
from marglik.preflight import check_gradient

TRIAL_POINTS = 16


def offer_gradient(model: Model, gradient: Any) -> None:
    """Give the model this gradient, unless it is faulty and the model can do without.

    Sound models can have faulty ones: `where(t > 0, sqrt(t), 0)` has a slope of NaN. A large model
    keeps it, so that the check before its run names the parameter to mend.
    """
    model.gradient = gradient
    space: Any = model.space
    if gradient is None or space.ndim > HARD_WITHOUT_GRADIENT:
        return
    try:
        check_gradient(model, space.sample(TRIAL_POINTS, np.random.default_rng(0)))
    except ModelError:
        model.gradient = None
