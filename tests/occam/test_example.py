import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.commands.occam import Distance
from marglik.cli.main import app
from marglik.occam import murray, ordering

WINNERS = dict(zip("abcdefgh", ["H3", "H1", "H1", "H2", "H3", "H3", "H2", "H0"], strict=True))


def command(*arguments):
    return CliRunner().invoke(app, ["occam", *map(str, arguments)])


def test_every_evidence_matches_the_reference(table, exact):
    for name in exact:
        np.testing.assert_allclose(table.evidence[name], exact[name], rtol=1e-4)
        assert table.relative_error[name].max() <= 1e-5
    for evidence in table.evidence.values():
        assert evidence.sum() == pytest.approx(1, abs=1e-12)


def test_winners_and_entropies(table):
    for letter, row in murray.marked_rows().items():
        assert murray.winners(table, row) == [WINNERS[letter]]
    family = murray.select(table, murray.H_MODELS)
    assert list(family.wins.values()) == [438, 16, 20, 38]
    assert list(family.entropy.values()) == pytest.approx([9, 5.492, 5.290, 5.722], abs=5e-4)


@pytest.mark.parametrize(
    ("figure", "names", "precision"),
    [("2ii", murray.H_MODELS, 4e-4), ("2iii", murray.M_MODELS, 8e-4)],
)
def test_all_published_positions(table, reference_folder, figure, names, precision):
    published = np.loadtxt(reference_folder / f"figure_{figure}.csv", delimiter=",")
    assert len(published) == 90
    evidence = np.column_stack([table.evidence[name] for name in names[1:]])
    order = murray.plotted_order(table, names)
    np.testing.assert_allclose(evidence[order[:90]], published, atol=precision)
    signed = murray.plotted_order(table, names, "signed")
    assert abs(evidence[signed[:90]] - published).max() > 0.05


def test_the_order_needs_no_knowledge_of_the_symmetries(table):
    models = ml.occam.example_models()
    general = ml.occam.tabulate({name: models[name] for name in murray.H_MODELS}, rng=1)
    np.testing.assert_array_equal(general.order(), murray.plotted_order(table, murray.H_MODELS))
    evidence = np.column_stack([table.evidence[name] for name in murray.H_MODELS])
    assert len(ordering.merge_ties(evidence)[1]) == 37


@pytest.mark.parametrize("letter", murray.MARKED)
def test_the_engine_agrees_on_the_marked_data_sets(table, letter):
    row = murray.marked_rows()[letter]
    models = ml.occam.example_models()
    for name in murray.H_MODELS:
        result = ml.evidence(models[name].given(table.data_sets[row]), tol=0.02, rng=row)
        assert result.trusted
        assert abs(result.log_z - np.log(table.evidence[name][row])) < 4 * result.log_z_error + 1e-9


def test_simple_monte_carlo_reports_its_errors(exact):
    table = murray.example_table(names=["H1", "H3", "M3"], samples=200_003)
    for name in table.names:
        assert table.evidence[name].sum() == pytest.approx(1)
        assert (abs(table.evidence[name] - exact[name]) < 5 * table.error[name]).all()
    np.testing.assert_array_equal(table.evidence["H3"], table.evidence["M3"])
    # P(D | w) is nearly 0 or 1 for (a), so its variance is just under a coin's.
    coin = np.sqrt(exact["H3"].iloc[0] * (1 - exact["H3"].iloc[0]) / 200_003)
    assert 0.8 * coin < table.error["H3"][0] < coin


def test_narrow_priors_tend_to_h0_and_vague_ones_are_not_vague(table):
    narrow = murray.example_table(1e-3, murray.H_MODELS)
    np.testing.assert_allclose(narrow.evidence["H3"], 1 / 512, rtol=1e-4)
    assert murray.separable().sum() == 58
    assert table.evidence["H3"][murray.separable()].sum() > 0.95
    indistinct = murray.example_table(1e-9, murray.H_MODELS)
    np.testing.assert_allclose(indistinct.recovery.rate, 0.25)


def test_the_other_models_without_parameters(table):
    assert table.evidence["eight"][list(murray.marked_rows().values())] == pytest.approx(1 / 8)
    by_count = np.bincount(table.data_sets.sum(axis=1), table.evidence["count"])
    assert by_count == pytest.approx([0.1] * 10)


def test_the_command_writes_the_table_and_figures(tmp_path, table, exact):
    folder = tmp_path / "new" / "folder"
    done = command("--out", folder)
    assert done.exit_code == 0, done.output
    assert "5.722" in done.stdout
    written = pd.read_csv(folder / "evidence.csv")
    assert list(written) == ["labeling", *murray.H_MODELS, *murray.M_MODELS]
    expected = exact.iloc[murray.plotted_order(table, murray.H_MODELS)]
    assert list(written["labeling"]) == list(expected.index)
    np.testing.assert_allclose(written[list(expected)], expected, rtol=1e-4)
    for name in (
        "figure_2i",
        "figure_2ii",
        "figure_2iii",
        "figure_3",
        "prior_sd",
        "zero_parameters",
    ):
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_json_with_monte_carlo():
    document = json.loads(command("--json", "--samples", "2e4", "--prior-sd", "0.5").stdout)
    assert (document["samples"], document["prior_sd"]) == (20_000, 0.5)
    assert sum(document["recovery"]["H"]["rate"]["H2"].values()) == pytest.approx(1)
    assert document["marked"][0]["best"] == ["H3"]


@pytest.mark.parametrize(
    "arguments",
    ["--prior-sd 0", "--prior-sd nan", "--samples 3", "--method quadrature --samples 100"],
)
def test_bad_options_are_refused(arguments):
    done = command(*arguments.split())
    assert done.exit_code == 2
    assert "Error:" in done.stderr


def test_the_command_offers_every_distance():
    assert tuple(Distance) == ordering.DISTANCES
