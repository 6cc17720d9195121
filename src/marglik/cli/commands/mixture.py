"""`marglik mixture`: how many clusters do the data support?"""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marglik.cli.options.prior_text import parse_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Decimal, Delimiter, Header, Sheet, split_names
from marglik.errors import InputError

if TYPE_CHECKING:
    from marglik.results.result import Result
    from marglik.tables import Columns
    from marglik.text.blocks import Block

MODELS, PRIORS = "Models", "Priors, in your units"
REPORTED = ("weights", "means", "sds", "correlations")


class Variances(StrEnum):
    free = "free"
    common = "common"
    both = "both"


# fmt: off
@comparing
def mixture(
    data: Data,
    *,
    most: Annotated[int, typer.Option("--max", metavar="K", min=1, rich_help_panel=MODELS,
        help="Compare up to K components.")] = 4,
    least: Annotated[int, typer.Option("--min", metavar="K", min=1, rich_help_panel=MODELS,
        help="Start from K components.")] = 1,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B,...", rich_help_panel=MODELS,
        help="The columns to cluster; every column of numbers if not given.")] = None,
    variances: Annotated[Variances, typer.Option(rich_help_panel=MODELS,
        help="Free for each component, common to all, or compare both.")] = Variances.free,
    uncorrelated: Annotated[bool, typer.Option("--uncorrelated", rich_help_panel=MODELS,
        help="Columns are independent within a component.")] = False,
    mean_prior: Annotated[str | None, typer.Option(metavar="PRIOR", rich_help_panel=PRIORS,
        help='Each mean, as in "Normal(20, 10)".')] = None,
    variance_prior: Annotated[str | None, typer.Option(metavar="PRIOR", rich_help_panel=PRIORS,
        help='Each variance, as in "InverseGamma(3, scale=20)".')] = None,
    concentration: Annotated[float, typer.Option(metavar="ALPHA", rich_help_panel=PRIORS,
        help="The weights are Dirichlet with this in every place.")] = 4.0,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    run: RunOptions,
) -> None:
    # fmt: on
    """Compare Gaussian mixtures: how many clusters."""
    from marglik.models._mixtures.model import FEWEST_ROWS, mixture_name
    from marglik.models._mixtures.model import mixture as mixture_model
    from marglik.tables import numeric_columns, read_table
    from marglik.text.blocks import as_text

    if least > most:
        raise InputError(f"--max {most} is below --min {least}.")
    options = {
        "mean": parse_prior(mean_prior, "--mean-prior"),
        "variance": parse_prior(variance_prior, "--variance-prior"),
        "concentration": concentration,
        "correlated": not uncorrelated,
    }
    frame = read_table(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    table = numeric_columns(frame, split_names(columns), min_rows=FEWEST_ROWS)
    kinds = ("common", "free") if variances is Variances.both else (variances.value,)
    models, rows = {}, {}
    for k in range(least, most + 1):
        for kind in kinds:
            name = mixture_name(k, kind)
            models[name] = mixture_model(
                frame, k, columns=split_names(columns), variances=kind, **options
            )
            rows[name] = {"components": k, "variances": kind}

    comparison = run.compare(models)
    best, notes = comparison[comparison.best], list(table.notes)
    k = best.posterior.values["means"].shape[1] if len(best.posterior) else 0
    if k == most > least:
        notes.append(f"The largest mixture tried is the best: try a --max above {most}.")
    run.finish(
        comparison,
        rows={name: row | _estimates(comparison[name]) for name, row in rows.items()},
        extra={"columns": table.names, "n": len(table.values)},
        sections=[as_text(_blocks(best, k, table))] if k else [],
        notes=notes,
        show_winner=False,
    )


def _estimates(result: Result) -> dict[str, Any]:
    from marglik.cli.estimates import median_and_spread

    names = [name for name in REPORTED if name in result.posterior.values]
    priors = {name: record.description for name, record in result.priors.items()}
    return {"priors": priors, **{name: median_and_spread(result, name)[0] for name in names}}


def _blocks(result: Result, k: int, table: Columns) -> Iterator[Block]:
    import numpy as np

    from marglik.cli.estimates import LEGEND, cells
    from marglik.results.text import prior_blocks, quoted
    from marglik.text.blocks import Table

    names = table.names
    labels = {
        "weights": ["weight"],
        "means": [f"mean of {name}" for name in names],
        "sds": [f"sd of {name}" for name in names],
        "correlations": [f"corr. of {a}, {b}" for i, b in enumerate(names) for a in names[:i]],
    }
    rows = []
    for name in filter(result.posterior.values.__contains__, REPORTED):
        size = len(labels[name])
        each = np.broadcast_to(cells(result, name).reshape(-1, size), (k, size))
        rows += [(label, *row) for label, row in zip(labels[name], each.T, strict=True)]
    yield f"The components of {quoted(result.name)}, in the data's units ({LEGEND}):"
    yield Table(("component", *map(str, range(1, k + 1))), rows)
    yield from prior_blocks(result)
    yield from (note for note in result.notes if note not in table.notes)
