"""More of the families on which the gradient engine was tuned, with less usual shapes."""

import numpy as np
from scipy import linalg, signal, sparse, special, stats

import marglik as ml
from benchmarks.hierarchies import tuning
from benchmarks.hierarchies.exact import filtered, integrate, log_strata
from benchmarks.hierarchies.tuning import case, density_case, log_half_normal_of_log, normal_noise
from benchmarks.suite.case import LOG_2PI, log_normal, midpoints


def varying_slopes(groups=120, visits=6):
    """An intercept and a slope for each group, correlated under an LKJ prior."""
    rng, x = np.random.default_rng(11), np.column_stack([np.ones(visits), np.arange(visits)])
    lines = rng.multivariate_normal([2, 0.5], [[1, 0.15], [0.15, 0.16]], groups)
    y = lines @ x.T + 0.8 * rng.normal(size=(groups, visits))
    prior = {
        "mean": ml.Normal(0, 5, shape=2),
        "sd": ml.HalfNormal(2, shape=2),
        "cor": ml.LKJ(2, 2),
        "noise": ml.HalfNormal(2),
        "lines": lambda p: ml.MultivariateNormal(
            p["mean"], np.outer(p["sd"], p["sd"]) * p["cor"], shape=groups
        ),
    }
    fits, left_over = np.linalg.lstsq(x, y.T)[:2]
    centre, gram = fits.mean(axis=1), x.T @ x

    def log_wishart_part(scatter, n, covariance):
        spread = np.trace(np.linalg.inv(covariance) @ scatter, axis1=1, axis2=2)
        return -0.5 * (spread + n * np.linalg.slogdet(2 * np.pi * covariance @ gram)[1])

    def summed(a, b, cor, noise):
        between = np.array([[a * a, a * b * cor], [a * b * cor, b * b]]).transpose(2, 0, 1)
        each = between + noise[:, None, None] ** 2 * np.linalg.inv(gram)
        return (
            log_wishart_part(groups * np.cov(fits, bias=True), groups - 1, each)
            + log_wishart_part(groups * np.outer(centre, centre), 1, each + 25 * groups * np.eye(2))
            + log_strata((left_over.sum(), groups * (visits - 2), noise**2))
        )

    scale = stats.halfnorm(scale=2)
    priors = [scale, scale, stats.beta(2, 2, -1, 2), scale]
    return normal_noise(
        prior,
        lambda p: y - p["lines"] @ x.T,
        lambda p, slope: {"lines": slope @ x},
        lambda: integrate(summed, priors, spacing=1.1, reach=8),
    )


def volatility(length=300):
    """Returns whose log variance is an autoregression of unknown memory and size."""
    rng = np.random.default_rng(12)
    y = np.exp(signal.lfilter([0.5], [1, -0.9], rng.normal(size=length)) / 2)
    y *= rng.normal(size=length)
    prior = {
        "memory": ml.Beta(10, 2),
        "sd": ml.HalfNormal(1),
        "shocks": lambda p: ml.Normal(0, p["sd"], shape=length),
    }

    def run_through(memories, rows):
        return np.array(
            [signal.lfilter([1], [1, -m], r) for m, r in zip(memories, rows, strict=True)]
        )

    def log_returns(state):
        return -0.5 * (state + y**2 * np.exp(-state) + LOG_2PI)

    def gradient(p):
        state = run_through(p["memory"], p["shocks"])
        later = run_through(p["memory"], 0.5 * (y**2 * np.exp(-state) - 1)[:, ::-1])[:, ::-1]
        return {"memory": np.vecdot(later[:, 1:], state[:, :-1]), "shocks": later}

    grid = np.arange(-9, 9, 0.1)

    def one(memory, sd):
        sd = max(sd, 0.1)  # The grid cannot follow less, which the data rule out.
        moves = 0.1 * stats.norm.pdf(grid, memory * grid[:, None], sd)
        return filtered(0.1 * stats.norm.pdf(grid, 0, sd), moves, log_returns(grid[:, None]).T)

    return case(
        prior,
        lambda p: log_returns(run_through(p["memory"], p["shocks"])).sum(axis=1),
        gradient,
        lambda: integrate(np.vectorize(one), [stats.beta(10, 2), stats.halfnorm()], 0.9, 7),
    )


