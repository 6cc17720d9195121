"""What the text in a cell spells: a number, a date, or a missing value."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from marglik.errors import InputError

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", *SPREADSHEET_ERRORS)
# These can name a category, so they mean "missing" only among numbers and dates.
_MISSING_WORDS = r"None none null na n.a. NAN NaT \nodata - -- . .. ... : ?"
MISSING_NUMBER = frozenset({*MISSING, *_MISSING_WORDS.split(), "\u2013", "\u2014", "\u2026"})

_MINUS = "\u2212"
_SPACERS = " \u00a0\u202f\u2009'\u2019"


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACERS}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"[-+{_MINUS}]?(?:{digits}(?:[eEdD][-+{_MINUS}]?[0-9]+)?|(?i:inf(?:inity)?))"


# By decimal mark. While the mark is unknown, a comma could be either, so it is not accepted.
_NUMBER = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
    None: _number_pattern(".", ""),
}

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT)?(?:[-+][\d:]+)?)?"
_CLOCK = rf"(?:,?[ T]{CLOCK})?"
YEAR_FIRST_DATE = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_CLOCK}"
NUMBERED_DATE = rf"\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d){_CLOCK}"
WORDED_DATE = rf"(?:\d\d?[-. ]*{_MONTH}[-, ]*|{_MONTH}[- ](?:\d\d?,? )?)(?:\d{{4}}|\d\d){_CLOCK}"
PERIOD = rf"\d{{4}}(?:[-/]\d\d|[- ]?M\d\d?|[- ]?Q[1-4]|[- ]{_MONTH})|\d\d?[-/]\d{{4}}"
DATE = re.compile(f"{YEAR_FIRST_DATE}|{NUMBERED_DATE}|{WORDED_DATE}|{PERIOD}")
_VALUE = re.compile(f"{_NUMBER['.']}|{_NUMBER[',']}|{DATE.pattern}")
VALUE, FIGURES, WORD, EMPTY = "vfw-"


@lru_cache(maxsize=2**16)
def kind_of(cell: str) -> str:
    """A VALUE is a number or a date; FIGURES are digits among signs, as in <0.1, $5 or 12:30."""
    if cell in MISSING_NUMBER:
        return EMPTY
    if _VALUE.fullmatch(cell):
        return VALUE
    return FIGURES if re.fullmatch(r"\W*\d(\d|[^\w=])*", cell) else WORD


def decimal_mark(rows: dict[int, list[str]], *, points_may_group: bool) -> str | None:
    """The mark that the cells on these lines use, or None if they show none. Refuses to guess."""
    votes = {".": 0, ",": 0}
    doubtful = []
    for line, cell in ((line, cell) for line, row in rows.items() for cell in row):
        fits = [mark for mark in votes if re.fullmatch(_NUMBER[mark], cell)]
        if len(fits) == 1:
            votes[fits[0]] += 1
        elif fits and ("," in cell or (points_may_group and "." in cell)):
            doubtful.append((line, cell))
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubtful:
        line, cell = doubtful[0]
        raise InputError(
            f"{cell!r} on line {line} could be {cell.replace(',', '.')} or "
            f"{re.sub('[.,]', '', cell)}. Name the decimal mark: --decimal . or --decimal ,"
        )
    return None


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, with missing values kept missing."""
    return column.astype("string[pyarrow]").str.strip()


def parse_numbers(text: pd.Series, decimal: str | None) -> tuple[pd.Series, pd.Series]:
    """The numbers in a text column, and a mask of cells that are neither numbers nor missing."""
    is_number = text.str.fullmatch(_NUMBER[decimal]).fillna(False).astype(bool)
    plain = (
        text.where(is_number)
        .str.replace(f"[{_SPACERS}{'.' if decimal == ',' else ','}]", "", regex=True)
        .str.replace(",", ".")
        .str.replace(_MINUS, "-")
        .str.replace("[dD]", "e", regex=True)
    )
    numbers = plain.astype("float64[pyarrow]").astype(float)
    return numbers, ~is_number & text.notna() & ~text.isin(MISSING_NUMBER)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], limit: int = 20) -> str:
    """Items for a message. Quoting keeps a cell's control characters out of the terminal."""
    shown = [repr(item[:60]) if isinstance(item, str) else str(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
