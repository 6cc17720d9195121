"""Tables that are not text: workbooks, Parquet, and the files of SPSS, Stata and SAS."""

import zipfile
from pathlib import Path

import pandas as pd

from marglik.errors import InputError
from marglik.tables.cells import MISSING, decimal_mark, listed
from marglik.tables.layout import Layout, find_layout, find_shape

MAX_BYTES = 2**30
MAX_CELLS = 250_000_000
STATISTICAL = {
    ".sav": "sav",
    ".zsav": "sav",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"It holds over {MAX_BYTES >> 20:,} MiB. Save it as Parquet.")


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        shape = pyarrow.parquet.read_metadata(path)
        if (n_cells := shape.num_rows * shape.num_columns) > MAX_CELLS:
            raise InputError(f"It has {n_cells:,} cells; the limit is {MAX_CELLS:,}.")
        frame = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise InputError(f"It is not a readable Parquet file: {error}") from error
    is_data = any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex)
    frame = frame.reset_index(drop=not is_data, allow_duplicates=True).rename(columns=str)
    frame.attrs = {}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def read_statistical(path: Path) -> pd.DataFrame:
    """Missing codes become missing, and a column with a label for each value becomes categories."""
    import pyreadstat

    check_size(path.stat().st_size)
    try:
        frame, meta = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")(str(path))
        if (catalog := path.with_suffix(".sas7bcat")).exists():
            meta.value_labels |= pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"It is not a readable {path.suffix} file: {error}") from error
    notes = []
    for name, label_set in meta.variable_to_label.items():
        labels = meta.value_labels.get(label_set, {})
        found = sorted(frame[name].replace("", None).dropna().unique())
        if labelled := {code: labels[code] for code in found if code in labels}:
            if len(labelled) == len(found):
                levels = list(dict.fromkeys(labelled.values()))
                frame[name] = pd.Categorical(frame[name].map(labelled), levels)
            else:
                codes = listed(f"{code} = {label}" for code, label in labelled.items())
                notes.append(f"{name!r} keeps its codes, as only some have labels: {codes}.")
    frame.attrs = {"notes": tuple(notes)}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def read_sheet(
    path: Path, sheet: str | int | None, decimal: str | None, header: int | None
) -> tuple[pd.DataFrame, Layout, str | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = [str(name) for name in book.sheet_names]
            choices = {str(n): name for n, name in enumerate(sheets, 1)} | {s: s for s in sheets}
            if (chosen := sheets[0] if sheet is None else choices.get(str(sheet))) is None:
                raise InputError(
                    f"It has no sheet {sheet!r}. Give --sheet one of {listed(sheets)}."
                )
            grid = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"It is not a readable .xlsx workbook: {error}") from error
    grid.index = pd.RangeIndex(1, len(grid) + 1, name="line")
    grid = grid.loc[:, (grid != "").any()]
    grid.columns = pd.RangeIndex(grid.shape[1])
    cells = ((line, [str(cell).strip() for cell in row]) for line, *row in grid.itertuples())
    rows = {line: row for line, row in cells if any(row)}
    below = {line: row for line, row in rows.items() if line > (header or 0)}
    shape, _ = find_shape(below, spaced=False)
    layout = find_layout(below, shape, lambda line: [rows[line]] if line in rows else [], header)

    body = grid.loc[layout.span]
    body = body.mask(body.isin(MISSING)).infer_objects()
    mixed = body.select_dtypes(exclude=["number", "datetime", "bool"])
    typed = {at: [c.strip() for c in row if isinstance(c, str)] for at, *row in mixed.itertuples()}
    decimal = decimal or decimal_mark(typed, points_may_group=False)
    # Numbers that share a column with text are parsed with it, so they must be spelt like it.
    body[mixed.columns] = mixed.map(
        lambda cell: str(cell).replace(".", decimal or ".") if type(cell) is float else cell,
        na_action="ignore",
    )
    if sheet is None and len(sheets) > 1:
        body.attrs["notes"] = [f"Read the first of the sheets {listed(sheets)}; --sheet picks one."]
    return body, layout, decimal
