"""Each quantile against its distribution function in high precision, out to 200 sd."""

import mpmath as mp
import numpy as np
import pytest

import marglik as ml

LATENTS = np.array([-200, -90, -36, -20, -12.2, -8.5, -5.1, -1.3, -0.2, 1e-3])
LATENTS = np.concatenate([LATENTS, -LATENTS])


def gamma(a, x):
    below = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
    return below, mp.gammainc(a, x, regularized=True)


def beta(a, b, x, rest):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, rest, regularized=True)


def student(df, t):
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return (tail, 1 - tail) if t < 0 else (1 - tail, tail)


def normal(x):
    return mp.ncdf(x), mp.ncdf(-x)


def truncated(x, a, b):
    def mass(low, high):
        return mp.ncdf(-low) - mp.ncdf(-high) if low > 0 else mp.ncdf(high) - mp.ncdf(low)

    with mp.workdps(400):
        return mass(a, x()) / mass(a, b), mass(x(), b) / mass(a, b)


# The prior, the probabilities below and above x, and the latents that floats can follow.
CASES = [
    (ml.Normal(1, 2), lambda x: normal((x - 1) / 2), -200, 200),
    (ml.LogNormal(1, 2), lambda x: normal((mp.log(x) - 1) / 2), -200, 200),
    (ml.Uniform(0, 3), lambda x: (x / 3, 1 - x / 3), -36, 5.1),
    (ml.Uniform(-3, 0), lambda x: (1 + x / 3, -x / 3), -5.1, 36),
    (ml.LogUniform(1, 100), lambda x: (mp.log10(x) / 2, 1 - mp.log10(x) / 2), -5.1, 5.1),
    (ml.Exponential(mean=3), lambda x: (-mp.expm1(-x / 3), mp.exp(-x / 3)), -36, 200),
    (ml.HalfNormal(2), lambda x: (mp.erf(x / mp.sqrt(8)), mp.erfc(x / mp.sqrt(8))), -36, 200),
    (ml.HalfCauchy(2), lambda x: (mp.atan(x / 2) * 2 / mp.pi, mp.atan(2 / x) * 2 / mp.pi), -36, 36),
    (ml.Cauchy(0, 2), lambda x: (mp.atan2(2, -x) / mp.pi, mp.atan2(2, x) / mp.pi), -36, 36),
    (ml.Gamma(0.01, rate=2), lambda x: gamma(mp.mpf(0.01), 2 * x), -1.3, 200),
    (ml.Gamma(3, rate=2), lambda x: gamma(3, 2 * x), -36, 200),
    (ml.Gamma(500, rate=2), lambda x: gamma(500, 2 * x), -200, 200),
    (ml.InverseGamma(40, scale=2), lambda x: gamma(40, 2 / x)[::-1], -200, 200),
    (ml.Chi(3, 2), lambda x: gamma(1.5, x * x / 8), -36, 200),
    (ml.Beta(0.5, 0.5), lambda x: beta(0.5, 0.5, x, 1 - x), -20, 1.3),
    (ml.Beta(50, 2000), lambda x: beta(50, 2000, x, 1 - x), -200, 200),
    (ml.StudentT(3), lambda x: student(mp.mpf(3), x), -36, 36),
    (ml.StudentT(100, 0, 2), lambda x: student(mp.mpf(100), x / 2), -200, 200),
    (ml.TruncatedNormal(1, 2, 0), lambda x: truncated(lambda: (x - 1) / 2, -0.5, mp.inf), -36, 200),
    (ml.TruncatedNormal(-50, 1, 0, 1), lambda x: truncated(lambda: x + 50, 50, 51), -36, 8.5),
    (ml.TruncatedNormal(0, 2**20, 0, 1), lambda x: truncated(lambda: x / 2**20, 0, 2**-20), -36, 5),
]


@pytest.mark.parametrize(
    ("prior", "tails", "first", "last"), CASES, ids=[repr(c[0]) for c in CASES]
)
def test_quantile_has_the_tail_probability_of_its_latent(prior, tails, first, last):
    z = LATENTS[(first <= LATENTS) & (last >= LATENTS)]
    x = prior.from_latent(z[:, None])
    with mp.workdps(40):
        found = [float(mp.log(tails(mp.mpf(v))[int(w > 0)])) for v, w in zip(x, z, strict=True)]
        wanted = [float(mp.log(mp.ncdf(-abs(w)))) for w in z]
    np.testing.assert_allclose(found, wanted, rtol=1e-9)
    np.testing.assert_allclose(prior.to_latent(x)[:, 0], z, rtol=1e-9, atol=1e-9)
    assert not prior.beyond_limit(z[:, None]).any()


@pytest.mark.parametrize("prior", [case[0] for case in CASES], ids=repr)
def test_values_stay_finite_ordered_and_inside_the_support(prior):
    z = np.concatenate([[-1e4], np.linspace(-250, 250, 2001), [1e4]])
    x = prior.from_latent(z[:, None])
    low, high = prior._support()
    assert ((x > low) & (x < high)).all()
    assert (x[1:] >= x[:-1]).all()


def test_a_clamp_is_reported():
    z = np.array([[-40.0], [-30], [7], [8.5]])
    assert ml.Uniform(0, 1).beyond_limit(z)[:, 0].tolist() == [True, False, False, True]


def test_wide_uniform_is_precise_in_the_middle():
    z = np.array([1e-30, -3e-12, 2e-7])
    x = ml.Uniform(-1e6, 1e6).from_latent(z[:, None])
    np.testing.assert_allclose(x, [float(1e6 * mp.erf(w / mp.sqrt(2))) for w in z], rtol=1e-14)


@pytest.mark.parametrize("mean", [0.01, 10, 5000, 1e7])
def test_poisson_far_out(mean):
    z = np.array([-60, -3, 0.3, 4, 60, 200])
    k = ml.Poisson(mean).from_latent(z[:, None])
    np.testing.assert_array_equal(k, ml.Poisson([mean] * 6).from_latent(z[None])[0])
    for count, latent in zip(k.tolist() if mean < 1e4 else [], z, strict=False):
        side = int(latent < 0)
        ends = [gamma(c, mp.mpf(mean))[side] if c else 1 - side for c in (count, count + 1)]
        assert min(ends) <= mp.ncdf(-abs(latent)) <= max(ends)
