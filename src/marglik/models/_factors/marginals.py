"""The compiled sums behind `IncompleteRows`.

With P the inverse covariance, a row that lacks the columns M has the precision P - P[:, M] W P[M],
where W is the inverse of P[M, M] and the covariance of what is missing, given the rest. So a row
costs only as much as it lacks. The slopes follow from Fisher's identity: they are those of the
complete rows' likelihood, averaged over the missing values and the mean.
"""

import math

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints

# A conditional variance below this share of the whole is rounding error.
LEAST_PIVOT = 1e-13

# Reordering a sum lets it use vector instructions.
compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@compiled
def marginalised(
    covariances: Floats,
    mean_prior: Floats,
    with_slopes: bool,
    columns: Ints,
    column_starts: Ints,
    counts: Floats,
    vectors: Floats,
    loads: Floats,
    vector_starts: Ints,
    n: int,
    total: Floats,
    products: Floats,
) -> tuple[Floats, Floats]:
    """log L less its terms in 2 pi and, if asked, its slopes. The last arguments are a `Gaps`."""
    size, p, _ = covariances.shape
    log_l, slopes = np.empty(size), np.empty((size if with_slopes else 0, p, p))
    groups = len(counts)
    offsets = np.zeros(groups + 1, np.int64)
    for g in range(groups):
        offsets[g + 1] = offsets[g] + (column_starts[g + 1] - column_starts[g]) ** 2
    unknown = np.empty(offsets[-1])  # each group's W
    precision, left, right = np.empty((p, p)), np.empty((p, p)), np.empty((p, p))
    block, work, mean = np.empty((p, p)), np.empty((p, p)), np.empty(p)
    pulls, fills, filled, residual = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    summed, mean_covariance = np.empty((p, p)), np.zeros((p, p))

    for at in range(size):
        deviance = n * _invert(covariances[at], p, precision, work)
        for i in range(p):
            filled[i] = total[i]
            for j in range(p):
                deviance += precision[i, j] * products[i, j]
                summed[i, j] = 0
        for g in range(groups):
            first, m, w = column_starts[g], column_starts[g + 1] - column_starts[g], offsets[g]
            for a in range(m):
                for b in range(m):
                    block[a, b] = precision[columns[first + a], columns[first + b]]
            deviance += counts[g] * _invert(block, m, block, work)
            for a in range(m):
                for b in range(m):
                    unknown[w + a * m + b] = block[a, b]
                    summed[columns[first + a], columns[first + b]] += counts[g] * block[a, b]
            for row in range(vector_starts[g], vector_starts[g + 1]):
                for a in range(m):
                    pull, column = 0.0, columns[first + a]
                    for j in range(p):
                        pull += precision[column, j] * vectors[row, j]
                    pulls[a] = pull
                for a in range(m):
                    fill = 0.0
                    for b in range(m):
                        fill -= block[a, b] * pulls[b]
                    deviance += fill * pulls[a]
                    filled[columns[first + a]] += loads[row] * fill

        for i in range(p):
            mean[i] = 0
        if mean_prior.size:
            np.dot(summed, precision, left)
            np.dot(precision, left, right)
            for i in range(p):
                centre, variance = mean_prior[0, i], mean_prior[1, i] ** 2
                deviance += centre**2 / variance + math.log(variance)
                pull = centre / variance
                for j in range(p):
                    block[i, j] = n * precision[i, j] - right[i, j]
                    pull += precision[i, j] * filled[j]
                block[i, i] += 1 / variance
                pulls[i] = pull
            deviance += _invert(block, p, mean_covariance, work)
            for i in range(p):
                for j in range(p):
                    mean[i] += mean_covariance[i, j] * pulls[j]
                deviance -= mean[i] * pulls[i]
        log_l[at] = -0.5 * deviance
        if not with_slopes:
            continue

        # `half` and its transpose add up to the expected sums of products about the mean.
        half = slopes[at]
        np.dot(precision, mean_covariance, left)
        np.dot(summed, left, half)
        np.dot(left, precision, right)
        for i in range(p):
            for j in range(p):
                known = products[i, j] + n * (mean[i] * mean[j] + mean_covariance[i, j])
                half[i, j] = (known + summed[i, j]) / 2 - total[i] * mean[j] - half[i, j]
        for g in range(groups):
            first, m, w = column_starts[g], column_starts[g + 1] - column_starts[g], offsets[g]
            for a in range(m):
                for b in range(m):
                    product = 0.0
                    for c in range(m):
                        product += (
                            unknown[w + a * m + c] * right[columns[first + c], columns[first + b]]
                        )
                    block[a, b] = counts[g] * product / 2
            for a in range(m):
                for b in range(m):
                    product = 0.0
                    for c in range(m):
                        product += block[a, c] * unknown[w + b * m + c]
                    half[columns[first + a], columns[first + b]] += product
            for row in range(vector_starts[g], vector_starts[g + 1]):
                for j in range(p):
                    residual[j] = vectors[row, j] - loads[row] * mean[j]
                for a in range(m):
                    pull, column = 0.0, columns[first + a]
                    for j in range(p):
                        pull += precision[column, j] * residual[j]
                    pulls[a] = pull
                for a in range(m):
                    fill = 0.0
                    for b in range(m):
                        fill -= unknown[w + a * m + b] * pulls[b]
                    fills[a] = fill
                    residual[columns[first + a]] += fill / 2
                for a in range(m):
                    fill, column = fills[a], columns[first + a]
                    for j in range(p):
                        half[column, j] += fill * residual[j]
        np.dot(precision, half, left)
        np.dot(left, precision, right)
        for i in range(p):
            for j in range(p):
                half[i, j] = (right[i, j] + right[j, i] - n * precision[i, j]) / 2
    return log_l, slopes


@compiled
def _invert(matrix: Floats, m: int, inverse: Floats, work: Floats) -> float:
    """Invert the leading m by m block, which may be done in place. Gives its log determinant."""
    if m == 1:
        value = matrix[0, 0]
        inverse[0, 0] = 1 / value
        return math.log(value)
    log_det = 0.0
    for i in range(m):  # The Cholesky factor, below the diagonal, and that diagonal's reciprocal.
        for j in range(i + 1):
            rest = matrix[i, j]
            for c in range(j):
                rest -= work[i, c] * work[j, c]
            if j < i:
                work[i, j] = rest * work[j, j]
            else:
                rest = max(rest, LEAST_PIVOT * matrix[i, i])
                work[i, i] = 1 / math.sqrt(rest)
                log_det += math.log(rest)
    for j in range(m):  # Its inverse, transposed, above the diagonal.
        for i in range(j + 1, m):
            rest = 0.0
            for c in range(i - j):
                rest -= work[i, j + c] * work[j, j + c]
            work[j, i] = rest * work[i, i]
    for i in range(m):
        for j in range(i + 1):
            product = 0.0
            for c in range(m - i):
                product += work[i, i + c] * work[j, i + c]
            inverse[i, j] = inverse[j, i] = product
    return log_det
