"""Where to put nodes so that improbable data sets are resolved too.

A data set that only a sliver of the prior can produce gets a Student t component fitted to its
posterior. All data sets then share all nodes, weighted by the density of the whole mixture
(Owen & Zhou 2000). Half the nodes come from the prior, so no weight exceeds 2.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtri

from marglik.arrays import Floats
from marglik.numerics.weights import effective_size, next_beta, normalised
from marglik.occam.integrand import Integrand, sum_and_squares

DEGREES = 4
# A chi-square variable with 4 degrees of freedom is made from two uniform ones.
EXTRA_UNIFORMS = DEGREES // 2
SURVEY_NODES = 2**14
ENOUGH_EFFECTIVE_NODES = 32
MAX_ROUNDS, FITS_A_ROUND = 16, 4
FIT_NODES, FIT_NODES_A_DIMENSION = 512, 64
MAX_FIT_STEPS, TYPICAL_FIT_STEPS = 60, 8
KEPT_SHARE = 0.2
DENSITY_BLOCK = 2048


@dataclass(frozen=True)
class Mixture:
    """Equally weighted Student t components: centres (k, ndim), scale factors (k, ndim, ndim)."""

    centres: Floats
    scales: Floats

    def __len__(self) -> int:
        return len(self.centres)

    def __add__(self, other: "Mixture") -> "Mixture":
        return Mixture(
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.scales, other.scales]),
        )

    def place(self, uniform: Floats) -> Floats:
        """Map each row of (n, ndim + EXTRA_UNIFORMS) uniforms to a node of every component."""
        ndim = self.centres.shape[1]
        chi_square = -2 * np.log(uniform[:, ndim:]).sum(axis=1, keepdims=True)
        standard = ndtri(uniform[:, :ndim]) * np.sqrt(DEGREES / chi_square)
        return (self.centres[:, None] + standard @ self.scales).reshape(-1, ndim)

    def log_ratio_to_prior(self, latent: Floats) -> Floats:
        count, ndim = self.centres.shape
        power = (DEGREES + ndim) / 2
        inverses = np.linalg.inv(self.scales).transpose(0, 2, 1)
        offsets = inverses @ self.centres[:, :, None]
        # Folding each determinant into the base leaves one power a component, and no logarithm.
        widths = np.exp(np.linalg.slogdet(self.scales).logabsdet / power)[:, None]
        log_density = np.empty(len(latent))
        for start in range(0, len(latent), DENSITY_BLOCK):
            block = slice(start, start + DENSITY_BLOCK)
            whitened = inverses @ latent[block].T - offsets
            bases = widths * (1 + np.einsum("kdn,kdn->kn", whitened, whitened) / DEGREES)
            least = bases.min(axis=0)
            log_density[block] = np.log(((least / bases) ** power).sum(axis=0))
            log_density[block] -= power * np.log(least)
        constant = gammaln(power) - gammaln(DEGREES / 2) - ndim / 2 * np.log(DEGREES / 2)
        return log_density + constant - np.log(count) + 0.5 * np.square(latent).sum(axis=1)

    def defended_nodes(self, for_prior: Floats, for_each: Floats) -> tuple[Floats, Floats]:
        """Nodes from the prior and from every component, and their importance weights."""
        latent = ndtri(for_prior)
        if not len(self):
            return latent, np.ones(len(latent))
        latent = np.concatenate([latent, self.place(for_each)])
        share = len(for_prior) / len(latent)
        with np.errstate(over="ignore"):
            return latent, 1 / (share + (1 - share) * np.exp(self.log_ratio_to_prior(latent)))


def adapt(integrand: Integrand, budget: float, rng: np.random.Generator) -> Mixture:
    """Add components for data sets that few nodes reach, until none is left or `budget` is."""
    ndim = integrand.ndim
    mixture = Mixture(np.empty((0, ndim)), np.empty((0, ndim, ndim)))
    untried = np.ones(integrand.n_data_sets, bool)
    nodes_a_round = SURVEY_NODES + FITS_A_ROUND * TYPICAL_FIT_STEPS * FIT_NODES
    for _ in range(min(MAX_ROUNDS, int(budget / integrand.node_cost / nodes_a_round))):
        nodes = mixture.defended_nodes(
            rng.random((SURVEY_NODES // 2, ndim)),
            rng.random((SURVEY_NODES // 2 // max(1, len(mixture)), ndim + EXTRA_UNIFORMS)),
        )
        total, squares = sum_and_squares(integrand, *nodes)
        starved = np.flatnonzero(untried & (total**2 <= ENOUGH_EFFECTIVE_NODES * squares))
        if not len(starved):
            break
        for data_set in rng.permutation(starved)[:FITS_A_ROUND]:
            untried[data_set] = False
            if (component := _fit_posterior(integrand, data_set, rng)) is not None:
                mixture += component
    return mixture


def _fit_posterior(integrand: Integrand, data_set: int, rng: np.random.Generator) -> Mixture | None:
    """Match moments under tempered weights, step by step. None if the posterior is not found."""
    ndim = integrand.ndim
    component = Mixture(np.zeros((1, ndim)), np.eye(ndim)[None])
    n_nodes = max(FIT_NODES, FIT_NODES_A_DIMENSION * ndim)
    for _ in range(MAX_FIT_STEPS):
        latent = component.place(rng.random((n_nodes, ndim + EXTRA_UNIFORMS)))
        log_weights = integrand.log_probability(latent, data_set)
        log_weights = log_weights - component.log_ratio_to_prior(latent)
        allowed = np.isfinite(log_weights)
        if allowed.sum() <= 2 * (ndim + 1):
            return None
        latent, log_weights = latent[allowed], log_weights[allowed]
        beta = next_beta(log_weights, 0.0, KEPT_SHARE)
        if effective_size(beta * log_weights) <= ndim + 1:
            return None
        weights = normalised(beta * log_weights)
        centre = weights @ latent
        # A covariance matrix would square the sliver's aspect ratio, and lose its width.
        scale = np.linalg.qr((latent - centre) * np.sqrt(weights)[:, None]).R
        if not np.diag(scale).all():
            return None
        component = Mixture(centre[None], scale[None])
        if beta == 1 and allowed.mean() > KEPT_SHARE:
            return component
    return None
