"""`marglik peaks`: how many lines are in this spectrum?"""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marglik.cli import counting
from marglik.cli.loading import quick_imports
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Decimal, Delimiter, Header, Sheet, read_data
from marglik.errors import InputError

if TYPE_CHECKING:
    from marglik.results.result import Result
    from marglik.text.blocks import Block


class Shape(StrEnum):
    GAUSSIAN = "gaussian"
    LORENTZIAN = "lorentzian"
    VOIGT = "voigt"


class WidthLaw(StrEnum):
    FREE = "free"
    SHARED = "shared"
    SMOOTH = "smooth"


@comparing(tol=0.3, max_time="10m", predicts=True)
def peaks(
    data: Data,
    x: Annotated[
        str | None, counting.column("The positions. Default: the column in order.")
    ] = None,
    y: Annotated[str | None, counting.column("The values. Default: the only other column.")] = None,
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
    width_law: Annotated[
        WidthLaw,
        typer.Option(
            case_sensitive=False,
            help="Each line has its own width, all have one, or it varies smoothly along x.",
        ),
    ] = WidthLaw.FREE,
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
    if errors and noise:
        raise InputError("Give --errors or --noise, not both.")
    known = _number_or_word(noise, float, "poisson", "--noise")
    degree = _number_or_word(baseline, int, "none", "--baseline")
    frame = read_data(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    from marglik.tables import xy_columns

    columns = xy_columns(frame, x, y, errors)
    with quick_imports():
        from marglik.models._peaks.model import peaks as peaks_model

    model = peaks_model(
        columns.x,
        columns.y,
        shape=shape.value,
        noise=columns.errors if errors else known,
        baseline=None if degree == "none" else degree,
        widths=widths,
        width_law=width_law.value,
        height=height,
        count=counting.count_prior(count),
        max_count=max_count,
        x_range=span,
        bin_size=bin_size,
        dips=dips,
        names=(columns.x_name, columns.y_name, errors),
    )
    comparison = run.compare({"peaks": model})
    result = comparison["peaks"]
    found = [_as_fields(each) for each in counting.components_of(result, "peaks")]
    counting.finish(run, comparison, "peaks", found, _blocks(found, result), columns.notes)


def _number_or_word(text: str | None, number: type, word: str, flag: str) -> Any:
    if text is None or text.lower() == word:
        return text and word
    try:
        return number(text)
    except ValueError:
        kind = "whole number" if number is int else "number"
        raise InputError(f"{flag} takes a {kind} or {word}; got {text!r}.") from None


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
