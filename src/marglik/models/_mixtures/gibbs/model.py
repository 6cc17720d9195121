"""A mixture that brings its own engine."""

from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Effort
from marglik.model import Model
from marglik.models._mixtures.correlations import partial_fractions
from marglik.models._mixtures.gaussians import Gaussians
from marglik.models._mixtures.gibbs.chains import Posterior
from marglik.models._mixtures.gibbs.conditionals import Family
from marglik.models._mixtures.gibbs.engine import GibbsEngine
from marglik.models._mixtures.likelihood import Components, MixtureData
from marglik.models._mixtures.rough_fit import rough_fit
from marglik.priors import InverseGamma
from marglik.priors.spaces.joint import JointPrior

# The conditionals treat the means' prior as flat. So it must be this many of its column's sds wide,
# and centred within this many of its own.
NARROWEST_MEAN_PRIOR, FARTHEST_MEAN_PRIOR = 1.0, 3.0
# They allow for rounding by Sheppard's correction. That fails once a squared step is this many
# times a cluster's variance given the other columns.
COARSEST, FEWEST_IN_CLUSTER = 2.0, 15
# The chains visit every row, where the general engine visits each distinct one.
FEW_ROWS, MOST_REPEATS = 2000, 5
LEAST_VARIANCE_SHAPE = 0.5  # Below this, draws from the prior span too many decades.


def family_of(
    gaussians: Gaussians, prior: dict[str, Any], concentration: float, scales: Floats
) -> Family | None:
    """None if the general engine suits the mixture better."""
    data, variance = gaussians.data, prior["variances"]
    if gaussians.d == 1 or gaussians.k == 1 or not isinstance(variance, InverseGamma):
        return None
    centre, sd = (gaussians.origin - data.centre) / data.spread, gaussians.mean_sd / data.spread
    shape, scale = (
        np.broadcast_to(each, variance.shape).reshape(-1, gaussians.d)[0]
        for each in variance.parameters
    )
    if (
        sd.min() < NARROWEST_MEAN_PRIOR
        or np.abs(centre / sd).max() > FARTHEST_MEAN_PRIOR
        or shape.min() < LEAST_VARIANCE_SHAPE
        or len(data.positions) > max(FEW_ROWS, MOST_REPEATS * len(data.rows))
        or _is_coarse(data, gaussians.k, scales)
    ):
        return None
    common, correlated = gaussians.distinct == 1, "vine" in prior
    scale = scale / data.spread**2
    return Family(concentration, centre, sd, shape, scale, common, correlated, data.steps**2 / 12)


def _is_coarse(data: MixtureData, k: int, scales: Floats) -> bool:
    if not data.steps.any():
        return False
    is_open = np.isinf(data.rounding.cells(data.distinct)).any(axis=(0, 2))
    if data.counts @ is_open > np.sqrt(data.counts.sum()):  # They shift a mean by over its error.
        return True
    _, sizes, covariances = rough_fit(data, k, scales)
    precisions = np.linalg.inv(covariances[sizes >= min(FEWEST_IN_CLUSTER, sizes.max())])
    return bool((np.diagonal(precisions, axis1=1, axis2=2) * data.steps**2).max() > COARSEST)


class GibbsModel(Model):
    def __init__(
        self, prior: dict[str, Any], gaussians: Gaussians, family: Family, **options: Any
    ) -> None:
        super().__init__(prior, gaussians.log_likelihood, **options)
        self.gaussians, self.posterior = gaussians, Posterior(gaussians.data, family, gaussians.k)

    def own_engine(self, tol: float, effort: Effort) -> GibbsEngine:
        assert isinstance(self.space, JointPrior)
        return GibbsEngine(self.posterior, _Coordinates(self.space, self.gaussians), tol, effort)


class _Coordinates:
    """The engine's `Coordinates`. Latents stand for the labelling whose means are in order."""

    def __init__(self, space: JointPrior, gaussians: Gaussians) -> None:
        self.space, self.gaussians, self.ndim = space, gaussians, space.ndim

    def components_at(self, latents: Floats) -> Components:
        return self.gaussians.parts(self.space.values(latents))

    def latents_of(self, components: Components) -> Floats:
        gaussians, n = self.gaussians, len(components.weights)
        place = (components.means - gaussians.origin) @ np.linalg.inv(gaussians.axes)
        order = np.arange(n)[:, None], np.argsort(place[..., 0], axis=1)
        weights, place, variances, roots = (
            each[order] for each in components._replace(means=place)
        )
        values = {"mean_along": place[..., 0], "mean_across": place[..., 1:], "weights": weights}
        for name, each in {"variances": variances, "vine": partial_fractions(roots)}.items():
            if name in self.space.shapes:
                values[name] = each[:, : gaussians.distinct].reshape(n, *self.space.shapes[name])
        return self.space.to_latent(values, np.random.default_rng(0))
