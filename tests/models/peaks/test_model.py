import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models._peaks.review import is_saturated

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")

X = np.linspace(0, 10, 60)


def gaussian(x, centre, width):
    return 0.5 ** (4 * ((x - centre) / width) ** 2)


def lorentzian(x, centre, width):
    return 1 / (1 + 4 * ((x - centre) / width) ** 2)


def noise(seed=0, size=60):
    return np.random.default_rng(seed).normal(size=size)


def likely(result):
    return [each for each in result.components("peaks") if each.probability > 0.5]


def command(path, *flags):
    words = [sys.executable, "-m", "marglik", "peaks", str(path), "--seed=0", *flags]
    return subprocess.run(words, capture_output=True, text=True)


def test_a_small_spectrum_against_runs_with_a_fixed_count():
    y = 2 + 5 * gaussian(X, 3, 1) + 1.8 * gaussian(X, 7, 1) + noise()
    model = ml.models.peaks(X, y, noise=1, baseline=0, widths=(0.5, 2), height=4, count=range(3))

    def log_likelihood(p):
        mock = p["baseline"]
        if "centre" in p:
            centre, width, height = (p[name][..., None] for name in ("centre", "width", "height"))
            mock = mock + (height * gaussian(X, centre, width)).sum(axis=1)
        return stats.norm.logpdf(y - mock).sum(axis=1)

    def fixed(k):
        prior = {"baseline": model.prior["baseline"]}
        if k:
            prior["centre"] = ml.Uniform(0, 10, shape=k)
            prior["width"] = ml.LogUniform(0.5, 2, shape=k)
            prior["height"] = ml.Exponential(mean=4, shape=k)
        return ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), tol=0.02, rng=k)

    runs = [fixed(k) for k in range(3)]
    log_z = [run.log_z for run in runs]
    result = ml.evidence(model, tol=0.03, rng=0)
    error = np.hypot(result.log_z_error, max(run.log_z_error for run in runs))
    assert result.trusted
    assert result.log_z == pytest.approx(special.logsumexp(log_z) - np.log(3), abs=4 * error)
    found = result.count_probabilities("peaks")
    assert [found.get(k, 0) for k in range(3)] == pytest.approx(special.softmax(log_z), abs=0.04)


@pytest.mark.parametrize("shape", ["lorentzian", "voigt"])
def test_a_line_is_measured_in_the_users_units(shape):
    x, y = 5e-7 + 1e-9 * X, 1e4 * (3 + 40 * lorentzian(X, 4, 1.2) + noise())
    result = ml.evidence(
        ml.models.peaks(x[::-1], y[::-1], shape=shape, baseline=0, count=1), tol=0.3, rng=0
    )
    (line,) = likely(result)
    for name, truth in {"centre": 5.04e-7, "width": 1.2e-9, "height": 4e5}.items():
        assert abs(line.mean[name] - truth) < 4 * line.sd[name] < truth


@pytest.mark.slow
def test_poisson_counts_on_a_falling_background():
    y = np.random.default_rng(0).poisson(8 * np.exp(-X / 5) + 25 * gaussian(X, 6, 0.8))
    result = ml.evidence(ml.models.peaks(X, y, noise="poisson", baseline=1), tol=0.3, rng=0)
    assert result.trusted
    (line,) = likely(result)
    assert line.mean["centre"] == pytest.approx(6, abs=0.15)


def test_a_count_at_its_limit_is_untrusted_and_named():
    y = sum(30 * gaussian(X, centre, 0.6) for centre in (2, 4, 6, 8)) + noise()
    result = ml.evidence(ml.models.peaks(X, y, noise=1, baseline=None, max_count=2), tol=0.3, rng=0)
    assert not result.trusted
    assert [each.code for each in result.warnings if each.blocks_trust] == ["too_many_peaks"]


def test_noise_alone_has_no_peaks():
    result = ml.evidence(ml.models.peaks(X, noise()), tol=0.3, rng=0)
    assert result.trusted
    assert result.count_probabilities("peaks")[0] > 0.5


def test_errors_that_are_too_small_are_noticed():
    model = ml.models.peaks(X, noise(), noise=0.4, baseline=0, count=range(3))
    result = ml.evidence(model, tol=0.3, rng=0)
    assert "excess_scatter" in [caveat.code for caveat in result.warnings]


@pytest.mark.slow
def test_the_command_finds_the_two_peaks_of_nist_gauss3(data_file):
    done = command(data_file("nist_gauss3.csv"), "--json")
    assert done.returncode == 0, done.stderr
    (model,) = json.loads(done.stdout)["models"]
    assert model["count_probabilities"]["2"] > 0.5
    centres = [each["centre"] for each in model["components"] if each["probability"] > 0.5]
    assert centres == pytest.approx([111.64, 147.76], abs=1.5)  # NIST's certified values


def test_the_raman_spectrum_gets_the_noise_warning(data_file):
    x, y = np.loadtxt(data_file("raman_ls4_glass.csv"), delimiter=",", skiprows=1).T
    result = ml.evidence(ml.models.peaks(x, y), tol=1, rng=0, max_calls=50_000)
    assert "correlated_noise" in [caveat.code for caveat in result.warnings]
    assert not result.trusted


def test_the_command_prints_the_count_the_peaks_and_the_priors(tmp_path):
    table = pd.DataFrame({"sd": 1.0, "nm": 500 + X, "flux": 30 * gaussian(X, 4, 1) + noise()})
    table.to_csv(tmp_path / "line.csv", index=False)
    done = command(tmp_path / "line.csv", "--errors=sd", "--baseline=none", "--range", "501", "509")
    assert done.returncode == 0, done.stderr
    assert "'flux' against 'nm'" in done.stderr
    for expected in ["number of peaks: 1", "centre", "LogUniform", "trusted"]:
        assert expected in done.stdout


