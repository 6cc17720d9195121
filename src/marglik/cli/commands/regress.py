"""`marglik regress`: which predictors do the data support?"""

import re
from typing import Annotated, Any

import typer

from marglik.cli.options.prior_text import parse_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Dates, Decimal, Delimiter, Header, Sheet
from marglik.errors import InputError

_PRIORS = "Priors"
# The name ends at the first = or ~ that is not inside brackets.
_ASSIGNMENT = re.compile(r"((?:[^=~(\[]|[(\[].*?[)\]])+?)\s*[=~]\s*(.+)")


@comparing
def regress(
    data: Data,
    formulas: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA",
            help='Models to compare, such as "y ~ x" "y ~ x * group" "y ~ poly(x, 2)".',
            show_default=False,
        ),
    ],
    family: Annotated[
        str, typer.Option(metavar="NAME", help="gaussian, logistic, probit or poisson.")
    ] = "gaussian",
    exposure: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="For poisson: the time or size behind each count."),
    ] = None,
    all_subsets: Annotated[
        bool,
        typer.Option("--all-subsets", help='Try every subset of one formula, such as "y ~ .".'),
    ] = False,
    top: Annotated[int, typer.Option(min=0, help="How many subsets to list; 0 for all.")] = 10,
    prior: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PRIOR",
            help='Replace a default, as in "x=Normal(0, 2)". NAME is a coefficient, a term, '
            "Intercept, slopes, noise_sd or noise_variance. May be repeated.",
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
    from marglik.models._regression.design import Study
    from marglik.models._regression.models import models_for
    from marglik.models._regression.priors import Choices
    from marglik.models._regression.subsets import rank_subsets
    from marglik.models._regression.zellner import rank_by_g_prior
    from marglik.tables import read_table

    if all_subsets and len(formulas) > 1:
        raise InputError('--all-subsets takes one formula, the largest, such as "y ~ .".')
    if model_prior != "uniform" and not all_subsets:
        raise InputError("--model-prior applies only with --all-subsets.")
    if g_prior is not None and (run.out or run.report):
        raise InputError("--out and --report hold log Z, which the g-prior lacks. Use --json.")
    g = None if g_prior is None else _g(g_prior)
    choices = Choices(family, dict(map(_named_prior, prior or ())), width, conjugate)
    frame = read_table(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    study = Study(frame, formulas, family, exposure, dates)

    if all_subsets:
        ranking = rank_subsets(study, choices, g, model_prior, run.compare)
        _show_ranking(ranking, top or None, study, run)
    elif g is not None:
        _show_ranking(rank_by_g_prior(study, choices, g), None, study, run)
    else:
        _show_comparison(run.compare(models_for(study.designs(), choices)), study, run)


def _named_prior(text: str) -> tuple[str, Any]:
    if (found := _ASSIGNMENT.fullmatch(text.strip())) is None:
        raise InputError(f'--prior takes NAME=PRIOR, such as "slopes=Normal(0, 1)", not {text!r}.')
    return found[1], parse_prior(found[2], "--prior")


def _g(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _show_comparison(comparison: Any, study: Any, run: RunOptions) -> None:
    from marglik.models._regression.ranking import estimate_blocks, estimates_of
    from marglik.results.text import has_too_few_draws, prior_blocks
    from marglik.text.blocks import as_text

    best, on_rows = comparison[comparison.best], study.response.notes
    ranked = [comparison[name] for name in comparison.ranking]
    notes = dict.fromkeys(note for result in ranked for note in result.notes if note not in on_rows)
    estimates = () if has_too_few_draws(best) else estimate_blocks(best.name, estimates_of(best))
    blocks = [*estimates, *prior_blocks(best), *notes]
    n_rows = len(study.response.values)
    run.finish(
        comparison,
        rows={
            result.name: {
                "estimates": estimates_of(result).to_dict("index"),
                "priors": {name: each.description for name, each in result.priors.items()},
            }
            for result in ranked
        },
        extra={"response": study.response.name, "n_rows": n_rows},
        sections=[as_text([*blocks, f"log Z is for {study.response.name}, on {n_rows:,} rows."])],
        notes=on_rows,
        show_winner=False,
    )


def _show_ranking(ranking: Any, top: int | None, study: Any, run: RunOptions) -> None:
    from dataclasses import replace

    from marglik.cli.terminal import say
    from marglik.results.comparison import Comparison

    on_rows = study.response.notes
    about = {"response": study.response.name, "n_rows": len(study.response.values)}
    shown = replace(ranking, notes=[note for note in ranking.notes if note not in on_rows])
    run.show(ranking.to_json(top) | about, shown.summary(top), notes=on_rows)
    if ranking.results:
        if len(ranking.results) < len(ranking) and (run.out or run.report):
            say(f"Only the best {len(ranking.results)} subsets are saved or reported.", err=True)
        run.write(Comparison(ranking.results, ranking.prior_weights))
