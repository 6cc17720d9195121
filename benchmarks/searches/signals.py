"""Blind searches with a fixed set of parameters, from barely detectable to loud.

Each function makes one instance from a seed. The noise has a standard deviation of one.
"""

from dataclasses import dataclass
from math import log, pi

import numpy as np
from scipy import special

import marglik as ml
from benchmarks.searches import grid
from benchmarks.suite.case import LOG_2PI, Case

GRID_ERROR = 0.002
TIMES = 48  # observations of a periodic signal


def between(rng, low, high):
    return float(np.exp(rng.uniform(log(low), log(high))))


def loudness(rng, faintest=3.5):
    """The signal-to-noise ratio."""
    return between(rng, faintest, 25)


@dataclass
class Templates:
    """Data, and `shapes(theta)`: the rows that each point touches, and its (n, k, rows) basis."""

    y: np.ndarray
    shapes: object

    @classmethod
    def observing(cls, rng, size, shapes, theta, amplitudes, snr):
        rows, basis = shapes(np.array([theta], float))
        signal, y = np.asarray(amplitudes) @ basis[0], rng.normal(size=size)
        y[rows if isinstance(rows, slice) else rows[0]] += snr * signal / np.linalg.norm(signal)
        return cls(y, shapes)

    @property
    def log_null(self):
        return -0.5 * (self.y @ self.y + len(self.y) * LOG_2PI)

    def likelihood(self, theta, amplitudes):
        """A log likelihood, given how to read each from the parameters."""
        log_null = self.log_null

        def log_likelihood(p):
            rows, basis = self.shapes(np.column_stack(theta(p)))
            signal = np.einsum("nk,nkr->nr", np.column_stack(amplitudes(p)), basis)
            return log_null + (signal * (self.y[rows] - signal / 2)).sum(axis=1)

        return log_likelihood

    def exact(self, summed, ranges, elements, log_prior=None):
        """`summed(pull, gram)` integrates the amplitudes out. The prior is uniform by default."""
        log_uniform = -np.log(np.ptp(ranges, axis=1)).sum()

        def log_f(theta):
            rows, basis = self.shapes(theta)
            pull = (basis * self.y[rows][..., None, :]).sum(axis=2)
            log_p = log_prior(theta) if log_prior else log_uniform
            return summed(pull, basis @ basis.swapaxes(1, 2)) + log_p

        return lambda: self.log_null + grid.log_integral(log_f, ranges, elements)


def case(prior, log_likelihood, exact):
    return Case(lambda: ml.Model(prior, log_likelihood, vectorized=True), exact, GRID_ERROR)


def normal(sd):
    return lambda pull, gram: grid.normal_amplitudes(pull, gram, sd)


def half_normal(sd):
    return lambda pull, gram: grid.half_normal_amplitude(pull, gram, sd)


def quadratures(cycles):
    angle = (2 * pi * (cycles - np.round(cycles))).astype(np.float32)
    return np.stack([np.cos(angle), np.sin(angle)], axis=1).astype(float)


def sinusoids(t):
    def shapes(theta):
        return slice(None), np.hstack([quadratures(np.outer(f, t)) for f in theta.T])

    return shapes


def polar(sd):
    """A Rayleigh amplitude and a uniform phase are two normal amplitudes."""
    return {"amplitude": ml.Chi(2, scale=sd), "phase": ml.Angle()}


def cartesian(p):
    return p["amplitude"] * np.cos(p["phase"]), p["amplitude"] * np.sin(p["phase"])


def frequency(seed):
    rng = np.random.default_rng([1, seed])
    top, t = between(rng, 100, 1e5), rng.random(TIMES)
    truth = [rng.uniform(1, top)], rng.normal(size=2), loudness(rng)
    data = Templates.observing(rng, TIMES, sinusoids(t), *truth)
    prior = {"frequency": ml.Uniform(1, top), "a": ml.Normal(0, 2), "b": ml.Normal(0, 2)}
    log_l = data.likelihood(lambda p: [p["frequency"]], lambda p: [p["a"], p["b"]])
    return case(prior, log_l, data.exact(normal(2), [(1, top)], [top]))


