"""`marglik changepoints`: how many changes, and when?"""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from marglik.cli import counting
from marglik.cli.loading import quick_imports
from marglik.cli.options.prior_text import parse_prior
from marglik.cli.options.shared import RunOptions, comparing
from marglik.cli.options.tables import Data, Dates, Decimal, Delimiter, Header, Sheet, read_data
from marglik.errors import InputError

if TYPE_CHECKING:
    from marglik.tables.timeline import Timeline
    from marglik.text.blocks import Block

LEVEL_DIGITS = 6
MOST_OUTLIERS_SHOWN = 12


class Kind(StrEnum):
    EVENTS = "events"
    COUNTS = "counts"
    LEVELS = "levels"
    CATEGORIES = "categories"


@comparing(tol=0.03)
def changepoints(
    data: Data,
    time: Annotated[
        str | None, counting.column("Dates or numbers. Default: the first such column.")
    ] = None,
    value: Annotated[
        str | None, counting.column("Counts, levels or yes/no. Without any, each row is an event.")
    ] = None,
    kind: Annotated[
        Kind | None, typer.Option(case_sensitive=False, help="Default: judged from the table.")
    ] = None,
    errors: Annotated[str | None, counting.column("Each level's standard deviation.")] = None,
    noise: Annotated[
        float | None, typer.Option(metavar="SD", help="The levels' known standard deviation.")
    ] = None,
    outliers: Annotated[
        bool, typer.Option(help="Allow for outliers. Without them, a spike is two changes.")
    ] = True,
    window: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="FROM TO", help="When the watch for events began and ended."),
    ] = None,
    level_prior: Annotated[
        str | None,
        typer.Option(metavar="PRIOR", help="Such as 'Gamma(1, rate=200)' or 'Normal(0, 10)'."),
    ] = None,
    count: Annotated[
        str | None, typer.Option(metavar="PRIOR", help="On the count: 2, 0-10 or Poisson(3).")
    ] = None,
    max_count: Annotated[int, typer.Option(min=1, help="The most changes allowed.")] = 1000,
    dates: Dates = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    header: Header = None,
    *,
    run: RunOptions,
) -> None:
    """How many times did a rate or a level change, and when?"""
    if errors and noise is not None:
        raise InputError("Give --errors or --noise, not both.")
    frame = read_data(data, sheet=sheet, decimal=decimal, delimiter=delimiter, header=header)
    from marglik.tables.timeline import read_timeline

    line = read_timeline(frame, time, value, errors, kind, dates)
    with quick_imports():
        from marglik.models._changepoints.model import changepoints as changepoints_model

    model = changepoints_model(
        line.times,
        line.values,
        kind=kind.value if kind else None,
        window=line.window(window, dates) if window else None,
        noise=line.errors if errors else noise,
        outliers=outliers,
        level_prior=parse_prior(level_prior, "--level-prior"),
        count=counting.count_prior(count),
        max_count=max_count,
    )
    if line.clock.origin is not None:
        rates = ", and rates are per day" if line.values is None else ""
        origin = line.clock.origin.date()
        model.notes += (f"Times given as numbers are days since {origin}{rates}.",)
    comparison = run.compare({"changepoints": model})
    summary = model.summarise(comparison["changepoints"])
    found = [
        {
            "probability": each.probability,
            **{key: _stated(getattr(each, key), line) for key in ("time", "earliest", "latest")},
        }
        for each in summary.changes
    ]
    segments = [
        {
            "from": _stated(each.start, line),
            "to": _stated(each.stop, line),
            "rows": each.rows,
            "rate" if line.values is None else "mean": each.level,
        }
        for each in summary.segments
    ]
    strays = [_stated(time, line) for time in summary.outliers]
    blocks = _blocks(found, segments, strays, line)
    counting.finish(
        run, comparison, "changes", found, blocks, line.notes, segments=segments, outliers=strays
    )


def _stated(time: float, line: Timeline) -> str | float:
    return float(time) if line.clock.origin is None else line.clock.label(time)


def _blocks(found: list[dict], segments: list[dict], outliers: list, line: Timeline) -> list[Block]:
    import numpy as np

    from marglik.text.blocks import Table
    from marglik.text.digits import percent, to_spread

    wait = float(np.ptp(line.times)) / len(line.times)

    def text(time: str | float) -> str:
        if isinstance(time, str):
            return time
        if line.values is None:
            return to_spread(time, wait)
        return f"{time:.0f}" if time % 1 == 0 and abs(time) < 1e20 else f"{time:.15g}"

    blocks: list[Block] = []
    rows = [
        (percent(each["probability"]), *(text(each[key]) for key in ("time", "earliest", "latest")))
        for each in found
        if each["probability"] >= counting.LEAST_COMPONENT_SHOWN
    ]
    if rows:
        when = "change at" if line.values is None else "new level from"
        blocks.append(Table(("exists", when, "2.5%", "97.5%"), rows, left=()))
    level = "rate" if line.values is None else "mean"
    digits = LEVEL_DIGITS
    if line.values is not None:  # A large offset must not hide the steps.
        digits += int(np.clip(np.log10(np.abs(line.values).max() / np.ptp(line.values)) - 1, 0, 10))
    rows = [
        (text(s["from"]), text(s["to"]), f"{s['rows']:,}", f"{s[level]:.{digits}g}")
        for s in segments
    ]
    header = ("from", "to", "events" if line.values is None else "values", level)
    blocks.append(Table(header, rows, left=()))
    if outliers:
        shown = ", ".join(map(text, outliers[:MOST_OUTLIERS_SHOWN]))
        more = len(outliers) - MOST_OUTLIERS_SHOWN
        rest = f" and {more:,} more" if more > 0 else ""
        blocks.append(f"Outliers, which the means leave out, are at {shown}{rest}.")
    return blocks