def test_binning_keeps_counts_whole_and_shrinks_errors():
    x, y, sd = np.arange(21.0), np.arange(21) % 3, np.resize([3, 4], 21)
    means = ml.models.peaks(x, y, noise=sd, bin_size=2)
    assert (means.data_x[0], means.data[0], means.predict.error_bars[0]) == (0.5, 0.5, 2.5)
    counts = ml.models.peaks(x, y, noise="poisson", bin_size=2)
    assert counts.data[:3].tolist() == [1, 2, 3]
    assert "last 1 of 21" in counts.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.ones(60)}, "Every y is 1"),
        ({"y": np.ones(5)}, "60 numbers"),
        ({"x": X // 5}, "10 different x"),
        ({"shape": "sinc"}, "one of"),
        ({"noise": "poisson"}, "raw counts"),
        ({"noise": "pink"}, "poisson"),
        ({"noise": -1}, "above 0"),
        ({"baseline": 1.5}, "degree"),
        ({"widths": (2, 1)}, "least < most"),
        ({"height": 0}, "height"),
        ({"width_law": "equal"}, "free, shared, smooth"),
        ({"x_range": (20, 30)}, "they run from 0 to 10"),
        ({"bin_size": 0}, "bin size"),
        ({"noise": "poisson", "dips": True}, "Dips need Gaussian"),
        ({"names": "keV"}, "names must list"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ml.InputError, match=message):
        ml.models.peaks(**{"x": X, "y": noise()} | options)


def review_codes(y, mock, **options):
    """The verdict on a given fit, with no run."""
    review = ml.models.peaks(np.linspace(0, 10, len(y)), y, **options).review
    faults = review.check_data()
    return [caveat.code for caveat in faults + review.check_fit(mock, bool(faults))]


def test_counts_taken_for_even_noise_are_noticed_though_the_peak_is_overfitted():
    mean = 0.5 + 12 * gaussian(X, 5, 1)
    y = np.random.default_rng(0).poisson(mean)
    assert review_codes(y, np.where(mean > 1, y, mean)) == ["uneven_noise"]
    assert review_codes(y, mean, noise="poisson") == []
    faint = 1000 + 12 * gaussian(X, 5, 1)
    assert review_codes(np.random.default_rng(0).poisson(faint), faint) == []


def test_noise_that_grows_with_the_signal_is_noticed():
    mean = 1 + 50 * gaussian(X, 5, 1)
    y = mean + 0.3 * np.sqrt(mean) * noise(1)
    assert review_codes(y, mean) == ["uneven_noise"]
    assert review_codes(y, mean, noise=0.3 * np.sqrt(mean)) == []


@pytest.mark.parametrize(
    "mean",
    [0 * X, 100 + 30 * gaussian(X, 5, 1), -20 * (X - 5) ** 2, 99 * np.exp(-X) + gaussian(X, 2, 1)],
)
def test_sound_spectra_seldom_raise_an_alarm(mean):
    assert sum(bool(review_codes(mean + noise(seed), mean)) for seed in range(100)) <= 2


def test_overdispersed_counts_and_a_saturated_line_are_noticed():
    mean = 20 + 200 * gaussian(X, 5, 1)
    counts = np.random.default_rng(0).poisson(mean)
    assert review_codes(4 * counts, 4 * mean, noise="poisson") == ["excess_scatter"]
    assert review_codes(np.minimum(mean + noise(), 150), np.minimum(mean, 150)) == ["saturated"]


@pytest.mark.parametrize("sd", [1, 2, 5])
def test_whole_numbers_that_tie_by_chance_are_not_saturated(sd):
    spectra = np.random.default_rng(0).normal(20 * sd * gaussian(X, 5, 2), sd, (2000, len(X)))
    assert sum(map(is_saturated, spectra.round())) <= 4
    assert all(map(is_saturated, np.minimum(spectra.round(), 10 * sd)))


def test_data_without_noise_raise_no_alarm():
    y = 10 * gaussian(X, 5, 1)
    assert review_codes(y, y * (1 + 1e-8)) == []


@pytest.mark.slow
def test_dips_are_noticed_and_can_be_counted(tmp_path):
    mean = 50 + X - 20 * gaussian(X, 4, 0.7)
    assert review_codes(mean + noise(), mean) == ["dips"]
    pd.DataFrame({"x": X, "y": mean + noise()}).to_csv(tmp_path / "dip.csv", index=False)
    done = command(tmp_path / "dip.csv", "--dips", "--baseline=1", "--count=0-2", "--json")
    assert done.returncode == 0, done.stderr
    (model,) = json.loads(done.stdout)["models"]
    (line,) = [each for each in model["components"] if each["probability"] > 0.5]
    assert (line["centre"], line["height"]) == pytest.approx((4, 20), rel=0.1)


def test_the_legend_leaves_room_for_the_multiplier_of_tiny_units():
    y = 1e-18 * (noise() + 9 * gaussian(X, 4, 1))
    result = ml.evidence(ml.models.peaks(X, y, baseline=0), rng=0, max_calls=20_000)
    ax = ml.report.plot_components(result)
    ax.figure.draw_without_rendering()
    multiplier = ax.yaxis.get_offset_text()
    assert multiplier.get_text()
    assert not multiplier.get_window_extent().overlaps(ax.get_legend().get_window_extent())
