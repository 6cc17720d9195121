"""Users' tables: reading them as they are saved, and taking checked columns from them."""

from marglik.tables.columns import Columns, covariance_table, numeric_columns
from marglik.tables.reading import read_table
from marglik.tables.times import Times, time_column

__all__ = ["Columns", "Times", "covariance_table", "numeric_columns", "read_table", "time_column"]
