"""Paragraphs and tables, laid out for a terminal or a notebook."""

import html
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

LINE_WIDTH = 88


@dataclass(frozen=True)
class Table:
    """Rows of text. The columns numbered in `left` hold words; the rest hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: tuple[int, ...] = (0,)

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


def _paragraph_text(paragraph: str) -> str:
    # A value and its error stay on one line.
    glued = printable(paragraph).replace(" ± ", "\0±\0")
    lines = textwrap.fill(glued, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\0", " ")


def _table_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for cell, width, right in zip(row, widths, table.right_aligned, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if right else cell + padding)
        lines.append("  ".join(cells).rstrip())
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
