"""Paragraphs and tables, laid out for a terminal or a notebook."""

import html
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from marglik.text.encoding import encodable

WIDEST_PARAGRAPH = 80
GAP = "  "


@dataclass(frozen=True)
class Table:
    """Rows of text. The columns numbered in `left` hold words; the rest hold numbers.

    `spare` names groups of columns to leave out, in turn, while a terminal is too narrow.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: tuple[int, ...] = (0,)
    spare: tuple[tuple[str, ...], ...] = ()

    @property
    def right_aligned(self) -> list[bool]:
        return [column not in self.left for column in range(len(self.header))]


Block = str | Table


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(
        _table_text(block) if isinstance(block, Table) else _paragraph_text(block)
        for block in blocks
    )


def as_html(blocks: Iterable[Block]) -> str:
    parts = [
        _table_html(block) if isinstance(block, Table) else f"<p>{_escaped(block)}</p>"
        for block in blocks
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _terminal_width() -> int:
    """A file or a pipe has no limit."""
    return shutil.get_terminal_size(fallback=(sys.maxsize, 1)).columns


def _paragraph_text(paragraph: str) -> str:
    # A value and its error stay on one line.
    glued = printable(paragraph).replace(" ± ", "\0±\0")
    width = min(_terminal_width(), WIDEST_PARAGRAPH)
    lines = textwrap.fill(glued, width, break_long_words=False, break_on_hyphens=False)
    return encodable(lines.replace("\0", " "), sys.stdout)


def _for_terminal(cell: str) -> str:
    return printable(cell) if cell.isascii() else encodable(printable(cell), sys.stdout)


def _table_text(table: Table) -> str:
    rows = [[_for_terminal(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    shown = list(range(len(widths)))
    for names in table.spare:
        if sum(widths[at] + len(GAP) for at in shown) - len(GAP) > _terminal_width():
            shown = [at for at in shown if table.header[at] not in names]
    lines, right = [], table.right_aligned
    for row in rows:
        cells = []
        for at in shown:
            padding = " " * (widths[at] - cell_len(row[at]))
            cells.append(padding + row[at] if right[at] else row[at] + padding)
        lines.append(GAP.join(cells).rstrip())
    return "\n".join(lines)


def _table_html(table: Table) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"right" if right else "left"}">{_escaped(cell)}</{tag}>'
            for cell, right in zip(row, table.right_aligned, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in table.rows)
    return f"<table><thead>{line('th', table.header)}</thead><tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless an element parts them.
    return html.escape(printable(text)).replace("$", "<span>$</span>")
