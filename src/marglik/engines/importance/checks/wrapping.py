"""Find mass that leaves a prior at one end and returns at the other, as an angle's does."""

import numpy as np

from marglik.arrays import Floats
from marglik.engines.caveats import wraps_around
from marglik.engines.contract import Target
from marglik.engines.importance.checks.check import Finding, Trial
from marglik.engines.importance.proposals.charts import bounded_chart
from marglik.engines.weighted.audit import FEWEST_EFFECTIVE_DRAWS
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.weights import normalised
from marglik.priors.spaces.space import LatentSpace

TAIL_SHARES = np.array([0.0005, 0.001, 0.002, 0.004])  # of the posterior, beyond each probe
NEAR_AN_END = 1.5  # a latent; the last 7% of the prior


def check_wrapping(trial: Trial) -> Finding:
    if trial.pilot.effective_size < FEWEST_EFFECTIVE_DRAWS or len(trial.sampler.steps):
        return Finding()
    missed = trial.unreached(_across_the_ends(trial.space, trial.target, trial.pilot.kept))
    return Finding() if missed is None else Finding(missed, wraps_around(), is_apart=True)


def _across_the_ends(space: LatentSpace, target: Target, posterior: Cloud) -> Cloud:
    """The draws nearest each end of a bounded prior, mirrored to its other end.

    Climbers seldom start in the piece that lies there, and chains seldom jump to it.
    """
    weights = normalised(posterior.log_w)
    mirrored: list[Floats] = []
    for coordinate in np.flatnonzero(bounded_chart(space)):
        for outward in (posterior.z[:, coordinate], -posterior.z[:, coordinate]):
            order = np.argsort(-outward)
            rows = np.unique(order[weights[order].cumsum().searchsorted(TAIL_SHARES)])
            z = posterior.z[rows[outward[rows] > NEAR_AN_END]]
            z[:, coordinate] *= -1
            mirrored.extend(z)
    if not (affordable := mirrored[: target.calls_left // 10]):
        return Cloud.empty(space.ndim)
    return Cloud.evaluate(np.array(affordable), target).allowed()
