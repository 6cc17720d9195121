"""`marglik mixture`: how many clusters do the data support?"""

from __future__ import annotations

import os
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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

if TYPE_CHECKING:
    from marglik.model import Model
    from marglik.results.result import Result
    from marglik.tables import Columns
    from marglik.text.blocks import Block

MODELS, PRIORS = "Models", "Priors, in your units"


class Variances(StrEnum):
    free = "free"
    common = "common"
    both = "both"


# fmt: off
@comparing
def mixture(
    data: Data,
    *,
    most: Annotated[int | None, typer.Option("--max", metavar="K", min=1, rich_help_panel=MODELS,
        help="Compare up to K components. If not given: 4, and on while the largest wins.")] = None,
    least: Annotated[int, typer.Option("--min", metavar="K", min=1, rich_help_panel=MODELS,
        help="Start from K components.")] = 1,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B,...", rich_help_panel=MODELS,
        help="The columns to cluster; every column of numbers if not given.")] = None,
    variances: Annotated[Variances, typer.Option(rich_help_panel=MODELS,
        help="Free for each component, common to all, or compare both.")] = Variances.free,
    uncorrelated: Annotated[bool, typer.Option("--uncorrelated", rich_help_panel=MODELS,
        help="Columns are independent within a component.")] = False,
    rounding: Annotated[str | None, typer.Option(metavar="STEP,...", rich_help_panel=MODELS,
        help="The step that values were rounded to, or one for each column; 0 if they are exact. "
        "Read from the ties if not given.")] = None,
    membership: Annotated[Path | None, typer.Option(metavar="FILE.csv", rich_help_panel=MODELS,
        help="Write the table with each row's probability of each of the winner's components.",
        )] = None,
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
    if most is not None and least > most:
        raise InputError(f"--max {most} is below --min {least}.")
    if membership is not None:
        _check_writable(membership, Path(data))
    given: dict[str, Any] = {"columns": split_names(columns), "rounding": split_names(rounding)}
    options = {
        "mean": parse_prior(mean_prior, "--mean-prior"),
        "variance": parse_prior(variance_prior, "--variance-prior"),
        "concentration": concentration,
        "correlated": not uncorrelated,
    }
    frame = read_data(
        data, given["columns"], sheet=sheet, decimal=decimal, delimiter=delimiter, header=header
    )
    with quick_imports():
        from marglik.models._mixtures import model
        from marglik.models._mixtures.counts import counts_to_try, limit_caveats
        from marglik.models._mixtures.membership import membership as membership_of
        from marglik.models._mixtures.relabelling import reported
        from marglik.results.files.export import write_frame
        from marglik.tables import numeric_columns
        from marglik.text.blocks import as_text

    table = numeric_columns(frame, given["columns"], min_rows=model.FEWEST_ROWS)
    kinds = ("common", "free") if variances is Variances.both else (variances.value,)
    rows: dict[str, dict[str, Any]] = {}

    def models_with(k: int) -> dict[str, Model]:
        chosen = {model.mixture_name(k, kind): kind for kind in kinds}
        rows.update({name: {"components": k, "variances": kind} for name, kind in chosen.items()})
        return {
            name: model.mixture(frame, k, variances=kind, **given, **options)
            for name, kind in chosen.items()
        }

    usual, distinct = counts_to_try(table.values)
    comparison, notes = compare_upward(
        run,
        models_with,
        range(least, (most or max(least, usual)) + 1),
        goes_on=most is None,
        possible=min(distinct, model.MOST_COMPONENTS),
        limit_caveats=lambda k: limit_caveats(table.values, k, given["rounding"]),
    )
    sections = []
    for name, result in comparison.results.items():
        rows[name]["priors"] = {key: each.description for key, each in result.priors.items()}
        if not len(result.posterior) or not (run.json or name == comparison.best):
            continue
        shown = reported(result)
        draws = shown.posterior
        rows[name] |= {key: draws.median_and_spread(key)[0] for key in draws.values}
        if name == comparison.best:
            sections.append(as_text(_blocks(shown, rows[name]["components"], table)))
    if membership is not None and sections:
        shares = membership_of(comparison[comparison.best], frame, **given)
        beside = frame.rename(columns={name: f"{name}_given" for name in shares})
        write_frame(beside.join(shares.round(4)), membership)
        notes.append(f"Wrote each row's membership in {comparison.best!r} to {membership}")
    run.finish(
        comparison,
        rows=rows,
        extra={"columns": table.names, "n": len(table.values)},
        sections=sections,
        notes=[*table.notes, *notes],
        show_winner=False,
    )


def _check_writable(path: Path, data: Path) -> None:
    path = path.expanduser().resolve()
    if path == data.expanduser().resolve():
        raise InputError(f"--membership {path} would overwrite the data.")
    folder = next(each for each in path.parents if each.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"--membership {path}: cannot write a file there.")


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
    for name in result.posterior.values:
        size = len(labels[name])
        each = np.broadcast_to(cells(result, name).reshape(-1, size), (k, size))
        rows += [(label, *row) for label, row in zip(labels[name], each.T, strict=True)]
    yield f"The components of {quoted(result.name)}, in the data's units ({LEGEND}):"
    yield Table(("component", *map(str, range(1, k + 1))), rows)
    yield from prior_blocks(result)
    yield from (note for note in result.notes if note not in table.notes)
