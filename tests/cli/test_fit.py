import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from marglik.cli.main import app

TABLE = Path(__file__).parents[2] / "examples" / "enzyme.csv"
HILL, PLAIN = "rate ~ hill(substrate)", "rate ~ michaelis_menten(substrate)"


def fit(*words, table=TABLE):
    return CliRunner().invoke(app, ["fit", *map(str, (table, *words)), "--seed", "0"])


def test_it_ranks_estimates_draws_and_predicts(tmp_path):
    figure, predicted = tmp_path / "fit.pdf", tmp_path / "predicted.csv"
    done = fit(PLAIN, HILL, "--errors", "error", "--figure", figure, "--predict", predicted)
    assert done.exit_code == 0
    assert done.stdout.splitlines()[1].startswith(HILL)
    for words in ("Vmax / (1 + (K / substrate)^n)", "LogUniform", "on 16 degrees of freedom"):
        assert words in " ".join(done.stdout.split())
    assert figure.read_bytes().startswith(b"%PDF")
    assert len(pd.read_csv(predicted)) == 19


def test_the_flags_that_it_offers_for_missing_priors_work():
    formula = "rate ~ V * substrate / (K + substrate)"
    stopped = fit(formula, "--errors", "1.5")
    assert stopped.exit_code == 2
    flags = shlex.split(" ".join(re.findall(r'--prior ".*"', stopped.stderr)))
    document = json.loads(fit(formula, "--errors", "1.5", "--json", *flags).stdout)
    offered = [float(each) for each in re.findall(r"best fit (\S+)", stopped.stderr)]
    assert list(document["models"][0]["best_fit"].values()) == pytest.approx(offered, rel=1e-3)
    assert document["fit"]["is_poor"]


def test_noise_models_compare_on_a_table_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "saved.csv"
    path.write_text("Assay;;\n" + TABLE.read_text().replace(",", ";").replace(".", ","))
    words = "rate ~ line(substrate)", "--errors", "error", "--noise", "errors,scatter", "--json"
    saved, clean = (json.loads(fit(*words, table=each).stdout) for each in (path, TABLE))
    assert saved["best"] == "rate ~ line(substrate) [scatter]"
    assert saved["models"][0]["log_z"] == clean["models"][0]["log_z"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prior", "K"], "NAME=PRIOR"),
        (["--figure", "fit.csv"], ".pdf"),
        (["--errors", "e"], "'e'"),
    ],
)
def test_bad_flags_are_named(words, message):
    done = fit(HILL, *words)
    assert done.exit_code == 2
    assert message in done.stderr
