"""The posterior of a model's mean, or of new observations, at new inputs."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Floats, Seed
from marglik.errors import InputError
from marglik.model import Model
from marglik.results.files import export
from marglik.results.files.archive import PathLike
from marglik.results.posterior import LEVEL, Posterior, tails_of
from marglik.results.predictions.new_rows import as_arrays, as_table
from marglik.results.predictions.predictor import Predictor, data_rows
from marglik.results.predictions.sources import Source
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.text.digits import level_percent, to_spread

if TYPE_CHECKING:
    import pandas as pd

# With 10,000 draws the ends of a 95% interval are good to 0.03 sd, and with 1,000 to 0.09.
MOST_DRAWS, MOST_DRAWS_ONE_BY_ONE, FEWEST_DRAWS = 10_000, 4000, 1000
NUMBERS_IN_ALL, NUMBERS_AT_ONCE = 20_000_000, 2_000_000
# The user's function gets its inputs whole, so all of its draws are held at once.
MOST_VALUES_OF_A_FUNCTION = 50_000
ROWS_SHOWN = 20

# A posterior, what predicts from it, and its share of the probability.
Part = tuple[Posterior, Predictor | Model, float]


class Prediction:
    """The posterior of the mean at each new input or, if `observations`, of a new datum there.

    `mean`, `sd` and `median` have one value for each input, and NaN where an input is missing.
    """

    def __init__(self, parts: Sequence[Part], x: Any, observations: bool, rng: Seed) -> None:
        self.observations = observations
        self._entropy = int(np.random.default_rng(rng).integers(2**63))
        ready_made = [each for _, each, _ in parts if isinstance(each, Predictor)]
        if x is None:
            x = _inputs_of_data(parts)
        names = list(dict.fromkeys(name for each in ready_made for name in each.inputs))
        self.inputs = as_table(x, names) if ready_made else as_arrays(x)
        self._shape = self._checked_shape(parts)
        size = max(int(np.prod(self._shape)), 1)
        self._in_blocks = len(ready_made) == len(parts)
        if not self._in_blocks and size > MOST_VALUES_OF_A_FUNCTION:
            raise InputError(
                f"That is {size:,} predictions, and a predict function can make "
                f"{MOST_VALUES_OF_A_FUNCTION:,} at once. Give the inputs in parts."
            )
        is_quick = all(isinstance(each, Predictor) or each.vectorized for _, each, _ in parts)
        most = MOST_DRAWS if is_quick else MOST_DRAWS_ONE_BY_ONE
        n_draws = int(np.clip(NUMBERS_IN_ALL // size, FEWEST_DRAWS, most))
        self._sources = _sources(parts, n_draws)
        self._rows_at_once = NUMBERS_AT_ONCE // n_draws if self._in_blocks else size
        self._held = list(self._blocks()) if size <= self._rows_at_once else None
        with np.errstate(all="ignore"):
            found = [
                np.vstack([mean, drawn.std(axis=0), _quantiles(drawn, (0.5, *tails_of(LEVEL)))])
                for mean, drawn in self._held or self._blocks()
            ]
        self.mean, self.sd, self.median, *ends = np.hstack(found).reshape(5, *self._shape)
        self._intervals = {LEVEL: np.array(ends)}

    def interval(self, level: float = LEVEL) -> Floats:
        """The lower and upper ends of the central interval that holds this share."""
        tails = tails_of(level)
        if level not in self._intervals:
            ends = [_quantiles(drawn, tails) for _, drawn in self._held or self._blocks()]
            self._intervals[level] = np.hstack(ends).reshape(2, *self._shape)
        return self._intervals[level].copy()

    def to_frame(self, level: float = LEVEL) -> "pd.DataFrame":
        """One row an input: its columns, then `mean`, `sd`, `low`, `median` and `high`."""
        import pandas as pd

        low, high = self.interval(level)
        own = {"mean": self.mean, "sd": self.sd, "low": low, "median": self.median, "high": high}
        inputs = {
            f"{name} (input)" if name in own else name: column
            for name, column in self._input_columns().items()
        }
        return pd.DataFrame(inputs | {name: np.ravel(values) for name, values in own.items()})

    def to_csv(self, path: PathLike | None = None, level: float = LEVEL) -> str:
        """The frame as CSV, written to `path` if given."""
        return export.write_frame(self.to_frame(level), path)

    def __repr__(self) -> str:
        return as_text(self._text())

    def _repr_html_(self) -> str:
        return as_html(self._text())

    def _text(self) -> Iterator[Block]:
        inputs = self._input_columns()
        numbers = np.reshape([self.mean, self.sd, *self.interval()], (4, -1)).T
        yield "New observations:" if self.observations else "The mean, without the noise:"
        yield Table(
            (*inputs, "mean", "sd", *map(level_percent, tails_of(LEVEL))),
            [
                (
                    *(_cell(each[at]) for each in inputs.values()),
                    *(to_spread(v, row[1]) for v in row),
                )
                for at, row in enumerate(numbers[:ROWS_SHOWN])
            ],
            left=(),
        )
        if len(numbers) > ROWS_SHOWN:
            yield f"... and {len(numbers) - ROWS_SHOWN:,} more: to_frame() has them all."

    def _input_columns(self) -> dict[str, np.ndarray]:
        inputs = self.inputs if isinstance(self.inputs, dict) else {"x": self.inputs}
        return {
            str(name): np.broadcast_to(values, self._shape).ravel()
            for name, values in inputs.items()
            if isinstance(values, np.ndarray | float | int | str)
            and np.shape(values) in ((), self._shape)
        }

    def _checked_shape(self, parts: Sequence[Part]) -> tuple[int, ...]:
        shapes = {
            Source(each, posterior.spread_draws(1), 1).draws(self.inputs, None)[0].shape[1:]
            for posterior, each, _ in parts
        }
        try:  # A model with no inputs may give one number for them all.
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(
                f"The models predict different shapes, {sorted(shapes)}, so they have no average."
            ) from None

    def _blocks(self) -> Iterator[tuple[Floats, Floats]]:
        """For each block of rows, the mean and all the models' draws; the same at every call."""
        rng = np.random.default_rng(self._entropy) if self.observations else None
        for start in range(0, self._shape[0], self._rows_at_once) if self._in_blocks else [0]:
            x, shape = self.inputs, self._shape
            if self._in_blocks:
                x = {name: column[start : start + self._rows_at_once] for name, column in x.items()}
                shape = next(iter(x.values())).shape
            means, drawn = (
                np.concatenate([_flattened(each, shape) for each in side])
                for side in zip(*(source.draws(x, rng) for source in self._sources), strict=True)
            )
            with np.errstate(all="ignore"):
                yield means.mean(axis=0), drawn