def period(seed):
    """A log-uniform period, with an amplitude and a phase."""
    rng = np.random.default_rng([2, seed])
    top, t = between(rng, 100, 1e5), rng.random(TIMES) - 0.5
    truth = [between(rng, top / 30, top)], rng.normal(size=2), loudness(rng)
    data = Templates.observing(rng, TIMES, sinusoids(t), *truth)
    prior = {"period": ml.LogUniform(1 / top, 1 / 3), **polar(2)}
    log_l = data.likelihood(lambda p: [1 / p["period"]], cartesian)
    exact = data.exact(normal(2), [(3, top)], [top], lambda f: -np.log(f[:, 0] * log(top / 3)))
    return case(prior, log_l, exact)


def two_periods(seed):
    """In increasing order on odd seeds, and interchangeable on even ones."""
    rng = np.random.default_rng([3, seed])
    top, t = between(rng, 30, 150), rng.random(TIMES)
    truth = rng.uniform(1, top, 2), rng.normal(size=4), loudness(rng, 8)
    data = Templates.observing(rng, TIMES, sinusoids(t), *truth)
    frequencies = ml.Ordered(ml.Uniform(1, top), 2) if seed % 2 else ml.Uniform(1, top, shape=2)
    prior = {"f": frequencies, "a": ml.Normal(0, 2, shape=2), "b": ml.Normal(0, 2, shape=2)}
    log_l = data.likelihood(
        lambda p: p["f"].T, lambda p: [p[k][:, i] for i in (0, 1) for k in "ab"]
    )
    return case(prior, log_l, data.exact(normal(2), [(1, top)] * 2, [top] * 2))


def chirp(seed):
    rng = np.random.default_rng([4, seed])
    top, fastest, t = between(rng, 30, 500), between(rng, 20, 150), rng.random(TIMES) - 0.5

    def shapes(theta):
        return slice(None), quadratures(theta @ np.array([t, t**2]))

    truth = rng.uniform([1, 0], [top, fastest]), rng.normal(size=2), loudness(rng)
    data = Templates.observing(rng, TIMES, shapes, *truth)
    prior = {"frequency": ml.Uniform(1, top), "drift": ml.Uniform(0, fastest), **polar(2)}
    log_l = data.likelihood(lambda p: [p["frequency"], p["drift"]], cartesian)
    return case(prior, log_l, data.exact(normal(2), [(1, top), (0, fastest)], [top, fastest / 3]))


def transit(seed):
    rng = np.random.default_rng([5, seed])
    t, top, duty = rng.random(150), between(rng, 6, 20), rng.uniform(0.02, 0.04)

    def shapes(theta):
        cycles = np.outer(theta[:, 0], t) - theta[:, 1:]
        off = np.square((cycles - np.round(cycles)) / duty)
        return slice(None), -1 / (1 + off * off)[:, None]

    truth = rng.uniform([3, 0], [top, 1]), [1.0], loudness(rng)
    data = Templates.observing(rng, len(t), shapes, *truth)
    prior = {"orbits": ml.Uniform(3, top), "phase": ml.Uniform(0, 1), "depth": ml.HalfNormal(4)}
    log_l = data.likelihood(lambda p: [p["orbits"], p["phase"]], lambda p: [p["depth"]])
    return case(
        prior, log_l, data.exact(half_normal(4), [(3, top), (0, 1)], [top / duty, 1 / duty])
    )


def around(centres, reach):
    """The rows near each centre, and how far they are from it."""
    rows = np.round(centres).astype(int)[:, None] + np.arange(-reach, reach + 1)
    return rows, rows - centres[:, None]


def line(seed):
    rng = np.random.default_rng([6, seed])
    size = int(between(rng, 400, 4e5))

    def shapes(theta):
        rows, offsets = around(theta[:, 0], 9)
        return rows, np.exp(-0.5 * (offsets / 1.5) ** 2)[:, None]

    truth = [rng.uniform(10, size)], [1.0], loudness(rng)
    data = Templates.observing(rng, size + 10, shapes, *truth)
    prior = {"centre": ml.Uniform(10, size), "height": ml.HalfNormal(6)}
    log_l = data.likelihood(lambda p: [p["centre"]], lambda p: [p["height"]])
    return case(prior, log_l, data.exact(half_normal(6), [(10, size)], [size / 3]))


