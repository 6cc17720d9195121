"""The Gaussian likelihood of a diagonal plus low-rank covariance, for a batch of parameters."""

import numpy as np

from marglik.arrays import Floats

# In units of each variable's spread. A smaller noise variance changes no covariance by more than
# rounding, and within these bounds nothing below overflows.
SMALLEST_NOISE = 1e-18
LARGEST_NOISE = 1e100
LARGEST_LOADING = 1e50
# Where a covariance is inverted outright, the noise is at least this share of a variance.
LEAST_UNIQUENESS = 1e-9
# The rounding error in log L, in nats, past which a trace is worked out again the slower way.
ROUNDING_ALLOWED = 1e-7
# Floats in one work array, so that a chunk of the batch stays in the cache.
CHUNK_FLOATS = 2**15


class Scatter:
    """Sums of products `root @ root.T` of `count` independent zero-mean Gaussian vectors."""

    def __init__(self, root: Floats, count: float) -> None:
        self.root = root
        self.count = count
        self.matrix = root @ root.T

    def log_likelihood(self, noise: Floats, loadings: Floats) -> Floats:
        """log L for covariances diag(noise) + B B', given noise (n, p) and loadings (n, p, k)."""
        n, p, k = loadings.shape
        step = max(64, CHUNK_FLOATS // ((p + k) * (k + 1)))
        result = np.empty(n)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            result[rows] = self._chunk(noise[rows], loadings[rows])
        return result

    def slopes(self, noise: Floats, loadings: Floats) -> tuple[Floats, Floats]:
        """d log L / d noise and d log L / d loadings, by Woodbury's identity."""
        noise, loadings = bounded(noise, loadings)
        weighted = loadings / noise[:, :, None]
        scores = weighted @ np.linalg.inv(np.eye(loadings.shape[2]) + loadings.mT @ weighted)
        cross = self.matrix @ scores
        explained = weighted @ (scores.mT @ cross) + self.count * scores
        cross /= noise[:, :, None]
        own = (np.diag(self.matrix) / noise - self.count) / noise
        return (own + np.vecdot(weighted, explained - 2 * cross)) / 2, cross - explained

    def _chunk(self, noise: Floats, loadings: Floats) -> Floats:
        p = noise.shape[1]
        # The batch axis goes last, where NumPy's inner loops are long.
        precision = 1 / np.clip(noise.T, SMALLEST_NOISE, LARGEST_NOISE, order="C")
        whitener = np.sqrt(precision)
        basis, log_det = _orthonormalise(whitener, loadings, passes=1)
        log_det -= np.log(precision).sum(axis=0)

        total = np.diag(self.matrix) @ precision
        trace = total
        if self.root.size:
            weights = basis[:, :p] * whitener
            trace = total - np.einsum("kpn,kpn->n", weights, self.matrix @ weights)
        # Woodbury's identity subtracts two numbers that both grow as a noise variance shrinks.
        rounding = np.finfo(float).eps * total * np.sqrt(precision.max(axis=0))
        unsafe = ~(rounding < ROUNDING_ALLOWED + 1e-12 * trace)
        if unsafe.any():
            trace[unsafe] = self._residual_trace(whitener[:, unsafe], loadings[unsafe])
        return -0.5 * (self.count * (p * np.log(2 * np.pi) + log_det) + trace)

    def _residual_trace(self, whitener: Floats, loadings: Floats) -> Floats:
        """The same trace as a sum of squared residuals, which rounding can only raise."""
        p = len(whitener)
        columns = _orthonormalise(whitener, loadings, passes=2)[0].T.copy()
        whitened = whitener.T[:, :, None] * self.root
        residual = columns @ (columns[:, :p].mT @ whitened)
        residual[:, :p] -= whitened
        return np.einsum("nij,nij->n", residual, residual)


def bounded(noise: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Values whose covariance matrix can be inverted as it stands."""
    loadings = np.clip(loadings, -LARGEST_LOADING, LARGEST_LOADING)
    least = np.maximum(LEAST_UNIQUENESS * np.vecdot(loadings, loadings), SMALLEST_NOISE)
    return np.maximum(np.minimum(noise, LARGEST_NOISE), least), loadings


def _orthonormalise(whitener: Floats, loadings: Floats, passes: int) -> tuple[Floats, Floats]:
    """Q (k, p + k, n) and log det R'R, where QR stacks the whitened loadings on the identity.

    Modified Gram-Schmidt never forms I + B' D^-1 B, whose condition number is the square of this.
    A second pass makes Q orthogonal to rounding (Giraud, Langou & Rozloznik 2005).
    """
    n, p, k = loadings.shape
    basis = np.empty((k, p + k, n))
    np.clip(loadings.T, -LARGEST_LOADING, LARGEST_LOADING, out=basis[:, :p])
    basis[:, :p] *= whitener
    basis[:, p:] = np.eye(k)[:, :, None]
    log_det = np.zeros(n)
    for j, column in enumerate(basis):
        for earlier in passes * list(basis[:j]):
            column -= earlier * np.einsum("pn,pn->n", earlier, column)
        square = np.einsum("pn,pn->n", column, column)
        column /= np.sqrt(square)
        log_det += np.log(square)
    return basis, log_det
