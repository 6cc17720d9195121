"""A mixture's parameters, and the functions of them that its `Model` is given."""

from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.models._mixtures.axis import ordering_basis
from marglik.models._mixtures.correlations import correlation_root
from marglik.models._mixtures.likelihood import Components, MixtureData
from marglik.models.overrides import spread_over
from marglik.priors import Normal, Ordered


class Gaussians:
    def __init__(self, data: MixtureData, k: int, common: bool) -> None:
        self.data = data
        self.k, self.d, self.distinct = k, len(data.spread), 1 if common else k
        if k > len(self.data.rows):
            raise InputError(f"Too few rows: {len(self.data.rows)} differ, for {k} components.")

    def mean_priors(self, mean: Any) -> dict[str, Any]:
        k, d = self.k, self.d
        if d == 1:
            return {"means": Ordered(spread_over("means", mean, ()), k)}
        if not isinstance(mean, Normal):
            raise PriorError(f"With several columns the means' prior must be Normal, not {mean!r}.")
        self.origin, self.mean_sd = spread_over("means", mean, (d,)).parameters
        self.axes = (
            ordering_basis(self.data.rows, k, self.mean_sd / self.data.spread) * self.mean_sd
        )
        return {
            "mean_along": Ordered(Normal(0, 1), k),
            "mean_across": Normal(0, 1, shape=(k, d - 1)),
        }

    def parts(self, p: Values) -> Components:
        n, d = len(p["variances"]), self.d
        if d == 1:
            means = p["means"][:, :, None]
        else:
            coordinates = np.concatenate([p["mean_along"][:, :, None], p["mean_across"]], axis=2)
            means = self.origin + coordinates @ self.axes
        root: Floats = np.eye(d)[None, None]
        if "vine" in p:
            root = correlation_root(p["vine"].reshape(n, self.distinct, d * (d - 1) // 2), d)
        weights = p["weights"] if self.k > 1 else np.ones((n, 1))
        return Components(weights, means, p["variances"].reshape(n, self.distinct, d), root)

    def log_likelihood(self, p: Values) -> Floats:
        return self.data.log_likelihood(self.parts(p))

    def derived(self, p: Values) -> Values:
        weights, means, _, root = self.parts(p)
        derived = {"means": means} if self.d > 1 else {}
        derived["sds"] = np.sqrt(p["variances"])
        if "vine" in p:
            correlations = (root @ root.mT)[(..., *np.tril_indices(self.d, -1))]
            derived["correlations"] = correlations.reshape(p["vine"].shape)
        return derived | {"overall_mean": np.einsum("nk,nkd->nd", weights, means)}

    def simulate(self, p: Values, rng: np.random.Generator) -> Floats:
        batch = {name: np.asarray(value)[None] for name, value in p.items()}
        weights, means, variances, root = (part[0] for part in self.parts(batch))
        roots = np.broadcast_to(np.sqrt(variances)[:, :, None] * root, (self.k, self.d, self.d))
        labels = rng.choice(self.k, size=len(self.data.positions), p=weights)
        rows = rng.normal(size=(len(labels), self.d))
        for j in range(self.k):
            rows[labels == j] = means[j] + rows[labels == j] @ roots[j].T
        recorded = self.data.rounding.applied(rows, self.data.distinct[self.data.counts.argmax()])
        return recorded[:, 0] if self.d == 1 else recorded


def components_of(draws: Values) -> Components:
    """From a result's draws, which hold the means and correlations themselves."""
    n, k = draws["means"].shape[:2]
    means = draws["means"].reshape(n, k, -1)
    d = means.shape[2]
    variances = draws["variances"].reshape(n, -1, d)
    roots: Floats = np.eye(d)[None, None]
    if "vine" in draws:
        roots = correlation_root(draws["vine"].reshape(n, variances.shape[1], -1), d)
    return Components(draws.get("weights", np.ones((n, 1))), means, variances, roots)
