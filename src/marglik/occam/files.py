"""Write the example's tables and figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

from marglik.arrays import Floats, Ints
from marglik.occam import figures, murray
from marglik.occam.table import EvidenceTable
from marglik.results.files.archive import replacing

DOTS_AN_INCH = 200
# Without a date, the same seed gives the same bytes.
FORMATS = {"png": {}, "pdf": {"CreationDate": None}}


def write_example(
    folder: Path, table: EvidenceTable, by_prior_sd: Mapping[float, EvidenceTable], distance: str
) -> None:
    order = murray.plotted_order(table, murray.H_MODELS, distance)
    published = murray.H_MODELS + murray.M_MODELS
    _write_csv(folder / "evidence.csv", table.evidence, published, order)
    _write_csv(folder / "standard_errors.csv", table.error, published, order)
    _write_csv(folder / "zero_parameters.csv", table.evidence, murray.ZERO_PARAMETER_MODELS, order)
    with matplotlib.rc_context(figures.LECTURE_STYLE):
        bias_first_order = murray.plotted_order(table, murray.M_MODELS, distance)
        drawn = {
            "figure_2i": figures.all_data_sets(table, order),
            "figure_2ii": figures.marked_detail(table, order),
            "figure_2iii": figures.bias_first(table, bias_first_order),
            "figure_3": figures.marked_labelings(table),
            "prior_sd": figures.prior_widths(by_prior_sd, distance),
            "zero_parameters": figures.zero_parameters(table),
        }
        for name, figure in drawn.items():
            for suffix, metadata in FORMATS.items():
                with replacing(folder / f"{name}.{suffix}") as file:
                    figure.savefig(file, format=suffix, dpi=DOTS_AN_INCH, metadata=metadata)


def _write_csv(
    path: Path, columns: Mapping[str, Floats], names: Sequence[str], order: Ints
) -> None:
    labelings = pd.Index(np.array(murray.spellings())[order], name="labeling")
    frame = pd.DataFrame({name: columns[name][order] for name in names}, labelings)
    with replacing(path) as file:
        frame.to_csv(file, lineterminator="\n")
