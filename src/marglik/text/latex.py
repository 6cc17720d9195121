"""Tables for LaTeX, which need no package, and in which users' names stay text."""

import re
from collections.abc import Iterable

from marglik.text.blocks import Table, printable
from marglik.text.encoding import greek_name

IN_TEXT = {
    **{letter: "\\" + letter for letter in "#$%&_{}"},
    **{letter: f"${letter}$" for letter in "<>|"},
    # After a row's \\, a bracket or a star would be read as its option.
    **{letter: f"{{{letter}}}" for letter in "[*"},
    "\\": r"$\backslash$",
    "~": r"$\sim$",
    "^": r"\^{}",
    '"': "''",
    "±": r"$\pm$",
}
# The Greek letters that LaTeX has no command for, since they look like Latin ones.
LIKE_LATIN = {"Alpha": "A", "Beta": "B", "Epsilon": "E", "Zeta": "Z", "Eta": "H", "Iota": "I"}
LIKE_LATIN |= {"Kappa": "K", "Mu": "M", "Nu": "N", "Omicron": "O", "omicron": "o", "Rho": "P"}
LIKE_LATIN |= {"Tau": "T", "Chi": "X"}
# A cell of numbers, as `digits` writes them.
NUMBERS = re.compile(r"[-+<>\[\d][-+.,e\d ±%\]?]*")
EXPONENT = re.compile(r"e([-+]\d+)")


def tabular(table: Table, comments: Iterable[str] = (), footnote: str = "") -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    right = table.right_aligned
    rows = [
        line(
            _in_math(cell) if is_number and NUMBERS.fullmatch(cell) else escaped(cell)
            for cell, is_number in zip(row, right, strict=True)
        )
        for row in table.rows
    ]
    below = [rf"\multicolumn{{{len(right)}}}{{l}}{{{escaped(footnote)}}} \\"] if footnote else []
    lines = [
        *(f"% {printable(comment)}" for comment in comments),
        rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in right)}}}",
        *(r"\hline", line(map(escaped, table.header)), r"\hline", *rows, r"\hline", *below),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    return "".join(IN_TEXT.get(letter) or _greek(letter) for letter in printable(text))


def _greek(letter: str) -> str:
    name = greek_name(letter)
    return letter if name is None else LIKE_LATIN.get(name, f"$\\{name}$")


def _in_math(cell: str) -> str:
    cell = EXPONENT.sub(lambda found: rf" \times 10^{{{int(found[1])}}}", cell)
    return "$" + cell.replace("±", r"\pm").replace("%", r"\%") + "$"
