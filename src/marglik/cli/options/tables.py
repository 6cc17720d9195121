"""The DATA argument and the flags of every command that reads a table.

def command(data: Data, sheet: Sheet = None, decimal: Decimal = None,
            delimiter: Delimiter = None, header: Header = None): ...
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PANEL = "Reading the table"

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table: CSV, TSV, spaced columns, .xlsx, .parquet, SPSS, Stata or SAS.",
        show_default=False,
    ),
]
Sheet = Annotated[
    str | None,
    typer.Option(help="The workbook's sheet, by name or number from 1.", rich_help_panel=_PANEL),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar="MARK", help="The decimal mark: . or ,", rich_help_panel=_PANEL),
]
Delimiter = Annotated[
    str | None,
    typer.Option(
        metavar="CHARACTER",
        help="What separates the columns: a character, tab or space.",
        rich_help_panel=_PANEL,
    ),
]
Header = Annotated[
    int | None,
    typer.Option(
        metavar="LINE",
        min=0,
        help="The line that holds the column names, or 0 if there are none.",
        rich_help_panel=_PANEL,
    ),
]
Dates = Annotated[
    str | None,
    typer.Option(
        metavar="ORDER",
        help="How to read a date such as 01/02/03: dmy, mdy or ymd.",
        rich_help_panel=_PANEL,
    ),
]


def read_data(path: Path, columns: list[str] | None = None, **options: Any) -> "pd.DataFrame":
    """`read_table`. A mistyped path, or one of `columns`, is refused before more is imported."""
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    with quick_imports():
        from marglik.tables import read_table
        from marglik.tables.columns import find_column

    frame = read_table(path, **options)
    for name in columns or ():
        find_column(frame, name)
    return frame


def split_names(lists: list[str] | str | None) -> list[str] | None:
    """Column names from a flag that may be repeated, or given as a,b,c."""
    if not lists:
        return None
    joined = lists if isinstance(lists, str) else ",".join(lists)
    return [name.strip() for name in joined.split(",") if name.strip()]
