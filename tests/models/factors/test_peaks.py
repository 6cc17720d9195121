"""The short search of a large model of free factors."""

import numpy as np
import pytest

import marglik as ml
from benchmarks.factors import simulated
from marglik.engines.choose import choose_engine
from marglik.engines.contract import Leads
from marglik.models import factor_analysis
from marglik.tables import read_table


def search_of(model, effort="normal"):
    return choose_engine(model, 0.1, effort).start(Leads()).search.leads


def test_a_lone_peak_is_the_maximum_of_the_likelihood():
    model = factor_analysis(simulated(500, 0), 3)
    leads = search_of(model)
    assert leads.searched
    nearby = leads.guesses[0] + 0.003 * np.random.default_rng(0).normal(size=(50, model.space.ndim))
    assert (model.evaluate(nearby) < model.evaluate(leads.guesses[0])).all()
    assert not search_of(model, "thorough").searched


def test_the_engine_searches_where_modes_may_compete():
    groups = np.kron(np.eye(4), np.full((5, 1), 0.8))
    equal = {"covariance": groups @ groups.T + 0.36 * np.eye(20), "n": 400, "divisor": "n"}
    for model in (
        factor_analysis(factors=3, mean="known", **equal),
        factor_analysis(simulated(500, 0), 4),
        factor_analysis(simulated(500, 0), 3, noise=ml.LogNormal(-5, 1)),
    ):
        assert not search_of(model).searched


@pytest.mark.slow
def test_a_questionnaire_with_gaps(data_file):
    result = ml.evidence(factor_analysis(read_table(data_file("bfi.csv")), 3), tol=0.1, rng=0)
    assert result.trusted
    # Both engines give this, to 0.01, after a search of their own.
    assert result.log_z == pytest.approx(-114920.90, abs=4 * np.hypot(result.log_z_error, 0.01))
