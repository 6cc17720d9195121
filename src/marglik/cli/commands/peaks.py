"""`marglik peaks`: how many lines are in this spectrum?"""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marglik.cli import counting
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Decimal, Delimiter, Header, Sheet
from marglik.errors import InputError

if TYPE_CHECKING:
    from marglik.results.result import Result
    from marglik.text.blocks import Block


class Shape(StrEnum):
    GAUSSIAN = "gaussian"
    LORENTZIAN = "lorentzian"
    VOIGT = "voigt"


@comparing(tol=0.3, max_time="10m")
def peaks(
    data: Data,
    x: Annotated[str | None, counting.column("The positions. Default: the first column.")] = None,
    y: Annotated[str | None, counting.column("The values. Default: the next column.")] = None,
    errors: Annotated[str | None, counting.column("Each value's standard deviation.")] = None,
    noise: Annotated[
        str | None,
        typer.Option(metavar="SD", help="A known sd, or poisson for counts. Default: inferred."),
    ] = None,
    shape: Annotated[
        Shape, typer.Option(case_sensitive=False, help="The line shape.")
    ] = Shape.GAUSSIAN,
    dips: Annotated[
        bool, typer.Option("--dips", help="Look for absorption lines, by fitting minus y.")
    ] = False,
    baseline: Annotated[
        str, typer.Option(metavar="DEGREE", help="The degree of a polynomial baseline, or none.")
    ] = "3",
    widths: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LEAST MOST", help="Limits on the full width at half maximum."),
    ] = None,
    height: Annotated[float | None, typer.Option(help="The prior mean of a height.")] = None,
    count: Annotated[
        str | None, typer.Option(metavar="PRIOR", help="On the count: 2, 0-10 or Poisson(3).")
    ] = None,
    max_count: Annotated[int, typer.Option(min=1, help="The most peaks allowed.")] = 60,
    span: Annotated[
        tuple[float, float] | None,
        typer.Option("--range", metavar="FROM TO", help="Use only this part of x."),
    ] = None,
    bin_size: Annotated[
        int, typer.Option("--bin", metavar="N", min=1, help="Merge each N neighbouring channels.")
    ] = 1,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    *,
    run: RunOptions,
) -> None:
    """How many peaks are in a spectrum, and where?"""
    from marglik import models, tables

    if errors and noise:
        raise InputError("Give --errors or --noise, not both.")
    known = _number_or_word(noise, float, "poisson", "--noise")
    if dips and known == "poisson":
        raise InputError("--dips needs Gaussian noise. For counts, give their errors by --errors.")
    degree = _number_or_word(baseline, int, "none", "--baseline")
    frame = tables.read_table(
        data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header
    )
    channels, notes = _channels(frame, x, y, errors)
    if span:
        channels = channels[(channels[:, 0] >= min(span)) & (channels[:, 0] <= max(span))]
    if bin_size > 1:
        channels = _binned(channels, bin_size, known == "poisson", notes)
        known = known / bin_size**0.5 if isinstance(known, float) else known
    model = models.peaks(
        channels[:, 0],
        -channels[:, 1] if dips else channels[:, 1],
        shape=shape.value,
        noise=channels[:, 2] if errors else known,
        baseline=None if degree == "none" else degree,
        widths=widths,
        height=height,
        count=counting.count_prior(count),
        max_count=max_count,
    )
    if dips:
        model.notes += ("The values were negated, so a peak is a dip and its height is a depth.",)
    comparison = run.compare({"peaks": model})
    found = [_as_fields(each) for each in counting.components_of(comparison["peaks"], "peaks")]
    counting.finish(run, comparison, "peaks", found, _blocks(found, comparison["peaks"]), notes)


def _number_or_word(text: str | None, number: type, word: str, flag: str) -> Any:
    if text is None or text.lower() == word:
        return text and word
    try:
        return number(text)
    except ValueError:
        kind = "whole number" if number is int else "number"
        raise InputError(f"{flag} takes a {kind} or {word}; got {text!r}.") from None


def _channels(
    frame: Any, x: str | None, y: str | None, errors: str | None
) -> tuple[Any, list[str]]:
    """Rows of x, y and any errors, in order of x; and what to say about the table."""
    import numpy as np

    from marglik.tables import xy_columns

    chosen = xy_columns(frame, x, y, errors)
    columns = [chosen.x, chosen.y] + ([chosen.errors] if chosen.errors is not None else [])
    return np.column_stack(columns), list(chosen.notes)


def _binned(channels: Any, size: int, poisson: bool, notes: list[str]) -> Any:
    """Means of neighbouring channels; but counts are summed, so that they stay Poisson."""
    import numpy as np

    n_bins, left = divmod(len(channels), size)
    if left:
        notes.append(f"Dropped the last {left} of {len(channels):,} channels, which fill no bin.")
    groups = channels[: n_bins * size].reshape(n_bins, size, channels.shape[1])
    binned = groups.mean(axis=1)
    binned[:, 2:] = np.linalg.norm(groups[:, :, 2:], axis=1) / size
    if poisson:
        binned[:, 1] = groups[:, :, 1].sum(axis=1)
    return binned


def _as_fields(component: Any) -> dict[str, Any]:
    fields = {"probability": component.probability}
    for name, mean in component.mean.items():
        fields |= {name: mean, f"{name}_sd": component.sd[name]}
    return fields


def _blocks(found: list[dict[str, Any]], result: Result) -> list[Block]:
    from marglik.text.blocks import Table
    from marglik.text.digits import percent, to_spread

    def with_sd(mean: float, sd: float) -> str:
        return f"{to_spread(mean, sd)} ± {to_spread(sd, sd)}"

    blocks: list[Block] = []
    if shown := [each for each in found if each["probability"] >= counting.LEAST_COMPONENT_SHOWN]:
        names = [name for name in shown[0] if f"{name}_sd" in shown[0]]
        rows = [
            (percent(each["probability"]), *(with_sd(each[n], each[f"{n}_sd"]) for n in names))
            for each in shown
        ]
        blocks.append(Table(("exists", *names), rows, left=()))
    noise = [row for row in result.posterior.statistics() if row.name == "noise"]
    return blocks + [f"The noise's sd is {with_sd(row.mean, row.sd)}." for row in noise]
