"""Bridge sampling (Meng & Wong 1996), from the log importance weights on its two sides.

One side holds draws from a normalised reference, and the other draws from the posterior.
"""

import numpy as np
from scipy.special import expit

from marglik.arrays import Floats

BISECTIONS = 60
BRACKET = 20.0  # nats


def reference_share(log_weights: Floats, log_pivot: float) -> Floats:
    """The optimal bridge at each point: its chance of being a draw from the reference.

    At a weight of `log_pivot` the two sides have an equal say.
    """
    return expit(log_pivot - log_weights)


def bridged(posterior: Floats, drawn: Floats) -> tuple[float, float]:
    """The overlap of the two sides (1/2 at best), and log Z."""
    if not np.isfinite(drawn).any():
        return 0.0, np.nan
    low, high = np.sort([drawn.max(), posterior.min()]) + np.array([-BRACKET, BRACKET])
    for _ in range(BISECTIONS):
        log_z = (low + high) / 2
        if expit(drawn - log_z).mean() > reference_share(posterior, log_z).mean():
            low = log_z
        else:
            high = log_z
    return float(expit(drawn - log_z).mean()), float(log_z)
