"""Users' tables: reading them as they are saved, and taking checked columns from them.

`reading` opens a file through `delimited` or `formats`, and `layout` finds the table in it.
`columns`, `times` and `calendar` convert columns; `choosing` and `timeline` pick those not named.
"""

from marglik.tables.choosing import XY, xy_columns
from marglik.tables.columns import Columns, covariance_table, numeric_columns
from marglik.tables.reading import read_table
from marglik.tables.times import Times, time_column

__all__ = [
    "XY",
    "Columns",
    "Times",
    "covariance_table",
    "numeric_columns",
    "read_table",
    "time_column",
    "xy_columns",
]
