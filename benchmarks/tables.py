"""How long does a large table take to read, in each way that it may be saved?

python -m benchmarks.tables [--rows 1000000]
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from marglik.tables import read_table

DIALECTS = {
    "commas": {},
    "semicolons and decimal commas": {"sep": ";", "decimal": ","},
    "spaces": {"sep": " "},
    "every cell quoted": {"quoting": csv.QUOTE_ALL},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 4)).round(5), columns=list("abcd"))
    table["group"] = rng.choice(["north", "south", "east"], n_rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, dialect in DIALECTS.items():
            path.write_text(f"A title\n{table.to_csv(index=False, **dialect)}Source: generated\n")
            start = time.process_time()
            shape = read_table(path).shape
            cpu_s = time.process_time() - start
            print(
                f"{name}: {shape} from {path.stat().st_size >> 20} MiB in {cpu_s:.2f} CPU seconds"
            )


if __name__ == "__main__":
    main()
