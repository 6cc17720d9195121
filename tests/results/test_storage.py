import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.results.files.archive import read_archive, write_archive
from marglik.results.posterior import Posterior
from tests.results import made, polynomials

# Files as releases wrote them, which are never made again.
SAMPLES = Path(__file__).with_name("samples")
SAMPLE = SAMPLES / "format-1.mlk"


@pytest.mark.parametrize(
    "make",
    [
        made.mixed_result,
        made.atoms_result,
        made.cut_short,
        made.null_result,
        lambda: made.gaussian_result().with_prior({"mu": ml.Uniform(0.9, 1.1)}),
    ],
)
def test_everything_survives(make, tmp_path):
    result = make()
    result.save(tmp_path / "a.mlk")
    loaded = ml.load(tmp_path / "a.mlk")
    assert (loaded.summary(), loaded.to_json()) == (result.summary(), result.to_json())
    np.testing.assert_equal(dict(loaded.diagnostics), dict(result.diagnostics))
    for name, values in result.posterior.values.items():
        back = loaded.posterior.values[name]
        if isinstance(values, np.ndarray):
            np.testing.assert_array_equal(back, values, strict=True)
        else:
            np.testing.assert_equal((dict(back), back.active), (dict(values), values.active))
    loaded.save(tmp_path / "b.mlk")
    assert (tmp_path / "a.mlk").read_bytes() == (tmp_path / "b.mlk").read_bytes()


def test_labels_are_stored_without_pickles(tmp_path):
    labels = np.array(["up", None, "up"], dtype=object)
    result = replace(
        made.bare(0.0), posterior=Posterior({"state": labels}, np.zeros(3), np.zeros(3))
    )
    result.save(tmp_path / "run.mlk")
    loaded = ml.load(tmp_path / "run.mlk")
    assert loaded.posterior.values["state"].tolist() == labels.tolist()
    assert "up (66.7%)" in loaded.summary()


def test_the_sample_of_format_1_still_loads():
    comparison = ml.load(SAMPLE)
    assert comparison.model_prior == {"plain": 0.5, "wider": 0.25, "atoms": 0.25}
    plain, wider, atoms = comparison.results.values()
    assert abs(plain.log_z - made.gaussian_log_z(1, 2, 1)) < 4 * plain.log_z_error
    assert wider.with_prior({"mu": ml.Normal(0, 1)}).log_z == pytest.approx(plain.log_z)
    assert [caveat.code for caveat in wider.warnings] == ["assumes_no_new_mode"]
    assert list(atoms.count_probabilities("peaks")) == [0, 1, 2, 3]
    assert atoms.priors["peaks"].prior.max_count == 3


def test_format_1_keeps_dependent_priors_constraints_and_mocks(tmp_path):
    path = SAMPLES / "format-1-dependent.mlk"
    assert read_archive(path, "results").version == 1
    ml.load(path).save(tmp_path / "again.mlk")
    table = ml.load(tmp_path / "again.mlk")
    assert table.to_json() == ml.load(path).to_json()
    groups, y = table["groups"], [1.0, 2.0, 0.5]
    narrower = groups.with_prior({"effect": lambda p: ml.Normal(p["mean"], 0.8, shape=3)})
    for result, sd in ((groups, 1), (narrower, 0.8)):
        exact = stats.multivariate_normal(cov=1 + (1 + sd**2) * np.eye(3)).logpdf(y)
        assert result.trusted
        assert abs(result.log_z - exact) < 4 * result.log_z_error
    assert (groups.data.tolist(), groups.mock_band.shape) == (y, (2, 3))
    assert all(words in groups.summary() for words in ("gap", "Effects are in metres."))
    assert table["positive"].constraint is not None
    ml.report.write_report(table, tmp_path / "report.html")


@pytest.mark.usefixtures("_polynomials_are_ready_made")
def test_the_sample_of_format_2_still_loads():
    assert read_archive(SAMPLES / "format-2.mlk", "results").version == 2
    ready, plain = ml.load(SAMPLES / "format-2.mlk").results.values()
    mean, sd = polynomials.predicted(polynomials.simulated((1, 2, 1.5)), 1, [2.0])
    assert ready.predict([2.0]).mean == pytest.approx(mean, abs=0.1 * sd[0])
    assert list(ready.to_frame().index) == ["c[level]", "c[slope]"]
    assert (ready.fit.is_poor, plain.fit.is_poor) == (True, True)
    assert ready.with_prior({"c": ml.Normal(0, 30, shape=2)}).trusted


@pytest.mark.parametrize(
    ("sample", "truth"),
    [
        ("fit-expression", lambda t, _: 5 * np.exp(-0.6 * t)),
        ("fit-shape", lambda t, _: 5 * np.exp(-0.6 * t)),
        ("regress-poisson", lambda t, _: np.exp(3 + 0.2 * t)),
        ("regress-linear", lambda t, group: 1 + 2 * t + 3 * (group == "b")),
    ],
)
def test_samples_that_the_commands_saved_still_predict(sample, truth):
    """Each was fitted to 24 rows, simulated about `truth`."""
    table = ml.load(SAMPLES / f"format-2-{sample}.mlk")
    new = {"t": np.array([0.5, 2.0, 7.0]), "group": np.array(["b", "a", "b"]), "dy": 0.05}
    mean, datum = table.predict(new), table.predict(new, observations=True)
    expected = truth(new["t"], new["group"])
    assert (abs(mean.mean - expected) < 4 * mean.sd).all()
    assert (mean.sd < 0.1 * expected).all()
    assert (datum.sd > mean.sd).all()
    assert not table[table.best].fit.is_poor


def test_damage_is_reported_or_harmless(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "run.mlk"
    expected = ml.load(SAMPLE)
    expected.save(tmp_path / "expected.mlk")
    rng, messages = np.random.default_rng(0), []
    for place in rng.integers(len(whole), size=40):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                ml.load(path).save(path)
            except ml.InputError as error:
                messages.append(str(error))
            else:
                assert path.read_bytes() == (tmp_path / "expected.mlk").read_bytes()
    assert len(messages) > 60
    assert all("run.mlk" in message for message in messages)


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [("results", 3, "upgrade"), ("checkpoint", 1, "checkpoint file"), ("results", 1, "damaged")],
)
def test_other_archives_are_refused(kind, version, message, tmp_path):
    write_archive(tmp_path / "run.mlk", kind, version, {}, {})
    with pytest.raises(ml.InputError, match=message):
        ml.load(tmp_path / "run.mlk")


def test_a_pickled_member_is_never_unpickled(tmp_path):
    write_archive(tmp_path / "run.mlk", "test", 1, {}, {})
    with (
        zipfile.ZipFile(tmp_path / "run.mlk", "a") as archive,
        archive.open("x.npy", "w") as member,
    ):
        np.save(member, np.array([{}], dtype=object))
    with pytest.raises(ml.InputError, match="damaged"):
        read_archive(tmp_path / "run.mlk", "test")


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(ml.InputError, match="No such file"):
        ml.load(tmp_path / "absent.mlk")
    with pytest.raises(ml.InputError, match="folder"):
        made.bare(0.0).save(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    made.bare(1.0).save(tmp_path / "run.mlk")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ml.InputError, match="No space"):
        made.bare(2.0).save(tmp_path / "run.mlk")
    assert ml.load(tmp_path / "run.mlk").log_z == 1
    assert [path.name for path in tmp_path.iterdir()] == ["run.mlk"]
