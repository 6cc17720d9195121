"""The families on which the gradient engine was tuned. Each makes its own data."""

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.hierarchies.exact import NODES, filtered, integrate, log_strata, over_a_normal
from benchmarks.suite.case import LOG_2PI, Case, log_normal


def case(prior, log_likelihood, gradient, exact):
    return Case(lambda: ml.Model(prior, log_likelihood, gradient=gradient, vectorized=True), exact)


def normal_noise(prior, misfit, pull_back, exact):
    """`misfit(p)` is the data less their mean. `pull_back(p, slope)` goes from that mean to p."""

    def squares_and_count(residuals):
        flat = residuals.reshape(len(residuals), -1)
        return np.vecdot(flat, flat), flat.shape[1]

    def log_likelihood(p):
        return log_strata((*squares_and_count(misfit(p)), p["noise"] ** 2))

    def gradient(p):
        residuals, noise = misfit(p), p["noise"]
        squares, n = squares_and_count(residuals)
        residuals /= (noise**2).reshape(-1, *[1] * (residuals.ndim - 1))
        return pull_back(p, residuals) | {"noise": (squares / noise**2 - n) / noise}

    return case(prior, log_likelihood, gradient, exact)


def crossed_data(subjects=150, items=12):
    rng = np.random.default_rng(1)
    effects = 0.7 * rng.normal(size=(subjects, 1)) + 1.5 * rng.normal(size=items)
    return 3 + effects + rng.normal(size=(subjects, items))


def crossed(subjects=150, items=12):
    """Few items with many ratings each, which makes a narrow, curved ridge of their latents."""
    y = crossed_data(subjects, items)
    prior = {
        "mean": ml.Normal(0, 10),
        "sd_subject": ml.HalfNormal(5),
        "sd_item": ml.HalfNormal(5),
        "noise": ml.HalfNormal(5),
        "subject": lambda p: ml.Normal(0, p["sd_subject"], shape=subjects),
        "item": lambda p: ml.Normal(0, p["sd_item"], shape=items),
    }

    def misfit(p):
        return y - (p["mean"][:, None] + p["subject"])[:, :, None] - p["item"][:, None, :]

    def pull_back(p, slope):
        by_item = np.ones(subjects) @ slope
        return {"mean": by_item.sum(axis=1), "subject": slope @ np.ones(items), "item": by_item}

    rows, columns = y.mean(axis=1, keepdims=True) - y.mean(), y.mean(axis=0) - y.mean()

    def summed(a, b, noise):
        a, b, noise = items * a**2, subjects * b**2, noise**2
        return log_strata(
            (y.size * y.mean() ** 2, 1, 100 * y.size + a + b + noise),
            (items * np.sum(rows**2), subjects - 1, a + noise),
            (subjects * np.sum(columns**2), items - 1, b + noise),
            (np.sum((y - y.mean() - rows - columns) ** 2), (subjects - 1) * (items - 1), noise),
        )

    priors = [stats.halfnorm(scale=5)] * 3
    return normal_noise(prior, misfit, pull_back, lambda: integrate(summed, priors, reach=12))


def nested(schools=40, classes=9, pupils=4):
    rng = np.random.default_rng(2)
    y = 0.5 * rng.normal(size=(schools, 1)) + 0.4 * rng.normal(size=(schools, classes))
    y = y + rng.normal(size=(pupils, schools, classes))
    prior = {
        "mean": ml.Normal(0, 5),
        "sd_school": ml.HalfCauchy(2.5),
        "sd_class": ml.HalfCauchy(2.5),
        "noise": ml.HalfCauchy(2.5),
        "school": lambda p: ml.Normal(p["mean"], p["sd_school"], shape=(schools, 1)),
        "class": lambda p: ml.Normal(p["school"], p["sd_class"], shape=(schools, classes)),
    }
    by_class, by_school = y.mean(axis=0), y.mean(axis=(0, 2))[:, None]

    def summed(a, b, noise):
        a, b, noise = classes * pupils * a**2, pupils * b**2, noise**2
        return log_strata(
            (y.size * y.mean() ** 2, 1, 25 * y.size + a + b + noise),
            (classes * pupils * np.sum((by_school - y.mean()) ** 2), schools - 1, a + b + noise),
            (pupils * np.sum((by_class - by_school) ** 2), schools * (classes - 1), b + noise),
            (np.sum((y - by_class) ** 2), y.size - by_class.size, noise),
        )

    return normal_noise(
        prior,
        lambda p: y - p["class"][:, None],
        lambda p, slope: {"class": slope.sum(axis=1)},
        lambda: integrate(summed, [stats.halfcauchy(scale=2.5)] * 3, reach=10),
    )


def wide_data(rows=100, predictors=600):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(rows, predictors)) + rng.normal(size=(rows, 8)) @ rng.normal(
        size=(8, predictors)
    )
    return x, x @ rng.normal(0, 0.03, predictors) + rng.normal(size=rows)


