"""Which component each row belongs to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from marglik.errors import InputError
from marglik.models._mixtures.gaussians import components_of
from marglik.models._mixtures.likelihood import MixtureData
from marglik.models._mixtures.relabelling import column_names, matched
from marglik.models._mixtures.rounding import Rounding
from marglik.models._mixtures.widths import steps_and_scales
from marglik.results.result import Result
from marglik.tables import numeric_columns
from marglik.tables.columns import as_frame

# With many rows the posterior is narrow, and fewer draws serve.
FEWEST_DRAWS, ROWS_TIMES_DRAWS = 100, 10**7


def membership(
    result: Result, data: Any = None, *, columns: Sequence[str] | None = None, rounding: Any = None
) -> pd.DataFrame:
    """Each row's posterior probability of belonging to each component of a `mixture`.

    The columns are `component`, the most probable one, and `probability_1` to `probability_k`. The
    numbers are those of `mixture_components`.

    Args:
        result: the result of a `mixture`, fresh or loaded from a file.
        data: the rows to place, whose index the answer keeps; they may be new ones. A row with a
            missing value gets none. By default, the complete rows that were fitted.
        columns: those of `data` that stand for the fitted ones, in order. By default they are found
            by name or, where either table has no names, by place.
        rounding: as given to `mixture`.
    """
    posterior = matched(result)
    assert result.data is not None
    fitted = result.data.reshape(len(result.data), -1)
    frame = as_frame(fitted if data is None else data)
    if data is None or columns is None:
        columns = _columns_in(frame, column_names(result), fitted.shape[1])
    table = numeric_columns(frame, columns, allow_constant=True)
    if len(table.names) != fitted.shape[1]:
        raise InputError(
            f"The mixture describes {fitted.shape[1]} columns, but these rows have "
            f"{len(table.names)}: {', '.join(table.names)}. Name the fitted ones with columns=."
        )
    recorded = Rounding.of(fitted, steps_and_scales(fitted, rounding)[0])
    rows = MixtureData(table.values, recorded, "vine" in posterior.values, like=fitted)
    size = min(max(ROWS_TIMES_DRAWS // len(rows.rows), FEWEST_DRAWS), len(posterior))
    total = sum(rows.responsibilities(components_of(posterior.spread_draws(size))))
    shares = np.asarray(total)[:, rows.positions].T / size

    answer = pd.DataFrame(shares, index=table.rows)
    answer = answer.rename(columns=lambda j: f"probability_{j + 1}")
    answer.insert(0, "component", pd.array(shares.argmax(axis=1) + 1, dtype="Int64"))
    return answer.reindex(range(len(frame))).set_axis(frame.index)


def _columns_in(frame: pd.DataFrame, names: list[str] | None, d: int) -> list[str] | None:
    """None leaves the choice to `numeric_columns`."""
    unnamed, own = list(as_frame(np.zeros((1, d))).columns), list(frame.columns)
    if own == unnamed:
        return own
    return None if names == unnamed and not set(names) <= set(own) else names
