"""Text for a stream whose encoding lacks some letters, as a redirected one on Windows does."""

import unicodedata
from typing import Any

STAND_INS = {"±": "+-", "…": "...", "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "x"}


def encodable(text: str, stream: Any) -> str:
    """Greek letters are spelled out, and other letters that the stream lacks are escaped."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    lacking = {letter for letter in set(text) if not letter.encode(encoding, "ignore")}
    return text.translate({ord(letter): _stand_in(letter) for letter in lacking})


def greek_name(letter: str) -> str | None:
    """`beta` or `Omega`; None for any other letter. The micro sign counts as mu."""
    match unicodedata.name(letter.replace("\N{MICRO SIGN}", "\u03bc"), "").split():
        case ["GREEK", case, "LETTER", name]:
            name = name.replace("LAMDA", "LAMBDA")
            return name.lower() if case == "SMALL" else name.capitalize()
    return None


def _stand_in(letter: str) -> str:
    return greek_name(letter) or STAND_INS.get(letter, ascii(letter)[1:-1])
