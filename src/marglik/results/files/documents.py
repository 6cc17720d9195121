"""Results as JSON and as the rows of a table. docs/file-formats.md lists the fields."""

from typing import Any

from marglik.results.record import ResultRecord
from marglik.results.standings import Standings
from marglik.results.text import explain_comparison
from marglik.text.plain import plain


def result_document(result: ResultRecord) -> dict[str, Any]:
    return _headlines(result) | {"fit": _fit(result)}


def _headlines(result: ResultRecord) -> dict[str, Any]:
    names = ("name", "log_z", "log_z_error", "trusted", "warnings", "stop_reason", "n_calls")
    more = ("information", "mean_log_likelihood", "seed", "notes")
    return plain({name: getattr(result, name) for name in (*names, *more)})


def _fit(result: ResultRecord) -> dict[str, Any] | None:
    if (fit := result.fit) is None:
        return None
    more = {"chi_squared_p_value": fit.chi_squared_p_value, "is_poor": fit.is_poor}
    return plain(fit) | more | {"best_fit": plain(result.best_point) or None}


def comparison_document(table: Standings) -> dict[str, Any]:
    models = [
        _headlines(table[name]) | _standing(table, name) | _range(table, name) for name in table
    ]
    verdict = {"best": table.winner, "trusted": table.trusted, "separated": table.separated}
    words = {"explanation": explain_comparison(table), "warnings": table.warnings}
    return plain({"models": models, **verdict, **words, "fit": _fit(table[table.best])})


def comparison_rows(table: Standings) -> list[dict[str, Any]]:
    before = ("name", "log_z", "log_z_error")
    after = ("mean_log_likelihood", "information", "trusted", "n_calls")
    return [
        {column: getattr(result, column) for column in before}
        | _standing(table, result.name)
        | {column: getattr(result, column) for column in after}
        | {"warnings": " ".join(caveat.code for caveat in result.warnings)}
        | _range(table, result.name)  # Last, as spreadsheets find the others by position.
        for result in (table[name] for name in table.ranking)
    ]


def _standing(table: Standings, name: str) -> dict[str, float]:
    factor, error = table.log_bayes_factor(name, table.best)
    return {
        "probability": table.probabilities[name],
        "probability_error": table.probability_errors[name],
        "prior_probability": table.model_prior[name],
        "log_bayes_factor": factor,
        "log_bayes_factor_error": error,
    }


def _range(table: Standings, name: str) -> dict[str, float]:
    low, high = table.probability_ranges[name]
    return {"probability_low": low, "probability_high": high}
