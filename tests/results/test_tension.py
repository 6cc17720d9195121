import numpy as np
import pytest
from scipy import stats

import marglik as ml
from tests.results import made

pytestmark = pytest.mark.filterwarnings("error")


def run(readings, sd=1.0, prior_sd=20.0, seed=0, name="x"):
    """Each row reads every element of x, with normal noise. Also gives the exact moments."""
    y = np.array(readings, dtype=float)
    n, size = y.shape
    model = ml.Model(
        {name: ml.Normal(0, prior_sd, shape=size)},
        lambda p: stats.norm.logpdf(y, p[name][:, None], sd).sum(axis=(1, 2)),
        vectorized=True,
        data=y,
    )
    variance = 1 / (n / sd**2 + 1 / prior_sd**2)
    mean = variance * y.sum(axis=0) / sd**2
    log_z = stats.multivariate_normal(cov=sd**2 * np.eye(n) + prior_sd**2).logpdf(y.T).sum()
    shrink = n * variance / sd**2
    fit = stats.norm.logpdf(y, mean, sd).sum() - size * shrink / 2
    d = size * shrink**2 + 2 * shrink * n * np.square(y.mean(axis=0) - mean).sum() / sd**2
    return ml.evidence(model, rng=seed), np.array([log_z, fit, d])


def compared(first, second, seed=0):
    sets = enumerate(([first], [second], [first, second]))
    results, exact = zip(*(run(each, seed=3 * seed + at) for at, each in sets), strict=True)
    return ml.tension(*results), (exact[2] - exact[0] - exact[1]) * [1, 1, -1]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([0.0], [0.7], "no tension"),
        ([0.0, 1.0], [3.0, 4.0], "moderate tension"),
        ([0.0, 0.0, 0.0], [7.0, 1.0, -2.0], "strong tension"),
    ],
)
def test_normal_readings_match_the_closed_form(first, second, words):
    found, (log_r, log_s, d) = compared(first, second)
    p = stats.chi2.sf(d - 2 * log_s, d)
    exact = {"log_ratio": log_r, "log_information": log_r - log_s, "log_suspiciousness": log_s}
    exact |= {"dimensionality": d, "sigma": stats.norm.isf(p / 2)}
    for name, value in exact.items():
        error = getattr(found, f"{name}_error")
        assert abs(getattr(found, name) - value) < 4 * error < 2
    # Under a wide prior, it is the usual test of a difference.
    gap = np.square(np.subtract(first, second)).sum() / 2
    assert p == pytest.approx(stats.chi2.sf(gap, len(first)), rel=0.1)
    assert words in str(found)
    assert found.to_json()["trusted"]


def test_a_gap_too_large_for_a_p_value_still_has_its_sigma():
    sets = ([[-3.0]], [[3.0]], [[-3.0], [3.0]])
    found = ml.tension(*(run(each, sd=0.1)[0] for each in sets))
    assert (found.p_value, found.sigma) == (0, pytest.approx(60 / 2**0.5, abs=0.1))


def test_data_sets_with_nothing_in_common_have_no_p_value():
    (first, _), (second, _) = run([[0.0]]), run([[5.0]], name="y")
    joint = ml.Model(
        {"x": ml.Normal(0, 20, shape=1), "y": ml.Normal(0, 20, shape=1)},
        lambda p: stats.norm.logpdf(0, p["x"][:, 0]) + stats.norm.logpdf(5, p["y"][:, 0]),
        vectorized=True,
    )
    found = ml.tension(first, second, ml.evidence(joint, rng=1))
    assert abs(found.log_ratio) < 4 * found.log_ratio_error
    assert np.isnan(found.p_value)
    assert "no parameter in common" in str(found)


def test_runs_that_do_not_belong_together_are_refused_or_doubted():
    (one, _), (both, _) = run([[0.0]]), run([[0.0], [1.0]])
    for runs, message in [
        ((one, run([[1.0]], prior_sd=5)[0], both), "needs one prior"),
        ((both, one, one), "given last"),
        ((one, one, made.gaussian(ml.Normal(0, 1))), "joint is a Model"),
        ((one, made.cut_short(), both), "no posterior draws"),
    ]:
        with pytest.raises(ml.InputError, match=message):
            ml.tension(*runs)
    with pytest.warns(ml.UntrustedResultWarning):
        found = ml.tension(one, one, both.with_caveats(ml.Caveat("lost", "Lost.", "Search.")))
    assert "cannot show" in found.explain()
