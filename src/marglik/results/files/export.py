"""Tables as CSV and Markdown, in which users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from marglik.results.files.archive import PathLike, replacing
from marglik.text.blocks import Block, Table, printable

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@")
MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|$&~#@]|(?<=\w):(?=//)")


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _inert(value) for column, value in row.items()} for row in rows)
    return buffer.getvalue()


def write_csv(rows: Sequence[Mapping[str, Any]], path: PathLike | None) -> str:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    return written(csv_text(rows), path, encoding="utf-8-sig")


def write_frame(frame: "pd.DataFrame", path: PathLike | None) -> str:
    """The same for a frame, less its index. A missing value is an empty cell."""
    safe = frame.rename(columns=_inert)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufM":
            safe.isetitem(at, frame.iloc[:, at].map(_inert))
    return written(safe.to_csv(index=False, lineterminator="\n"), path, encoding="utf-8-sig")


def markdown_text(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rule = ["---:" if right else ":---" for right in block.right_aligned]
            header, *rows = (
                [_escaped(cell) for cell in row] for row in (block.header, *block.rows)
            )
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
        else:
            parts.append(_escaped(block))
    return "\n\n".join(parts) + "\n"


def written(text: str, path: PathLike | None, encoding: str = "utf-8") -> str:
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode(encoding))
    return text


def _inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(FORMULA_STARTS) else "") + printable(value)


def _escaped(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