def line_of_unknown_width(seed):
    rng = np.random.default_rng([7, seed])
    size = int(between(rng, 300, 2e4))

    def shapes(theta):
        rows, offsets = around(theta[:, 0], 25)
        return rows, np.exp(-0.5 * (offsets / np.exp(theta[:, 1:])) ** 2)[:, None]

    truth = rng.uniform([30, 0], [size, log(5)]), [rng.choice([-1.0, 1.0])], loudness(rng)
    data = Templates.observing(rng, size + 30, shapes, *truth)
    prior = {
        "centre": ml.Uniform(30, size),
        "width": ml.LogUniform(1, 5),
        "height": ml.Normal(0, 5),
    }
    log_l = data.likelihood(lambda p: [p["centre"], np.log(p["width"])], lambda p: [p["height"]])
    return case(prior, log_l, data.exact(normal(5), [(30, size), (0, log(5))], [size / 2.5, 2]))


def source(seed):
    """A point source in an image, with a log-uniform flux."""
    rng = np.random.default_rng([8, seed])
    side = int(between(rng, 30, 250))

    def shapes(theta):
        (x, dx), (y, dy) = around(theta[:, 0], 4), around(theta[:, 1], 4)
        image = np.exp(-0.5 * dx**2)[:, :, None] * np.exp(-0.5 * dy**2)[:, None]
        rows = x[:, :, None] * (side + 5) + y[:, None]
        return rows.reshape(len(x), -1), image.reshape(len(x), 1, -1)

    def summed(pull, gram):
        flux, log_w = grid.log_uniform_nodes(0.3, 30, 160)
        return special.logsumexp(flux * (pull - flux * gram[:, 0] / 2) + log_w, axis=1)

    truth = rng.uniform(5, side, 2), [1.0], loudness(rng)
    data = Templates.observing(rng, (side + 5) ** 2, shapes, *truth)
    prior = {"position": ml.Uniform(5, side, shape=2), "flux": ml.LogUniform(0.3, 30)}
    log_l = data.likelihood(lambda p: p["position"].T, lambda p: [p["flux"]])
    return case(prior, log_l, data.exact(summed, [(5, side)] * 2, [side / 3] * 2))


def wavelet(seed):
    """A burst of oscillation at an unknown time and frequency."""
    rng = np.random.default_rng([9, seed])
    size = int(between(rng, 300, 2e4))

    def shapes(theta):
        rows, offsets = around(theta[:, 0], 24)
        return rows, np.exp(-0.5 * (offsets / 5) ** 2)[:, None] * quadratures(
            offsets * theta[:, 1:]
        )

    truth = rng.uniform([25, 0.1], [size, 0.4]), rng.normal(size=2), loudness(rng)
    data = Templates.observing(rng, size + 25, shapes, *truth)
    prior = {"time": ml.Uniform(25, size), "frequency": ml.Uniform(0.1, 0.4), **polar(4)}
    log_l = data.likelihood(lambda p: [p["time"], p["frequency"]], cartesian)
    return case(prior, log_l, data.exact(normal(4), [(25, size), (0.1, 0.4)], [size / 10, 5]))


def flare(seed):
    """A burst in Poisson counts over a known background."""
    rng = np.random.default_rng([10, seed])
    size, background = int(between(rng, 300, 3e4)), 2.0

    def shape(times):
        rows, offsets = around(times, 10)
        return rows, np.exp(-0.5 * (offsets / 1.8) ** 2)

    def gain(rows, signal):
        return (counts[rows] * np.log1p(signal / background) - signal).sum(axis=-1)

    rate, (rows, pulse) = np.full(size + 11, background), shape(rng.uniform(11, size, 1))
    rate[rows] += between(rng, 3, 40) * pulse
    counts = rng.poisson(rate)
    log_null = (counts * log(background) - background - special.gammaln(counts + 1)).sum()

    def log_likelihood(p):
        rows, pulse = shape(p["time"])
        return log_null + gain(rows, p["peak"][:, None] * pulse)

    def log_f(times):
        (rows, pulse), (peaks, log_w) = shape(times[:, 0]), grid.log_uniform_nodes(0.5, 100, 100)
        gains = np.array([gain(rows, peak * pulse) for peak in peaks])
        return special.logsumexp(gains.T + log_w, axis=1) - log(size - 11)

    prior = {"time": ml.Uniform(11, size), "peak": ml.LogUniform(0.5, 100)}
    exact = lambda: log_null + grid.log_integral(log_f, [(11, size)], [size / 4])  # noqa: E731
    return case(prior, log_likelihood, exact)


FAMILIES = {
    family.__name__: family
    for family in (
        *(frequency, period, two_periods, chirp, transit),
        *(line, line_of_unknown_width, source, wavelet, flare),
    )
}
