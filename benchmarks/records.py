"""What the benchmarks share: files of one JSON record a line, and a few measures."""

import json
import resource
import sys
from collections import defaultdict
from collections.abc import Iterable
from math import hypot
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
RIGHT_WITHIN = 4  # reported errors
ROUNDING = 1e-6  # of a quoted reference, so that an error of zero is no division by zero


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def append(path: Path, record: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(record), file=file)


def grouped(records: Iterable[dict], key: str) -> dict[str, list[dict]]:
    groups = defaultdict(list)
    for record in records:
        groups[record[key]].append(record)
    return dict(groups)


def errors_out(record: dict) -> float:
    """The distance from the exact answer, in reported errors widened by the reference's own."""
    error = hypot(record["error"], record.get("reference_error", 0.0), ROUNDING)
    return (record["log_z"] - record["exact"]) / error


def is_right(record: dict) -> bool:
    return "log_z" in record and abs(errors_out(record)) <= RIGHT_WITHIN


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def short_count(n: float) -> str:
    return f"{n / 1e6:.1f}M" if n >= 1e6 else f"{n / 1e3:.0f}k" if n >= 1e4 else f"{n:.0f}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table, padded so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
