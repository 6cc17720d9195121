"""Names and counts inside sentences."""

from collections.abc import Sequence

from marglik.text.blocks import printable

MOST_LISTED = 5


def quoted(name: str) -> str:
    return f'"{printable(name)}"'


def listed(names: Sequence[str]) -> str:
    """`"a", "b" and "c"`, with a count in place of the rest of a long list."""
    words = [quoted(name) for name in names[:MOST_LISTED]]
    if len(names) > MOST_LISTED:
        words.append(f"{len(names) - MOST_LISTED} more")
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
