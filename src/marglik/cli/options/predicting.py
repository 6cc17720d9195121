"""--predict and --at: which rows to predict at, and the CSV file that holds the predictions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marglik.cli.options.tables import read_data
from marglik.cli.terminal import say
from marglik.errors import InputError, UntrustedResultWarning

if TYPE_CHECKING:
    import pandas as pd

    from marglik.results.comparison import Comparison

OF_THE_MEAN = ("mean", "sd", "low", "median", "high")
OF_A_NEW_DATUM = {"sd": "new_sd", "low": "new_low", "high": "new_high"}
LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class Request:
    """Predict at the rows of the file `source`, or else at those of the data, into `target`."""

    target: Path
    source: Path | None = None
    rows: pd.DataFrame | None = None
    dates: str | None = None

    @classmethod
    def of(cls, predict: Path | None, at: Path | None, own: Mapping[str, Any]) -> Request | None:
        """`own` holds the command's other arguments, which say how its tables are written."""
        if predict is None:
            if at is not None:
                raise InputError("--at needs a file for the predictions: add --predict FILE.csv.")
            return None
        if predict.is_file() and not _is_replaceable(predict):
            if at is not None:
                raise InputError(f"--predict {predict} would overwrite a file of another kind.")
            at, predict = predict, predict.with_name(f"{predict.stem}-predicted.csv")
        elif predict.suffix.lower() != ".csv" and not predict.is_file():
            raise InputError(f"--predict {predict}: there is no such table, and it writes .csv.")
        if at is None:
            return cls(predict)
        rows = read_data(at, decimal=own.get("decimal"), delimiter=own.get("delimiter"))
        for note in rows.attrs.get("notes", ()):
            say(f"{at}: {note}", err=True)
        return cls(predict, at, rows, own.get("dates"))

    def check(self, entries: Mapping[str, Any]) -> None:
        """Refuse, before any run, models or results that cannot predict at these rows."""
        from marglik.results.predictions.new_rows import as_table, rows_for
        from marglik.results.predictions.predictor import Predictor

        for name, entry in entries.items():
            if (predictor := _predictor(entry)) is None:
                raise InputError(
                    f"--predict: {name!r} cannot predict. A Model needs predict=lambda p, x: the "
                    "mean at x, and only a ready-made model predicts from a saved file."
                )
            if self.rows is None and getattr(predictor, "data_x", ()) is None:
                raise InputError(f"--predict: {name!r} has no data_x, so give rows with --at FILE.")
            if self.rows is not None and isinstance(predictor, Predictor):
                try:
                    rows_for(predictor, as_table(self._inputs([predictor]), []), False)
                except InputError as error:
                    raise InputError(f"{self.source}: {error}") from error

    def write(self, comparison: Comparison, level: float, is_pooled: bool = False) -> None:
        from marglik.results.files.export import write_frame
        from marglik.text.digits import level_percent
        from marglik.text.words import counted

        x = self._inputs(map(_predictor, comparison.results.values()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UntrustedResultWarning)  # The table says so.
            frame = comparison.predict(x).to_frame(level)
            try:
                new = comparison.predict(x, observations=True).to_frame(level)
                for column, name in OF_A_NEW_DATUM.items():
                    frame.insert(frame.shape[1], name, new[column], allow_duplicates=True)
            except InputError as error:
                say(f"Only the mean is predicted. {error}", err=True)
        if self.rows is not None and not isinstance(x, dict):
            frame = frame.rename(columns={"x": self.rows.columns[0]})
        write_frame(frame, self.target)
        averaged = ", averaged over the models," if is_pooled or len(comparison) > 1 else ""
        say(
            f"Wrote predictions{averaged} for {counted(len(frame), 'row')} of "
            f"{self.source or 'the data'} to {self.target}, with {level_percent(level)} intervals",
            err=True,
        )

    def _inputs(self, predictors: Iterable[Any]) -> Any:
        """The rows in the form that the models' own inputs have."""
        import numpy as np
        import pandas as pd

        from marglik.results.predictions.predictor import Predictor, data_rows
        from marglik.tables import time_column
        from marglik.tables.columns import find_column

        if self.rows is None:
            return None
        columns = {str(name): column.to_numpy() for name, column in self.rows.items()}
        for predictor in predictors:
            own: Any = getattr(predictor, "data_x", None)
            if len(columns) == 1 and np.ndim(own) == 1:
                return next(iter(columns.values()))
            needed = data_rows(predictor) if isinstance(predictor, Predictor) else {}
            for name, values in needed.items():
                with suppress(InputError):  # `check` names a column that is absent.
                    if name not in columns:
                        columns[name] = self.rows[find_column(self.rows, name)].to_numpy()
                if values.dtype.kind == "M" and name in columns and columns[name].dtype.kind != "M":
                    times = time_column(self.rows, name, dates=self.dates)
                    if times.origin is not None:
                        days = pd.to_timedelta(times.values, unit="D").round("ms")
                        columns[name] = (times.origin + days).to_numpy()
        return columns


def _predictor(entry: Any) -> Any:
    """A ready-made model's predictor, or the user's model if it has a function to predict with."""
    from marglik.results.averages import predictor_of
    from marglik.results.predictions.predictor import Predictor
    from marglik.results.record import ResultRecord

    if isinstance(entry, ResultRecord):
        return predictor_of(entry)
    if isinstance(entry.predict, Predictor):
        return entry.predict
    return entry if entry.predict else None


def _is_replaceable(path: Path) -> bool:
    """Whether it is empty, or holds what an earlier --predict wrote."""
    with path.open("rb") as file:
        header = file.readline(LONGEST_HEADER)
    return not header or ",".join(OF_THE_MEAN).encode() in header
