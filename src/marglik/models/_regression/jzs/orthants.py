"""The chance that every element of a Student-t vector is positive (Genz & Bretz 1999)."""

import numpy as np
from scipy import special

from marglik.arrays import Floats

# Below this log chance, SciPy's t functions underflow, and the tail's series takes over.
FAR_TAIL = -500.0


def orthant(mean: Floats, root: Floats, df: float, latents: Floats) -> tuple[Floats, Floats]:
    """Draw x, one element at a time, so that mean + root @ x > 0; and give the log weight.

    `root` is (batch, m, m) and lower triangular. The weight's mean over normal `latents` is the
    chance, and it does not depend on the last of them.
    """
    x, log_weight = np.zeros(mean.shape), np.zeros(len(mean))
    for at in range(mean.shape[1]):
        width = np.sqrt((df + np.square(x).sum(axis=1)) / (df + at))
        least = -(mean[:, at] + (root[:, at] * x).sum(axis=1)) / (root[:, at, at] * width)
        log_chance, log_share = _log_tail(least, df + at), special.log_ndtr(latents[:, at])
        exact = -special.stdtrit(df + at, np.exp(np.maximum(log_chance + log_share, FAR_TAIL)))
        far = least - log_share * _mills_ratio(least, df + at)
        x[:, at] = width * np.where(
            log_chance + log_share > FAR_TAIL, exact, np.maximum(far, exact)
        )
        log_weight += log_chance
    return log_weight, x


def _log_tail(t: Floats, df: float) -> Floats:
    log_density = -(df + 1) / 2 * np.log1p(t**2 / df) - special.betaln(df / 2, 0.5) - np.log(df) / 2
    with np.errstate(divide="ignore"):
        exact = np.log(special.stdtr(df, -t))
    return np.where(exact > FAR_TAIL, exact, log_density + np.log(_mills_ratio(t, df)))


def _mills_ratio(t: Floats, df: float) -> Floats:
    """The tail over the density, to a few parts in a million where it is used."""
    t = np.maximum(t, 2)
    return (df + t**2) / (df * t) * (1 - df / ((df + 2) * t**2))
