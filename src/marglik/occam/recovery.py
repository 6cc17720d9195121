"""If one model is true, how often does each model win, and by how much?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marglik.arrays import Bools, Floats
from marglik.occam.integrand import UNRESOLVED
from marglik.occam.ordering import ROUNDING
from marglik.text.blocks import Block, Table, as_html, as_text

# Models share a win if their log evidences agree within errors, and to this many nats.
TIED_ERRORS, WIDEST_TIE = 5.0, 1e-3
ERRORS_THAT_DECIDE = 2.0
SHOWN_DECIMALS = 3


@dataclass(frozen=True, repr=False, eq=False)
class Recovery:
    """Tables with a row for the true model and a column for each contender; errors are standard.

    `rate`: how often the column's model has the largest evidence; tied models share the win.
    `margin`: its mean lead over the runner-up when it wins, in nats.
    `log_bayes_factor`: the mean of log Z(true) - log Z(column), a Kullback-Leibler divergence.
    `undecided`: the share of each model's data sets whose winner the errors leave in doubt.
    """

    rate: pd.DataFrame
    rate_error: pd.DataFrame
    margin: pd.DataFrame
    margin_error: pd.DataFrame
    log_bayes_factor: pd.DataFrame
    log_bayes_factor_error: pd.DataFrame
    undecided: pd.Series

    def __repr__(self) -> str:
        return as_text(recovery_blocks(self))

    def _repr_html_(self) -> str:
        return as_html(recovery_blocks(self))


class Contest:
    """Who wins each data set, from (models, data sets) log evidences and their errors."""

    def __init__(self, log_z: Floats, log_z_error: Floats) -> None:
        self.log_z, self.log_z_error = log_z, log_z_error
        ranking = np.argsort(-log_z, axis=0, kind="stable")[:2]
        best, second = np.take_along_axis(log_z, ranking, 0)[[0, -1]]
        best_error, second_error = np.take_along_axis(log_z_error, ranking, 0)[[0, -1]]
        slack = np.clip(TIED_ERRORS * np.hypot(best_error, log_z_error), ROUNDING, WIDEST_TIE)
        winners = log_z >= best - slack
        self.shares = winners / winners.sum(axis=0)
        alone = winners.sum(axis=0) == 1
        with np.errstate(invalid="ignore"):
            self.lead = np.where(alone, best - second, 0.0)
        self.lead_error = np.hypot(best_error, second_error)
        self.undecided: Bools = alone & (self.lead < ERRORS_THAT_DECIDE * self.lead_error)
        self.undecided &= np.isfinite(second) & (len(log_z) > 1)

    def averages(self, weights: Floats) -> Floats:
        """The rate, margin and log Bayes factor under each true model's row of `weights`.

        Shape (3, 3, true, contender). The first axis holds the mean; its standard error if the
        data sets are independent draws; and the mean error of the unresolved evidences in it.
        """
        size = len(self.log_z)
        rows = [_average(*term) for term in self._terms(weights)]
        return np.reshape(rows, (size, size, 3, 3)).transpose(3, 2, 0, 1)

    def _terms(self, weights: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        for true, row in enumerate(weights):
            for other, share in enumerate(self.shares):
                yield row, share, np.zeros_like(row)
                yield row * share, self.lead, self.lead_error
                with np.errstate(invalid="ignore"):
                    gap = self.log_z[true] - self.log_z[other]
                error = np.hypot(self.log_z_error[true], self.log_z_error[other])
                yield row, gap, np.where(true == other, 0.0, error)


def _average(weights: Floats, values: Floats, errors: Floats) -> tuple[float, float, float]:
    used = weights > 0
    if not used.any():
        return np.nan, np.nan, np.nan
    weights, values, errors = weights[used] / weights.sum(), values[used], errors[used]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = (weights * values).sum()
        variance = np.square(weights * (values - mean)).sum() / (1 - np.square(weights).sum())
        return mean, np.sqrt(variance), (weights * errors)[errors >= UNRESOLVED].sum()


def build_recovery(
    names: Sequence[str], means: Floats, errors: Floats, undecided: Floats
) -> Recovery:
    index = pd.Index(names, name="true")
    rate, rate_error, margin, margin_error, gap, gap_error = (
        pd.DataFrame(matrix, index, list(names))
        for pair in zip(means, errors, strict=True)
        for matrix in pair
    )
    in_doubt = pd.Series(undecided, index)
    return Recovery(rate, rate_error, margin, margin_error, gap, gap_error, in_doubt)


def recovery_blocks(recovery: Recovery) -> list[Block]:
    blocks: list[Block] = [
        "If the row's model is true, how often the column's wins:",
        _matrix(recovery.rate, recovery.rate_error),
        "The winner's mean lead over the runner-up, in nats:",
        _matrix(recovery.margin, recovery.margin_error),
        "Mean log Bayes factor of the true model over the column's, in nats:",
        _matrix(recovery.log_bayes_factor, recovery.log_bayes_factor_error),
    ]
    if recovery.undecided.max() >= 10.0**-SHOWN_DECIMALS:
        blocks.append(
            f"Errors in the evidences leave the winner in doubt for {recovery.undecided.max():.1%} "
            f"of the data sets from {recovery.undecided.idxmax()}."
        )
    return blocks


def _matrix(values: pd.DataFrame, errors: pd.DataFrame) -> Table:
    rows = [
        [name, *map(shown, values.loc[name], errors.loc[name])] for name in map(str, values.index)
    ]
    return Table(["true", *values.columns], rows)


def shown(value: float, error: float) -> str:
    """A value, with its error if that shows in the digits."""
    if not np.isfinite(value):
        return "-" if np.isnan(value) else str(value)
    if error < 0.5 * 10.0**-SHOWN_DECIMALS:
        return f"{value:z.{SHOWN_DECIMALS}f}"
    decimals = SHOWN_DECIMALS if error < 0.01 else 2 if error < 0.2 else 1
    return f"{value:z.{decimals}f} ± " + (f"{error:.{decimals}f}" if np.isfinite(error) else "?")
