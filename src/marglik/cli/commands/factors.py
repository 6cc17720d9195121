"""`marglik factors`: how many factors, or which structure, do the data support?"""

from typing import Annotated, Any

import typer

from marglik.cli.options.prior_text import parse_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Decimal, Delimiter, Header, Sheet, split_names
from marglik.errors import InputError

DEFAULT_MOST = 3


def _text(panel: str, metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


MODELS, MATRIX, PRIORS = "Models", "A covariance matrix in place of rows", "Priors, in your units"


# fmt: off
@comparing
def factors(
    data: Data,
    *,
    most: Annotated[int | None, _text(MODELS, "K",
        "Compare up to K factors. If not given: 3, or as many as can be identified.",
        "--max")] = None,
    least: Annotated[int, _text(MODELS, "K", "Start from K factors.", "--min")] = 0,
    columns: Annotated[list[str] | None, _text(MODELS, "A,B,...",
        "The variables; every column of numbers if not given.")] = None,
    structure: Annotated[list[str] | None, _text(MODELS, "TEXT",
        'A model to compare; may be repeated. "a,b,c; d,e" is two factors on those variables, '
        'and "a=1,b=1,c" fixes two loadings. Free factors join only if --max is given.')] = None,
    triangular: Annotated[bool, typer.Option("--triangular", rich_help_panel=MODELS,
        help="Fix loadings above the diagonal at 0. The evidence then depends on column order.",
        )] = False,
    mean: Annotated[str | None, _text(MODELS, "MEAN",
        'For rows: "estimated" (the default), known values such as 0, or a Normal prior. '
        'For a matrix: "estimated" or "known".')] = None,
    covariance: Annotated[bool, typer.Option("--covariance", rich_help_panel=MATRIX,
        help="DATA is a covariance matrix. Give --n, --divisor and --mean too.")] = False,
    n: Annotated[int | None, _text(MATRIX, "N", "The number of observations.", "--n")] = None,
    divisor: Annotated[str | None, _text(MATRIX, "n-1|n|1",
        "What the sums of products were divided by.")] = None,
    noise: Annotated[str | None, _text(PRIORS, "PRIOR",
        'Each noise variance, as in "LogNormal(0, 2)" or "Gamma(2, rate=1)".')] = None,
    loading_sd: Annotated[str | None, _text(PRIORS, "SD",
        "The sd of each free loading; the column's sd if not given.")] = None,
    factor_variance: Annotated[str | None, _text(PRIORS, "S2",
        "The factors' variance, as a number or a prior.")] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    run: RunOptions,
) -> None:
    # fmt: on
    """Compare factor models: how many factors, or which loadings."""
    import numpy as np

    from marglik.cli.factor_tables import estimates, sections
    from marglik.models._factors.model import counted_factors, factor_model
    from marglik.models._factors.moments import moments_of_covariance, moments_of_rows
    from marglik.models._factors.structure import loading_pattern, most_identifiable
    from marglik.tables import read_table

    priors = {
        "noise": parse_prior(noise, "--noise"),
        "loading_sd": parse_prior(loading_sd, "--loading-sd"),
        "factor_variance": parse_prior(factor_variance, "--factor-variance"),
    }
    centre = mean if mean in ("estimated", "known") else parse_prior(mean, "--mean")
    if covariance and None in (n, divisor, mean):
        raise InputError(
            "--covariance needs --n (the number of observations), --divisor (n-1, n, or 1 for sums "
            "of products) and --mean (estimated or known). Most programs give --divisor n-1 "
            "--mean estimated."
        )
    if not covariance and (n, divisor) != (None, None):
        raise InputError("--n and --divisor describe a covariance matrix: add --covariance.")
    table = read_table(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    if covariance:
        moments = moments_of_covariance(table, split_names(columns), n, divisor, centre)
    else:
        moments = moments_of_rows(table, split_names(columns), centre)

    patterns, identifiable = {}, most_identifiable(len(moments.names))
    if most is None and not structure:
        most = max(least, 1, min(DEFAULT_MOST, identifiable))
    if most is not None:
        if least > most:
            raise InputError(f"--max {most} is below --min {least}.")
        for k in range(least, most + 1):
            free = loading_pattern(moments.names, k, None)
            patterns[counted_factors(k)] = np.tril(free) if triangular else free
    for text in structure or ():
        patterns[text] = loading_pattern(moments.names, None, _parse_structure(text))

    comparison = run.compare(
        {name: factor_model(moments, each, name=name, **priors) for name, each in patterns.items()}
    )
    notes = list(moments.notes)
    if most and least < most < identifiable and comparison.best == counted_factors(most):
        notes.append(f"The largest model tried is the best: try a --max above {most}.")
    run.finish(
        comparison,
        rows={name: estimates(comparison[name], each) for name, each in patterns.items()},
        extra={"variables": moments.names, "n": moments.n},
        sections=sections(comparison[comparison.best], patterns[comparison.best], moments),
        notes=notes,
        show_winner=False,
    )


def _parse_structure(text: str) -> list[dict[str, float | None]]:
    structure = []
    for factor in filter(str.strip, text.split(";")):
        loadings: dict[str, float | None] = {}
        for item in split_names(factor) or ():
            name, fixed, value = item.partition("=")
            try:
                loadings[name.strip()] = float(value) if fixed else None
            except ValueError:
                raise InputError(f"--structure: {item!r} must fix a loading at a number.") from None
        structure.append(loadings)
    if not structure:
        raise InputError('--structure is empty. Name each factor\'s variables, as in "a,b,c; d,e".')
    return structure
