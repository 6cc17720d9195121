"""A factor model's covariance, and the functions of it that its `Model` is given."""

from collections.abc import Iterator

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._factors.likelihood import CHUNK_FLOATS, LARGEST_LOADING, Scatter, bounded
from marglik.models._factors.moments import Moments
from marglik.results.posterior import INTERVAL, quantiles
from marglik.results.result import Result
from marglik.verdict import Caveat

# A uniqueness is flagged when its central 95% reaches below this.
NEAR_ZERO = 0.02

# For each factor, its fixed variance or the name of the parameter that holds it.
Variances = list[float | str]


class Covariance:
    """These functions work in units of each column's spread."""

    def __init__(self, moments: Moments, pattern: Floats, variances: Variances) -> None:
        self.moments, self.pattern, self.variances = moments, pattern, variances
        self.spread = moments.spread
        sums = moments.sums / np.outer(self.spread, self.spread)
        eigenvalues, vectors = np.linalg.eigh(sums)
        self.scatter = Scatter(vectors * np.sqrt(np.maximum(eigenvalues, 0)), moments.freedom)
        observed = moments.n if moments.incomplete is None else moments.incomplete.observed
        self.constant = -(observed * np.log(self.spread)).sum()
        self.mean_scatter = None
        if moments.mean_prior is not None:
            # sqrt(n) (sample mean - prior's centre) is N(0, covariance + n prior variances).
            offset, sd = np.sqrt(moments.n) * np.array(moments.mean_prior) / self.spread
            self.mean_scatter, self.mean_variance = Scatter(offset[:, None], 1), sd**2

    def parts(self, p: Values) -> tuple[Floats, Floats]:
        """Noise variances, and loadings on independent factors of unit variance."""
        noise, loadings = self._scaled(p)
        if "factor_correlations" in p:
            loadings = np.clip(loadings, -LARGEST_LOADING, LARGEST_LOADING)
            loadings = loadings @ np.linalg.cholesky(p["factor_correlations"])
        return noise, loadings

    def _scaled(self, p: Values) -> tuple[Floats, Floats]:
        """The same, on the model's own factors."""
        loadings = p.get("loadings", self.pattern) / self.spread[:, None]
        return p["noise"] / self.spread**2, loadings * self._factor_sds(p)[:, None, :]

    def _factor_sds(self, p: Values) -> Floats:
        variances = np.empty((len(p["noise"]), len(self.variances)))
        for j, variance in enumerate(self.variances):
            variances[:, j] = p[variance] if isinstance(variance, str) else variance
        return np.sqrt(variances)

    def log_likelihood(self, p: Values) -> Floats:
        with np.errstate(over="ignore"):
            noise, loadings = self.parts(p)
        if (rows := self.moments.incomplete) is not None:
            chunks = _matrices(*bounded(noise, loadings))
            return self.constant + np.concatenate([rows.log_likelihood(each) for _, each in chunks])
        log_l = self.constant + self.scatter.log_likelihood(noise, loadings)
        if self.mean_scatter is not None:
            log_l += self.mean_scatter.log_likelihood(noise + self.mean_variance, loadings)
        return log_l

    def gradient(self, p: Values) -> Values:
        with np.errstate(over="ignore", invalid="ignore"):
            noise, loadings = self.parts(p)
            along_noise, along_loadings = self._slopes(noise, loadings)
            slopes = {"noise": along_noise / self.spread**2}
            if "factor_correlations" in p:
                root, loadings = np.linalg.cholesky(p["factor_correlations"]), self._scaled(p)[1]
                twice = loadings.mT @ along_loadings @ np.linalg.inv(root)
                slopes["factor_correlations"] = (twice + twice.mT) / 4
                along_loadings = along_loadings @ root.mT
            if "loadings" in p:
                units = self._factor_sds(p)[:, None, :] / self.spread[:, None]
                slopes["loadings"] = along_loadings * units
            for j, name in enumerate(self.variances):
                if isinstance(name, str):
                    along = np.vecdot(along_loadings[:, :, j], loadings[:, :, j]) / (2 * p[name])
                    slopes[name] = slopes.get(name, 0) + along
        return slopes

    def _slopes(self, noise: Floats, loadings: Floats) -> tuple[Floats, Floats]:
        if (rows := self.moments.incomplete) is not None:
            along_noise, along_loadings = np.empty_like(noise), np.empty_like(loadings)
            for draws, matrices in _matrices(*bounded(noise, loadings)):
                slopes = rows.slopes(matrices)
                along_noise[draws] = np.diagonal(slopes, axis1=1, axis2=2)
                along_loadings[draws] = 2 * slopes @ loadings[draws]
            return along_noise, along_loadings
        along_noise, along_loadings = self.scatter.slopes(noise, loadings)
        if self.mean_scatter is not None:
            more = self.mean_scatter.slopes(noise + self.mean_variance, loadings)
            return along_noise + more[0], along_loadings + more[1]
        return along_noise, along_loadings

    def matrix(self, p: Values) -> Floats:
        noise, loadings = self.parts(p)
        standardised = loadings @ loadings.mT + noise[:, :, None] * np.eye(len(self.spread))
        return standardised * np.outer(self.spread, self.spread)

    def mock(self, p: Values) -> Floats:
        """The sums of products that perfect data would give."""
        rows, columns = np.triu_indices(len(self.spread))
        return self.moments.freedom * self.matrix(p)[:, rows, columns]

    def simulate(self, p: Values, rng: np.random.Generator) -> Floats:
        """Wishart sums of products, by Bartlett's decomposition."""
        noise, loadings = self.parts({name: np.asarray(value)[None] for name, value in p.items()})
        root = self.spread[:, None] * np.hstack([np.diag(np.sqrt(noise[0])), loadings[0]])
        size, freedom = root.shape[1], self.moments.freedom
        lower = np.tril(rng.normal(size=(size, min(size, freedom))))
        np.fill_diagonal(lower, np.sqrt(rng.chisquare(freedom - np.arange(lower.shape[1]))))
        return (root @ lower @ lower.T @ root.T)[np.triu_indices(len(root))]

    def derived(self, p: Values) -> Values:
        noise, loadings = self.parts(p)
        total = noise + (loadings**2).sum(axis=2)
        derived = {"uniqueness": noise / total}
        if self.variances:
            derived["standardised_loadings"] = self._scaled(p)[1] / np.sqrt(total)[:, :, None]
        return derived

    def review(self, result: Result) -> list[Caveat]:
        posterior = result.posterior
        names = [
            repr(name)
            for name, draws in zip(
                self.moments.names, posterior.values["uniqueness"].T, strict=True
            )
            if quantiles(draws, posterior.weights, INTERVAL[0]) < NEAR_ZERO
        ]
        cause = (
            f"The noise variance may be near zero (a uniqueness under {NEAR_ZERO}) "
            f"for {', '.join(names)}: a Heywood case."
        )
        remedy = (
            "The evidence then depends on the lower tail of the noise prior, so try another. "
            "Look for nearly duplicate columns, or too many factors."
        )
        heywood = [Caveat("noise_near_zero", cause, remedy, blocks_trust=False)] if names else []
        return [*self.moments.caveats, *heywood]


def _matrices(noise: Floats, loadings: Floats) -> Iterator[tuple[slice, Floats]]:
    """The covariance matrices, in chunks that stay in the cache."""
    n, p = noise.shape
    step = max(1, CHUNK_FLOATS // p**2)
    for start in range(0, n, step):
        draws = slice(start, start + step)
        matrices = loadings[draws] @ loadings[draws].mT.copy()
        matrices[:, range(p), range(p)] += noise[draws]
        yield draws, matrices
