"""Text for a stream whose encoding lacks some letters, as a redirected one on Windows does."""

import unicodedata
from typing import Any

STAND_INS = {"±": "+-", "…": "...", "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "x"}


def encodable(text: str, stream: Any) -> str:
    """Greek letters are spelled out, and other letters that the stream lacks are escaped."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    lacking = {letter for letter in set(text) if not letter.encode(encoding, "ignore")}
    return text.translate({ord(letter): _stand_in(letter) for letter in lacking})


def _stand_in(letter: str) -> str:
    match unicodedata.name(letter, "").split():
        case ["GREEK", case, "LETTER", name]:
            name = name.replace("LAMDA", "LAMBDA")
            return name.lower() if case == "SMALL" else name.capitalize()
    return STAND_INS.get(letter, ascii(letter)[1:-1])
