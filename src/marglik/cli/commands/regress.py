"""`marglik regress`: which predictors do the data support?"""

from dataclasses import replace
from typing import Annotated, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.prior_text import parse_named_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Dates, Decimal, Delimiter, Header, Sheet, read_data
from marglik.errors import InputError

_PRIORS, _COLUMNS = "Priors", "Columns that go with the response"


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning, rich_help_panel=_COLUMNS)


@comparing(predicts=True)
def regress(
    data: Data,
    formulas: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA",
            help='Models to compare, such as "y ~ x" "y ~ x * group" "y ~ x + (1 | id)" '
            '"y ~ x where x > 0".',
            show_default=False,
        ),
    ],
    family: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="gaussian (the default), student-t, logistic, probit, binomial, poisson, "
            "negative-binomial or ordinal. Give several, with commas, to compare them.",
        ),
    ] = None,
    all_subsets: Annotated[
        bool,
        typer.Option("--all-subsets", help='Try every subset of one formula, such as "y ~ .".'),
    ] = False,
    top: Annotated[
        int, typer.Option(min=0, help="How many subsets to list; 0 for all, and all groups.")
    ] = 10,
    average: Annotated[
        bool, typer.Option("--average", help="Also give the coefficients averaged over the models.")
    ] = False,
    exposure: Annotated[str | None, _column("For counts: the time or size behind each.")] = None,
    trials: Annotated[str | None, _column("How many trials the successes are out of.")] = None,
    weights: Annotated[str | None, _column("How often each row occurred.")] = None,
    errors: Annotated[str | None, _column("Each row's known standard error.")] = None,
    paired: Annotated[
        str | None, _column("For a paired t-test with --jzs: names each pair.")
    ] = None,
    levels: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="For ordinal: the response's levels, lowest first.",
            rich_help_panel=_COLUMNS,
        ),
    ] = None,
    prior: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PRIOR",
            help='Replace a default, as in "x=Normal(0, 2)". NAME is a coefficient, a term, '
            "Intercept, slopes, sd(GROUP), cor(GROUP), noise_sd or another parameter. May be "
            "repeated.",
            rich_help_panel=_PRIORS,
        ),
    ] = None,
    width: Annotated[
        float,
        typer.Option(help="Multiply the default width of the slopes.", rich_help_panel=_PRIORS),
    ] = 1.0,
    conjugate: Annotated[
        bool,
        typer.Option(
            "--conjugate",
            help="Each coefficient's prior sd is a multiple of the noise sd.",
            rich_help_panel=_PRIORS,
        ),
    ] = False,
    g_prior: Annotated[
        str | None,
        typer.Option(
            metavar="G",
            help="Use Zellner's g-prior, with g a number, or n for the number of rows. "
            "It gives Bayes factors but no log Z.",
            rich_help_panel=_PRIORS,
        ),
    ] = None,
    jzs: Annotated[
        bool,
        typer.Option(
            "--jzs",
            help="Give the default Bayes factors of BayesFactor and JASP.",
            rich_help_panel=_PRIORS,
        ),
    ] = False,
    jzs_scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=R",
            help="With --jzs: NAME is t, fixed, random, continuous or a term; R is a number, "
            "medium, wide or ultrawide. May be repeated.",
            rich_help_panel=_PRIORS,
        ),
    ] = None,
    model_prior: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="For subsets: uniform, or by-size to make each number of terms equally likely.",
            rich_help_panel=_PRIORS,
        ),
    ] = "uniform",
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    dates: Dates = None,
    *,
    run: RunOptions,
) -> None:
    """Compare regression formulas: which predictors do the data support?"""
    if all_subsets and len(formulas) > 1:
        raise InputError('--all-subsets takes one formula, the largest, such as "y ~ .".')
    if model_prior != "uniform" and not all_subsets:
        raise InputError("--model-prior applies only with --all-subsets.")
    if jzs and g_prior is not None:
        raise InputError("Give --jzs or --g-prior, not both.")
    if (jzs_scale or paired) and not jzs:
        raise InputError("--jzs-scale and --paired apply only with --jzs.")
    if (jzs or g_prior is not None) and (run.out or run.report):
        flag = "--jzs" if jzs else "--g-prior"
        raise InputError(f"--out and --report hold log Z, which {flag} lacks. Use --json.")
    if paired and run.predict:
        raise InputError(
            f"A paired test is of differences, and does not predict. Write (1 | {paired}) instead."
        )
    g = None if g_prior is None else _number_or_word(g_prior)
    scales = dict(map(_named_scale, jzs_scale or ()))
    priors = dict(map(parse_named_prior, prior or ()))
    frame = read_data(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    from marglik.models._regression.aliases import aliased_parts

    for text in formulas:
        aliased_parts(text, frame)  # Refuses a mistyped column without the wait for formulaic.
    with quick_imports():
        from marglik.models._regression.study import Roles, Study

    order = None if levels is None else levels.split(",")
    roles = Roles(exposure, trials, weights, errors, order, paired, dates)
    study = Study(frame, formulas, family or "gaussian", roles)
    with quick_imports():
        from marglik.cli.regression_output import show_comparison, show_ranking
        from marglik.models._regression.jzs import ranking as jzs_ranking
        from marglik.models._regression.models import models_of
        from marglik.models._regression.predictor import why_no_predictor
        from marglik.models._regression.priors import Choices
        from marglik.models._regression.subsets import rank_subsets
        from marglik.models._regression.zellner import rank_by_g_prior

    choices = Choices(priors, width, conjugate)
    for formula in study.formulas if run.predict else ():
        if cause := why_no_predictor(study.whole_design(formula)[0]):
            raise InputError(cause)
    # Some of the JZS integrals are of priors alone, and have nothing to predict.
    integrator = jzs_ranking.Integrator(replace(run, _request=None).compare, run.tol, run.seed)

    if jzs and all_subsets:
        ranking = jzs_ranking.rank_subsets_by_jzs(study, choices, scales, model_prior, integrator)
    elif all_subsets:
        ranking = rank_subsets(study, choices, g, model_prior, run.compare)
    elif jzs:
        ranking = jzs_ranking.rank_by_jzs(study, choices, scales, integrator)
    elif g is not None:
        ranking = rank_by_g_prior(study, choices, g)
    else:
        show_comparison(models_of(study, choices), study, run, not top, average)
        return
    show_ranking(ranking, top if top and all_subsets else None, study, run, not top, average)


def _named_scale(text: str) -> tuple[str, float | str]:
    name, _, scale = text.rpartition("=")
    if not name.strip():
        raise InputError(
            f'--jzs-scale takes NAME=R, such as "fixed=0.7" or "t=wide", not {text!r}.'
        )
    return name, _number_or_word(scale.strip())


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