def two_signs(people=150):
    """One factor with all its scores. Its two signs are two modes of unequal mass."""
    rng = np.random.default_rng(13)
    y = rng.normal(size=(people, 1)) * [1.2, 0.8] + rng.normal(size=(people, 2))
    prior = {"loadings": ml.Normal(0.2, 1, shape=2), "scores": ml.Normal(0, 1, shape=people)}

    def misfit(p):
        return y - p["scores"][:, :, None] * p["loadings"][:, None, :]

    def gradient(p):
        misses = misfit(p)
        return {
            "loadings": (p["scores"][:, None, :] @ misses)[:, 0],
            "scores": (misses @ p["loadings"][:, :, None])[:, :, 0],
        }

    def exact():
        a = np.stack(np.meshgrid(*[midpoints(-3, 3, 150)] * 2), axis=-1)
        size = 1 + np.vecdot(a, a)
        squares = np.sum(y**2) - np.vecdot(a @ (y.T @ y), a) / size
        log_l = -0.5 * (squares + people * np.log(size) + y.size * LOG_2PI)
        return special.logsumexp(log_l + log_normal(a, 0.2, 1).sum(axis=-1), b=0.04**2)

    return case(prior, lambda p: log_normal(misfit(p), 0, 1).sum(axis=(1, 2)), gradient, exact)


def robust_effects(groups=200, trials=20):
    """Binomial counts with a probit link, and effects with heavy tails."""
    rng = np.random.default_rng(14)
    y = rng.binomial(trials, special.ndtr(-0.3 + 0.4 * rng.standard_t(5, groups)))
    prior = {
        "mean": ml.Normal(0, 2),
        "sd": ml.HalfNormal(1),
        "effect": ml.StudentT(5, shape=groups),
    }
    constant = np.log(special.comb(trials, y)).sum()

    def scores(p):
        return p["mean"][:, None] + p["sd"][:, None] * p["effect"]

    def log_binomial(successes, score):
        return successes * special.log_ndtr(score) + (trials - successes) * special.log_ndtr(-score)

    def gradient(p):
        s = scores(p)
        hazards = [np.sqrt(2 / np.pi) / special.erfcx(side * s / np.sqrt(2)) for side in (-1, 1)]
        slope = y * hazards[0] - (trials - y) * hazards[1]
        along_sd = np.vecdot(slope, p["effect"])
        return {"mean": slope.sum(axis=1), "sd": along_sd, "effect": slope * p["sd"][:, None]}

    grid, (values, repeats) = np.arange(-60, 60, 0.1), np.unique(y, return_counts=True)

    def summed(mean, sd):
        terms = log_binomial(values[:, None], mean[:, None, None] + sd[:, None, None] * grid)
        return (
            special.logsumexp(terms + stats.t.logpdf(grid, 5), b=0.1, axis=2) @ repeats + constant
        )

    return case(
        prior,
        lambda p: log_binomial(y, scores(p)).sum(axis=1) + constant,
        gradient,
        lambda: integrate(summed, [stats.norm(0, 2), stats.halfnorm()], reach=7),
    )


def smooth_curve(rows=150, waves=120):
    """A Gaussian process as a sum of waves, whose sizes follow from its length scale."""
    rng = np.random.default_rng(15)
    x, frequencies = rng.uniform(0, 1, rows), np.pi * np.arange(1, waves + 1)
    basis = np.sqrt(2) * np.cos(x[:, None] * frequencies)

    def sizes(height, length):  # Matern, with nu = 3/2
        return height * 2 * np.sqrt(length) / (1 + (length * frequencies) ** 2)

    y = basis @ (sizes(1, 0.08) * rng.normal(size=waves)) + 0.3 * rng.normal(size=rows)
    prior = {
        "height": ml.LogNormal(0, 1),
        "length": ml.LogNormal(-2, 1),
        "noise": ml.HalfNormal(1),
        "waves": lambda p: ml.Normal(0, sizes(p["height"], p["length"])),
    }

    def one(height, length, noise):
        root = np.linalg.cholesky(
            (basis * sizes(height, length) ** 2) @ basis.T + noise**2 * np.eye(rows)
        )
        white = linalg.solve_triangular(root, y, lower=True)
        return log_normal(white, 0, 1).sum() - np.log(np.diag(root)).sum()

    priors = [stats.lognorm(1), stats.lognorm(1, scale=np.exp(-2)), stats.halfnorm()]
    return normal_noise(
        prior,
        lambda p: y - p["waves"] @ basis.T,
        lambda p, slope: {"waves": slope @ basis},
        lambda: integrate(np.vectorize(one), priors, spacing=1.1, reach=9),
    )