def wide_regression(rows=100, predictors=600):
    x, y = wide_data(rows, predictors)
    prior = {
        "sd": ml.HalfNormal(0.2),
        "noise": ml.HalfNormal(2),
        "slopes": lambda p: ml.Normal(0, p["sd"], shape=predictors),
    }
    values, vectors = np.linalg.eigh(x @ x.T)

    def summed(sd, noise):
        spread = np.sqrt(sd[:, None] ** 2 * values + noise[:, None] ** 2)
        return log_normal(y @ vectors, 0, spread).sum(axis=1)

    priors = [stats.halfnorm(scale=0.2), stats.halfnorm(scale=2)]
    return normal_noise(
        prior,
        lambda p: y - p["slopes"] @ x.T,
        lambda p, slope: {"slopes": slope @ x},
        lambda: integrate(summed, priors, spacing=0.25, reach=20),
    )


def logistic_data(groups=300, trials=8):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(trials, groups))
    return x, 1.0 * (rng.logistic(size=x.shape) < -0.5 + 0.8 * x + rng.normal(size=groups))


def logistic(groups=300):
    x, y = logistic_data(groups)
    prior = {
        "mean": ml.Normal(0, 2.5),
        "slope": ml.Normal(0, 2.5),
        "sd": ml.HalfNormal(2),
        "group": lambda p: ml.Normal(p["mean"], p["sd"], shape=groups),
    }

    def odds(p):
        return p["slope"][:, None, None] * x + p["group"][:, None, :]

    def gradient(p):
        misses = y - 1 / (1 + np.exp(-odds(p)))
        return {"slope": misses.reshape(len(misses), -1) @ x.ravel(), "group": misses.sum(axis=1)}

    def log_bernoulli(log_odds):
        return -np.log(1 + np.exp((1 - 2 * y) * log_odds))

    def summed(mean, slope, sd):
        effects = (mean[:, None] + sd[:, None] * NODES).T[..., None, None]
        by_group = [log_bernoulli(slope[:, None, None] * x + at).sum(axis=1) for at in effects]
        return over_a_normal(np.stack(by_group, axis=-1)).sum(axis=1)

    priors = [stats.norm(0, 2.5), stats.norm(0, 2.5), stats.halfnorm(scale=2)]
    return case(
        prior,
        lambda p: log_bernoulli(odds(p)).sum(axis=(1, 2)),
        gradient,
        lambda: integrate(summed, priors, spacing=1.2, reach=6),
    )


def counts_data(groups):
    rng = np.random.default_rng(5)
    return rng.poisson(np.exp(1 + 0.6 * rng.normal(size=groups)))


def counts(groups=5000):
    """One count for each effect, so that each has a skewed posterior."""
    y = counts_data(groups)
    prior = {
        "mean": ml.Normal(0, 3),
        "sd": ml.Exponential(mean=1),
        "rate": lambda p: ml.Normal(p["mean"], p["sd"], shape=groups),
    }
    constant, scores = special.gammaln(y + 1).sum(), np.arange(-8, 8, 0.05)
    values, repeats = np.unique(y, return_counts=True)

    def summed(mean, sd):
        rates = np.exp(mean[:, None, None] + sd[:, None, None] * scores)
        terms = stats.poisson.logpmf(values[:, None], rates) + log_normal(scores, 0, 1)
        return special.logsumexp(terms, b=0.05, axis=2) @ repeats

    return case(
        prior,
        lambda p: p["rate"] @ y - np.exp(p["rate"]).sum(axis=1) - constant,
        lambda p: {"rate": y - np.exp(p["rate"])},
        lambda: integrate(summed, [stats.norm(0, 3), stats.expon()], reach=8),
    )


def walk_data(length):
    rng = np.random.default_rng(6)
    return rng.poisson(np.exp(1.5 + np.cumsum(0.05 * rng.normal(size=length))))


