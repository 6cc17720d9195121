"""The tables that a paper quotes."""

from marglik.results import text
from marglik.results.posterior import tails_of
from marglik.results.record import ResultRecord
from marglik.results.standings import Standings
from marglik.text.blocks import Table
from marglik.text.digits import level_percent
from marglik.text.latex import tabular


def of_result(result: ResultRecord, level: float) -> str:
    tails_of(level)
    statistics = [] if text.has_too_few_draws(result) else result.posterior.statistics(level=level)
    rows = []
    for row in statistics:
        mean, sd, low, median, high = text.rounded(row)
        rows.append((row.name, f"{mean} ± {sd}", median, f"[{low}, {high}]"))
    header = ("parameter", "mean ± sd", "median", f"{level_percent(level)} interval")
    caveats = [*(result.fit.caveats("The model") if result.fit else ()), *result.warnings]
    comments = [text.headline(result), *map(text.caveat_line, caveats)]
    return tabular(Table(header, rows), comments, "" if result.trusted else "Not trusted.")


def of_comparison(table: Standings) -> str:
    comments = [text.explain_comparison(table), *map(text.caveat_line, table.warnings)]
    shown = text.comparison_table(table)
    if table.trusted:  # A column that only says yes has no place in a paper.
        shown = Table(shown.header[:-1], [row[:-1] for row in shown.rows])
    return tabular(shown, comments)