def spatial_field(side=24):
    """A centred Gaussian Markov random field on a grid, of unknown range, seen through noise."""
    rng, size = np.random.default_rng(22), side**2
    steps = sparse.csr_array(np.diff(np.eye(side), axis=0))
    laplacian = sparse.csr_array(sparse.kronsum(steps.T @ steps, steps.T @ steps))
    roughness, waves = np.linalg.eigh(laplacian.toarray())
    y = waves @ (rng.normal(size=size) / np.sqrt(roughness + 0.1)) + 0.7 * rng.normal(size=size)

    def parts(x):
        sd, decay, noise = np.exp(x[:, :3].T)
        field = x[:, 3:]
        pulls = field @ laplacian + decay[:, None] * field
        return sd, decay, noise, field, pulls / sd[:, None] ** 2, (y - field) / noise[:, None]

    def log_joint(x):
        sd, decay, noise, field, pulls, misses = parts(x)
        log_det = np.log(roughness + decay[:, None]).sum(axis=1) - 2 * size * np.log(sd * noise)
        squares = np.vecdot(field, pulls) + np.vecdot(misses, misses)
        prior = log_half_normal_of_log(x[:, :3])[0].sum(axis=1)
        return (log_det - squares) / 2 - size * LOG_2PI + prior

    def gradient(x):
        sd, decay, noise, field, pulls, misses = parts(x)
        by_decay = (1 / (roughness + decay[:, None])).sum(axis=1) - np.vecdot(field, field) / sd**2
        tops = (
            np.vecdot(field, pulls) - size,
            decay * by_decay / 2,
            np.vecdot(misses, misses) - size,
        )
        prior = log_half_normal_of_log(x[:, :3])[1]
        return np.hstack([np.transpose(tops) + prior, misses / noise[:, None] - pulls])

    def summed(sd, decay, noise):
        variances = sd[:, None] ** 2 / (roughness + decay[:, None]) + noise[:, None] ** 2
        return log_normal(y @ waves, 0, np.sqrt(variances)).sum(axis=1)

    return density_case(
        log_joint, size + 3, gradient, lambda: integrate(summed, [stats.halfnorm()] * 3, reach=22)
    )


def dense_funnel(rows=80, predictors=250):
    """More predictors than rows, as a centred log density whose neck holds mass."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, predictors)) / np.sqrt(predictors)
    y = x @ rng.normal(0, 0.5, predictors) + rng.normal(size=rows)
    values, vectors = np.linalg.eigh(x @ x.T)

    def log_joint(v):
        terms = log_normal(v[:, 1:], 0, np.exp(v[:, :1])), log_normal(y, v[:, 1:] @ x.T, 1)
        return np.hstack([*terms, log_half_normal_of_log(v[:, :1])[0]]).sum(axis=1)

    def gradient(v):
        slopes, pulls = v[:, 1:], v[:, 1:] * np.exp(-2 * v[:, :1])
        along_sd = np.vecdot(slopes, pulls) - predictors + log_half_normal_of_log(v[:, 0])[1]
        return np.column_stack([along_sd, (y - slopes @ x.T) @ x - pulls])

    def summed(sd):
        return log_normal(y @ vectors, 0, np.sqrt(sd[:, None] ** 2 * values + 1)).sum(axis=1)

    return density_case(
        log_joint, predictors + 1, gradient, lambda: integrate(summed, [stats.halfnorm()], 0.2, 20)
    )


def many_schools():
    return tuning.nested(schools=500, classes=9, pupils=2)


FAMILIES = [
    smooth_curve,
    two_signs,
    robust_effects,
    varying_slopes,
    volatility,
    spatial_field,
    dense_funnel,
    many_schools,
]