def _sources(parts: Sequence[Part], n_draws: int) -> list[Source]:
    """The draws are shared out among the models by their probabilities."""
    totals = np.cumsum([0.0, *(share for _, _, share in parts)])
    counts = np.diff(np.round(n_draws * totals / totals[-1])).astype(int)
    return [
        Source(predictor, posterior.spread_draws(count), count)
        for (posterior, predictor, _), count in zip(parts, counts.tolist(), strict=True)
        if count
    ]


def _inputs_of_data(parts: Sequence[Part]) -> Any:
    columns: dict[str, Any] = {}
    for _, each, _ in parts:
        if isinstance(each, Predictor):
            columns |= data_rows(each)
        elif each.data_x is not None:
            return each.data_x[()]  # A dict comes out of the array that holds it.
    if not columns:
        raise InputError("Give the inputs at which to predict: the model has none of its own.")
    return columns


def _flattened(draws: Floats, shape: tuple[int, ...]) -> Floats:
    padded = draws.reshape(len(draws), *[1] * (len(shape) + 1 - draws.ndim), *draws.shape[1:])
    return np.broadcast_to(padded, (len(draws), *shape)).reshape(len(draws), -1)


def _quantiles(draws: Floats, levels: Sequence[float]) -> Floats:
    with np.errstate(all="ignore"):
        return np.quantile(draws, levels, axis=0, method="inverted_cdf")


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
