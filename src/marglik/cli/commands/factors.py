"""`marglik factors`: how many factors, or which structure, do the data support?"""

from typing import Annotated, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.prior_text import parse_prior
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
from marglik.cli.upward import compare_upward
from marglik.errors import InputError


def _text(panel: str, metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


MODELS, MATRIX, PRIORS = "Models", "A covariance matrix in place of rows", "Priors, in your units"


# fmt: off
@comparing
def factors(
    data: Data,
    *,
    most: Annotated[int | None, _text(MODELS, "K",
        "Compare up to K factors. If not given: 3, and on while the largest wins.",
        "--max")] = None,
    least: Annotated[int, _text(MODELS, "K", "Start from K factors.", "--min")] = 0,
    columns: Annotated[list[str] | None, _text(MODELS, "A,B,...",
        "The variables; every column of numbers if not given.")] = None,
    structure: Annotated[list[str] | None, _text(MODELS, "TEXT",
        'A model to compare; may be repeated. "a,b,c; d,e" is two factors on those variables, '
        'and "a=1,b=1,c" fixes two loadings. Free factors join only if --max is given.')] = None,
    correlated: Annotated[bool | None, typer.Option("--correlated/--uncorrelated",
        rich_help_panel=MODELS, show_default=False,
        help="Whether a structure's factors may be correlated. If not given: compare both.",
        )] = None,
    missing: Annotated[str, _text(MODELS, "keep|drop",
        "What to do with rows that lack some values.")] = "keep",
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
    lkj: Annotated[float, _text(PRIORS, "ETA",
        "The shape of the LKJ prior on the factors' correlations; 1 is uniform.")] = 1.0,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    run: RunOptions,
) -> None:
    # fmt: on
    """Compare factor models: how many factors, or which loadings."""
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
    if most is not None and least > most:
        raise InputError(f"--max {most} is below --min {least}.")
    if correlated and not structure:
        raise InputError(
            "--correlated needs a --structure. Free factors already cover every correlation."
        )
    if not covariance and (n, divisor) != (None, None):
        raise InputError("--n and --divisor describe a covariance matrix: add --covariance.")
    named = None if covariance else split_names(columns)
    table = read_data(data, named, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    with quick_imports():
        import numpy as np

        from marglik.cli.factor_tables import estimates, sections
        from marglik.models._factors.counts import counts_to_try, limit_caveats
        from marglik.models._factors.model import CORRELATED, counted_factors, factor_model
        from marglik.models._factors.moments import moments_of_covariance, moments_of_rows
        from marglik.models._factors.structure import is_confirmatory, loading_pattern

    if covariance:
        moments = moments_of_covariance(table, split_names(columns), n, divisor, centre)
    else:
        moments = moments_of_rows(table, named, centre, missing)

    patterns = {}

    def model_of(name: str, pattern: Any, shape: float | None = None) -> dict[str, Any]:
        patterns[name] = pattern
        return {name: factor_model(moments, pattern, lkj=shape, name=name, **priors)}

    def free_model(k: int) -> dict[str, Any]:
        free = loading_pattern(moments.names, k, None)
        return model_of(counted_factors(k), np.tril(free) if triangular else free)

    structures: dict[str, Any] = {}
    for text in structure or ():
        pattern = loading_pattern(moments.names, None, _parse_structure(text))
        can_correlate = is_confirmatory(pattern) if correlated is None else pattern.shape[1] > 1
        if not (correlated and can_correlate):
            structures |= model_of(text, pattern)
        if can_correlate and correlated is not False:
            structures |= model_of(text + CORRELATED, pattern, lkj)

    usual, possible = counts_to_try(len(moments.names))
    counts = range(least, (max(least, usual) if most is None else most) + 1)
    comparison, notes = compare_upward(
        run,
        free_model,
        range(0) if structure and most is None else counts,
        goes_on=most is None,
        possible=possible,
        limit_caveats=lambda k: limit_caveats(moments, k),
        others=structures,
    )
    run.finish(
        comparison,
        rows={name: estimates(comparison[name], each) for name, each in patterns.items()},
        extra={"variables": moments.names, "n": moments.n},
        sections=sections(comparison[comparison.best], patterns[comparison.best], moments),
        notes=[*moments.notes, *notes],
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
