"""Seeded searches for atoms, with exact answers: linear parameters summed out, then a grid.

Each seed draws the number of resolution elements, the strength of the signal (from none, through
barely detectable, to loud) and how much wider than the signal its prior is. The noise is 1, and
every likelihood is relative to that of no signal unless a `LinearModel` normalises it.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import log_ndtr, logsumexp

import marglik as ml
from benchmarks.suite.case import Case, midpoints

SHARE_WITHOUT_SIGNAL = 0.15
PSF_SD, STAMP = 1.0, np.arange(-4, 5)
LINE_WIDTHS, LINE_MARGIN = (2.0, 8.0), 24


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def strengths(rng, elements):
    """A signal-to-noise ratio around the highest that noise reaches, and the scale of its prior."""
    snr = np.sqrt(2 * np.log(elements)) * log_uniform(rng, 0.8, 4)
    return snr * (rng.random() > SHARE_WITHOUT_SIGNAL), snr * log_uniform(rng, 0.5, 10)


def log_exponential_flux(slope, curvature, mean):
    """log of the mean of exp(slope f - curvature f^2 / 2), for an exponential f."""
    x = (slope - 1 / mean) / np.sqrt(curvature)
    return x * x / 2 + log_ndtr(x) + np.log(np.sqrt(2 * np.pi / curvature) / mean)


def none_or_one(log_bayes_factor):
    return float(np.logaddexp(0, log_bayes_factor) - np.log(2))


def source(seed):
    """No point source or one, in an image."""
    rng = np.random.default_rng([1, seed])
    side = int(log_uniform(rng, 30, 600))
    return point_source(rng, side, *strengths(rng, side**2 / 4))


def point_source(rng, side, snr, scale):
    pixels, low, high = np.arange(side + 8), 4, side + 3

    def profiles(x):
        near = np.rint(x).astype(int)[:, None] + STAMP
        return near, np.exp(-0.5 * ((near - x[:, None]) / PSF_SD) ** 2) / (
            np.pi * PSF_SD**2
        ) ** 0.25

    def spread(x):
        near, values = profiles(x)
        table = np.zeros((len(x), len(pixels)))
        np.put_along_axis(table, near, values, axis=1)
        return table

    image = rng.normal(size=(len(pixels),) * 2) + snr * np.outer(*spread(rng.uniform(low, high, 2)))
    stamps = np.lib.stride_tricks.sliding_window_view(image, (len(STAMP),) * 2)

    def log_likelihood(p):
        atoms = p["sources"]
        (i, across), (j, down) = profiles(atoms["x"][:, 0]), profiles(atoms["y"][:, 0])
        slope = (across[:, None] @ stamps[i[:, 0], j[:, 0]] @ down[:, :, None]).ravel()
        curvature = np.square(across).sum(axis=1) * np.square(down).sum(axis=1)
        flux = atoms["flux"][:, 0] * atoms.active[:, 0]
        return flux * (slope - curvature * flux / 2)

    def model():
        place = ml.Uniform(low, high)
        attributes = {"x": place, "y": place, "flux": ml.Exponential(mean=scale)}
        return ml.Model(
            {"sources": ml.Atoms(attributes, range(2))}, log_likelihood, vectorized=True
        )

    def exact():
        table = spread(midpoints(low, high, int((high - low) * max(snr, 6) / PSF_SD / 1.6)))
        norms, smoothed, terms = np.square(table).sum(axis=1), table @ image, []
        for rows in np.array_split(np.arange(len(table)), 40):
            slope, curvature = smoothed[rows] @ table.T, np.outer(norms[rows], norms)
            terms.append(logsumexp(log_exponential_flux(slope, curvature, scale)))
        return none_or_one(logsumexp(terms) - 2 * np.log(len(table)))

    return Case(model, exact)


def period(seed):
    """No sinusoid or one, in uneven times. Frequency, phase and amplitude must all be right."""
    rng = np.random.default_rng([2, seed])
    elements, t = log_uniform(rng, 100, 100_000), np.sort(rng.random(40))
    snr, scale = np.multiply(strengths(rng, elements), np.sqrt(2 / len(t)))
    y = snr * np.cos(2 * np.pi * (rng.uniform(1, elements) * t - rng.random()))
    y += rng.normal(size=len(t))

    def log_likelihood(p):
        atoms = p["waves"]
        turns = atoms["frequency"] * t - atoms["phase"]
        wave = np.cos(2 * np.pi * (turns - np.rint(turns)))
        amplitude = atoms["amplitude"][:, 0] * atoms.active[:, 0]
        return amplitude * (wave @ y - amplitude * np.einsum("ij,ij->i", wave, wave) / 2)

    def model():
        # A Rayleigh amplitude and a uniform phase are a normal pair of coefficients.
        attributes = {
            "frequency": ml.Uniform(1, elements),
            "phase": ml.Uniform(0, 1),
            "amplitude": stats.rayleigh(scale=scale),
        }
        return ml.Model({"waves": ml.Atoms(attributes, range(2))}, log_likelihood, vectorized=True)

    def exact():
        grid = midpoints(1, elements, int(elements * 2 * max(snr * np.sqrt(len(t) / 2), 6)))
        turns, terms = np.exp(2j * np.pi * np.outer(grid[:2000] - grid[0], t)), []
        for start in range(0, len(grid), 2000):
            first, block = np.exp(2j * np.pi * grid[start] * t), turns[: len(grid) - start]
            pull, double = block @ (first * y), np.square(block) @ np.square(first) / 2
            diagonal = len(t) / 2 + scale**-2
            determinant = diagonal**2 - np.abs(double) ** 2
            square = diagonal * np.abs(pull) ** 2 - (double * np.conj(pull) ** 2).real
            terms.append(logsumexp(square / determinant / 2 - np.log(determinant * scale**4) / 2))
        return none_or_one(logsumexp(terms) - np.log(len(grid)))

    return Case(model, exact)


def burst(seed):
    """Up to two changes of level in a long series. A short burst needs both to be born together."""
    rng = np.random.default_rng([3, seed])
    n, length = int(log_uniform(rng, 300, 12_000)), int(log_uniform(rng, 3, 40))
    return raised_stretch(rng, n, length, *np.divide(strengths(rng, 30 * n), np.sqrt(length)))


def raised_stretch(rng, n, length, rise, scale):
    y, start = rng.normal(size=n), rng.integers(n - length)
    y[start : start + length] += rise
    totals = np.append(0, y.cumsum())

    def segment(first, last):
        """With a normal level summed out. An empty segment gives 0."""
        precision = last - first + scale**-2
        return (
            np.square(totals[last] - totals[first]) / precision - np.log(precision * scale**2)
        ) / 2

    def log_likelihood(p):
        edges = np.sort(np.where(p["changes"].active, np.ceil(p["changes"]["at"]), n), axis=1)
        edges = np.pad(edges.astype(int), ((0, 0), (1, 1)), constant_values=(0, n))
        return segment(edges[:, :-1], edges[:, 1:]).sum(axis=1)

    def model():
        changes = ml.Atoms({"at": ml.Uniform(0, n - 1)}, range(3))
        return ml.Model({"changes": changes}, log_likelihood, vectorized=True)

    def exact():
        places = np.arange(1, n)
        before, after = segment(0, places), segment(places, n)
        one = logsumexp(before + after)
        apart = [
            np.logaddexp.reduce(before[:-gap] + segment(places[:-gap], places[gap:]) + after[gap:])
            for gap in range(1, n - 1)
        ]
        two = np.logaddexp(one, np.log(2) + logsumexp(apart))
        terms = [segment(0, n), one - np.log(n - 1), two - 2 * np.log(n - 1)]
        return float(logsumexp(terms) - np.log(3))

    return Case(model, exact)


def line_shape(offsets, width):
    return 0.5 ** (4 * (offsets / width) ** 2)


def line_model(y, shares_width=False, **options):
    centre = {"centre": ml.Uniform(LINE_MARGIN, len(y) - LINE_MARGIN)}
    width = {"width": ml.LogUniform(*LINE_WIDTHS)}
    prior = {"lines": ml.Atoms(centre | width, range(2))}
    if shares_width:
        prior = width | {"lines": ml.Atoms(centre, range(2))}
        options["shared"] = lambda p: p["width"]
    return ml.LinearModel(prior, y, "gaussian", constants=np.arange(len(y)), **options)


def over_lines(log_ratios, snr):
    """The mean over centres and widths of what `log_ratios` gives for a shape at each shift."""
    fineness, offsets = int(max(snr, 6)), np.arange(-LINE_MARGIN, LINE_MARGIN + 1)
    nodes, weights = np.polynomial.legendre.leggauss(fineness + 4)
    widths = np.exp(np.interp(nodes, [-1, 1], np.log(LINE_WIDTHS)))
    terms = []
    for (width, weight), shift in product(
        zip(widths, weights, strict=True), midpoints(0, 1, fineness)
    ):
        ratios = log_ratios(line_shape(offsets - shift, width))
        terms.append(logsumexp(ratios) + np.log(weight / 2 / fineness / len(ratios)))
    return none_or_one(logsumexp(terms))


def random_line(rng, n):
    centre = rng.uniform(LINE_MARGIN, n - LINE_MARGIN)
    return line_shape(np.arange(n) - centre, log_uniform(rng, *LINE_WIDTHS))


def line(seed):
    """No narrow line or one, of unknown width, in a long spectrum: a `LinearModel`."""
    rng = np.random.default_rng([4, seed])
    n = int(log_uniform(rng, 500, 30_000))
    return line_in_noise(rng, n, *strengths(rng, n / 2))


def line_in_noise(rng, n, snr, scale, **options):
    shape = random_line(rng, n)
    y = rng.normal(size=n) + snr * shape / np.linalg.norm(shape)

    def log_ratios(shape):
        return log_exponential_flux(np.correlate(y, shape), shape @ shape, scale)

    def exact():
        return over_lines(log_ratios, snr) + stats.norm.logpdf(y).sum()

    return Case(lambda: line_model(y, flux_unit=scale, **options), exact)


def shared_width_line(seed):
    """The same, with the width as an ordinary parameter, which only a line can fix."""
    rng = np.random.default_rng([7, seed])
    n = int(log_uniform(rng, 500, 10_000))
    return line_in_noise(rng, n, *strengths(rng, n / 2), shares_width=True)


def counted_line(seed):
    """The same in Poisson counts, some of them sparse, with a line of known height."""
    rng = np.random.default_rng([5, seed])
    n, level = int(log_uniform(rng, 500, 10_000)), log_uniform(rng, 0.1, 30)
    (snr, _), shape = strengths(rng, n / 2), random_line(rng, n)
    height = max(snr, 4) * np.sqrt(level / 3) + max(snr, 4) ** 2 / 20
    y = rng.poisson(level + (snr > 0) * height * shape).astype(float)

    def log_ratios(shape):
        return np.correlate(y, np.log1p(height * shape / level)) - height * shape.sum()

    def exact():
        return over_lines(log_ratios, 2 * max(snr, 4)) + stats.poisson.logpmf(y, level).sum()

    options = {"noise": "poisson", "background": level, "flux": "fixed", "flux_unit": height}
    return Case(lambda: line_model(y, **options), exact)


def one_channel(channel):
    return np.array([int(channel)]), np.ones(1)


def hot_channels(seed):
    """Any number of atoms, each in a single channel, so that no slope leads to any of them."""
    rng = np.random.default_rng([6, seed])
    n, mean_count = int(log_uniform(rng, 300, 30_000)), 1.0
    y = rng.normal(size=n)
    for channel in rng.integers(n, size=3):
        snr, scale = strengths(rng, n)
        y[channel] += snr * rng.choice([-1, 1])

    def model():
        atoms = ml.Atoms({"channel": ml.Integer(0, n - 1)}, stats.poisson(mean_count))
        return ml.LinearModel({"hot": atoms}, y, one_channel, flux="gaussian", flux_unit=scale)

    def exact():
        atoms = np.arange(5)[:, None]  # The channels' counts are independent, and Poisson.
        given = stats.norm.logpdf(y, 0, np.sqrt(1 + atoms * scale**2))
        return float(logsumexp(given + stats.poisson.logpmf(atoms, mean_count / n), axis=0).sum())

    return Case(model, exact)


FAMILIES: dict[str, Callable[[int], Case]] = {
    f"atoms_{family.__name__}": family
    for family in (source, period, burst, line, shared_width_line, counted_line, hot_channels)
}
