"""`marglik fit`: which curve do the data support?"""

import re
from dataclasses import replace
from typing import Annotated, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.prior_text import parse_named_prior, parse_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import (
    Data,
    Decimal,
    Delimiter,
    Header,
    Sheet,
    read_data,
    split_names,
)


@comparing(predicts=True)
def fit(
    data: Data,
    formulas: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA",
            help='Curves to compare: arithmetic such as "y ~ a * exp(-k * t)", or named shapes '
            'such as "y ~ exponential(t) + constant". The shapes are line, polynomial(x, n), '
            "exponential, growth, saturation, power_law, michaelis_menten, hill, logistic, "
            "gaussian and sinusoid; exponential(t, 2) is a sum of two.",
            show_default=False,
        ),
    ],
    prior: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PRIOR",
            help='A prior, as in "k=LogUniform(0.01, 10)", or a number to fix it. Only the named '
            "shapes and the noise have defaults. May be repeated.",
        ),
    ] = None,
    errors: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The standard errors: a column, or one number."),
    ] = None,
    noise: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="inferred, errors, scatter (the errors and more), poisson or student-t. Repeat "
            "it to compare them. By default: errors if there are any, else inferred.",
        ),
    ] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    *,
    run: RunOptions,
) -> None:
    """Fit curves to a table: which one do the data support?"""
    priors = dict(map(parse_named_prior, prior or ()))
    frame = read_data(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    with quick_imports():
        from marglik.models._curves.study import Study

    is_number = errors not in frame.columns and re.fullmatch(r"[-+.\de]*\d", errors or "")
    stated = parse_prior(errors, "--errors") if is_number else errors
    study = Study(frame, formulas, priors, stated, split_names(noise) or [None])
    _show(run.compare(study.models()), study, run)


def _show(comparison: Any, study: Any, run: RunOptions) -> None:
    from marglik.results import text
    from marglik.text.blocks import as_text
    from marglik.text.plain import plain

    best, on_rows = comparison[comparison.best], study.table.notes
    values = best.posterior.values  # Where terms can change places, only sorted ones mean much.
    shown = {name: draws for name, draws in values.items() if f"{name} sorted" not in values}
    tidied = replace(best, posterior=replace(best.posterior, values=shown))
    blocks = [
        f"Estimates for {best.name}",
        *text.parameter_blocks(tidied, run.level),
        *text.prior_blocks(best),
        *(note for note in best.notes if note not in on_rows),
        " ".join([*text.fit_sentences(best), f"log Z is for {len(study.y):,} rows."]),
    ]
    rows = {
        result.name: {
            "estimates": result.to_frame(run.level).to_dict("index"),
            "best_fit": plain(result.best_fit()) if len(result.posterior) else None,
            "priors": {name: each.description for name, each in result.priors.items()},
        }
        for result in (comparison.results.values() if run.json else ())
    }
    run.finish(
        comparison,
        rows=rows,
        extra={"response": study.response, "n_rows": len(study.y)},
        sections=[as_text(blocks)],
        notes=on_rows,
        show_winner=False,
    )