def counts_on_a_walk(length=1000):
    """Stated by its steps, so that every latent is tied to every other."""
    y = walk_data(length)
    prior = {
        "first": ml.Normal(0, 2),
        "sd": ml.HalfNormal(0.5),
        "steps": lambda p: ml.Normal(0, p["sd"], shape=length - 1),
    }
    constant, grid = special.gammaln(y + 1).sum(), np.arange(-3, 7, 0.025)

    def level(p):
        return np.cumsum(np.column_stack([p["first"], p["steps"]]), axis=1)

    def gradient(p):
        later = np.cumsum((y - np.exp(level(p)))[:, ::-1], axis=1)[:, ::-1]
        return {"first": later[:, 0], "steps": later[:, 1:]}

    def summed(sds):
        emissions = stats.poisson.logpmf(y[:, None], np.exp(grid))
        first = 0.025 * stats.norm.pdf(grid, 0, 2)
        moves = (stats.norm.pdf(grid[:, None], grid, sd) for sd in sds)
        return np.array([filtered(first, m / m[len(m) // 2].sum(), emissions) for m in moves])

    return case(
        prior,
        lambda p: (y * level(p) - np.exp(level(p))).sum(axis=1) - constant,
        gradient,
        lambda: integrate(summed, [stats.halfnorm(scale=0.5)], reach=9),
    )


def horseshoe(means=100):
    """A sparse prior: each mean has a funnel of its own."""
    y = np.random.default_rng(7).normal(size=means) + 5 * (np.arange(means) < means // 10)
    prior = {
        "global": ml.HalfCauchy(1),
        "local": ml.HalfCauchy(1, shape=means),
        "mean": lambda p: ml.Normal(0, p["global"] * p["local"]),
    }
    logs = np.arange(-16, 16, 0.2)

    def summed(scale):
        spread = np.hypot(1, scale[:, None, None] * np.exp(logs))
        terms = log_normal(y[:, None], 0, spread) - np.log(np.pi * np.cosh(logs))
        return special.logsumexp(terms, b=0.2, axis=2).sum(axis=1)

    return case(
        prior,
        lambda p: log_normal(y, p["mean"], 1).sum(axis=1),
        lambda p: {"mean": y - p["mean"]},
        lambda: integrate(summed, [stats.halfcauchy()], reach=8),
    )


def log_half_normal_of_log(log_sd):
    """The density of log sd when sd is half-normal(1), and its slope."""
    return np.log(2) - 0.5 * (LOG_2PI + np.exp(2 * log_sd)) + log_sd, 1 - np.exp(2 * log_sd)


def density_case(log_joint, ndim, gradient, exact):
    return Case(
        lambda: ml.Model.from_log_density(log_joint, ndim, gradient, vectorized=True), exact
    )


def centred_funnel(groups=100):
    """A log density with centred effects and weak data, so that the funnel's neck holds mass."""
    y = np.random.default_rng(8).normal(1, np.hypot(1, 0.3), groups)

    def log_joint(x):
        mean, log_sd, effects = x[:, :1], x[:, 1:2], x[:, 2:]
        terms = log_normal(effects, mean, np.exp(log_sd)) + log_normal(y, effects, 1)
        return (
            terms.sum(axis=1) + (log_normal(mean, 0, 5) + log_half_normal_of_log(log_sd)[0])[:, 0]
        )

    def gradient(x):
        mean, log_sd, effects = x[:, 0], x[:, 1], x[:, 2:]
        offsets = effects - mean[:, None]
        pulls = offsets * np.exp(-2 * log_sd)[:, None]
        along_sd = np.vecdot(offsets, pulls) - groups + log_half_normal_of_log(log_sd)[1]
        return np.column_stack([pulls.sum(axis=1) - mean / 25, along_sd, y - effects - pulls])

    def summed(sd):
        return log_strata(
            (groups * y.mean() ** 2, 1, 25 * groups + sd**2 + 1),
            (groups * y.var(), groups - 1, sd**2 + 1),
        )

    return density_case(
        log_joint, groups + 2, gradient, lambda: integrate(summed, [stats.halfnorm()], 0.2, 20)
    )


def centred_level(length=400):
    """A log density over the states of a random walk that is seen through noise."""
    rng = np.random.default_rng(9)
    y = np.cumsum(0.3 * rng.normal(size=length)) + rng.normal(size=length)

    def parts(x):
        return np.diff(x[:, 2:], prepend=0), y - x[:, 2:], np.exp(2 * x[:, :2])

    def log_joint(x):
        steps, misses, variances = parts(x)
        return log_half_normal_of_log(x[:, :2])[0].sum(axis=1) + log_strata(
            (np.vecdot(steps, steps), length, variances[:, 0]),
            (np.vecdot(misses, misses), length, variances[:, 1]),
        )

    def gradient(x):
        steps, misses, variances = parts(x)
        squares = np.column_stack([np.vecdot(steps, steps), np.vecdot(misses, misses)])
        scales = squares / variances - length + log_half_normal_of_log(x[:, :2])[1]
        states = np.diff(steps, append=0) / variances[:, :1] + misses / variances[:, 1:]
        return np.column_stack([scales, states])

    def summed(sd, noise):  # Kalman's filter
        level, variance, total = 0.0, 0.0, 0.0
        for seen in y:
            variance = variance + sd**2
            total = total + log_normal(seen, level, np.sqrt(variance + noise**2))
            gain = variance / (variance + noise**2)
            level, variance = level + gain * (seen - level), (1 - gain) * variance
        return total

    return density_case(
        log_joint, length + 2, gradient, lambda: integrate(summed, [stats.halfnorm()] * 2, reach=8)
    )


FAMILIES = [
    centred_funnel,
    crossed,
    horseshoe,
    logistic,
    centred_level,
    nested,
    wide_regression,
    counts_on_a_walk,
    counts,
]
