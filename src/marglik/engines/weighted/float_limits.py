"""Does the posterior press on the end of the floats, or of a unit cube?"""

import numpy as np

from marglik.engines import caveats
from marglik.engines.caveats import LIMIT_MARGIN
from marglik.engines.contract import Target
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.weights import normalised
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

LIMIT_SHARE = 1e-3
LIMIT_PROBES = 30


def limit_met(space: LatentSpace, target: Target, posterior: Cloud) -> Caveat | None:
    """Mass near the end of the floats is harmless only if the likelihood is flat there."""
    outward = LIMIT_MARGIN * np.sign(posterior.z)
    pressing = space.beyond_limit(posterior.z + outward)
    shares = normalised(posterior.log_w) @ pressing
    for coordinate in np.argsort(-shares)[:3]:
        if shares[coordinate] < LIMIT_SHARE:
            break
        rows = np.flatnonzero(pressing[:, coordinate])
        rows = rows[np.argsort(np.abs(posterior.z[rows, coordinate]))]
        rows = rows[:: 1 + len(rows) // LIMIT_PROBES]
        shift = outward[rows] * (np.arange(space.ndim) == coordinate)
        # Far enough inward to get back off the limit, for the points that lie deep beyond it.
        inner = posterior.z[rows] - shift
        for _ in range(400):
            stuck = space.beyond_limit(inner + shift)[:, coordinate]
            stuck &= np.abs(inner[:, coordinate]) > LIMIT_MARGIN
            if not stuck.any():
                break
            inner[stuck] -= shift[stuck]
        change = np.abs(target(posterior.z[rows] + shift) - target(inner))
        if np.mean(change > 0.05) > 0.25:
            return caveats.float_limit(space.describe_limit(int(coordinate)))
    return None
