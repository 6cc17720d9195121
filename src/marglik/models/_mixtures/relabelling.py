"""A mixture's draws with the components matched, so that a number means one cluster throughout.

The model orders its means along one direction, in which two clusters may tie and swap places. Here
each draw's components are matched to the average by the rows that they hold (Stephens 2000).
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from marglik.arrays import Floats, Ints
from marglik.errors import InputError
from marglik.models._mixtures.gaussians import components_of
from marglik.models._mixtures.likelihood import Components, MixtureData
from marglik.models._mixtures.rounding import Rounding
from marglik.priors.rows import take_rows
from marglik.results.posterior import LEVEL, Posterior
from marglik.results.result import Result

DRAWS, MOST_ROWS, PASSES = 2000, 500, 2
REPORTED = ("weights", "means", "sds", "correlations")


def mixture_components(result: Result, level: float = LEVEL) -> pd.DataFrame:
    """The weights, means, sds and correlations of a `mixture`, with its components matched.

    The table is like `result.to_frame()`, whose components blur where they swap places between
    draws. They are numbered from 1, as in `membership`.
    """
    return reported(result).to_frame(level)


def reported(result: Result) -> Result:
    """The result with a posterior that is fit only to be summarised."""
    posterior = matched(result)
    values = {name: posterior.values[name] for name in REPORTED if name in posterior.values}
    k, d = components_of(posterior.values).means.shape[1:]
    numbers, names = [str(j + 1) for j in range(k)], column_names(result) or _numbered(d)
    pairs = [f"{a} & {b}" for i, b in enumerate(names) for a in names[:i]]
    labels = {}
    for name, draws in values.items():
        last = [] if name == "weights" or d == 1 else [pairs if name == "correlations" else names]
        labels[name] = [numbers] * (draws.ndim - 1 - len(last)) + last
    return replace(result, posterior=replace(posterior, values=values, labels=labels))


def matched(result: Result) -> Posterior:
    """Equal-weight draws of all that `components_of` and a summary need."""
    values = result.posterior.values if isinstance(result, Result) else {}
    if not {"means", "variances", "sds"} <= values.keys() or result.data is None:
        raise InputError("This needs the result of one finished mixture, as in table[table.best].")
    chosen = result.posterior.spread_rows(DRAWS)
    log_l = result.posterior.log_likelihoods[chosen]
    draws = take_rows(
        {n: values[n] for n in (*REPORTED, "variances", "vine") if n in values}, chosen
    )
    if "weights" in draws:
        rows = result.data.reshape(len(result.data), -1)
        order = _best_orders(rows, components_of(draws), int(log_l.argmax()))
        is_common = draws["sds"].shape != draws["means"].shape
        for name in ("weights", "means") if is_common else draws:
            draws[name] = draws[name][np.arange(DRAWS)[:, None], order]
    return Posterior(draws, np.zeros(DRAWS), log_l)


def column_names(result: Result) -> list[str] | None:
    """None for a result that was saved without them."""
    axes = result.posterior.labels.get("overall_mean")
    return list(axes[0]) if axes else None


def _numbered(d: int) -> list[str]:
    return [f"column{j + 1}" for j in range(d)]


def _best_orders(values: Floats, components: Components, pivot: int) -> Ints:
    some = np.random.default_rng(0).permutation(len(values))[:MOST_ROWS]
    exact = Rounding.of(values, np.zeros(values.shape[1]))
    rows = MixtureData(values[some], exact, like=values)
    shares = np.array(list(rows.responsibilities(components)), dtype=np.float32)
    average = shares[pivot]
    for _ in range(PASSES):
        overlaps = (average * rows.counts).astype(np.float32) @ shares.mT
        order = np.array([linear_sum_assignment(each, maximize=True)[1] for each in overlaps])
        average = shares[np.arange(len(order))[:, None], order].mean(axis=0)
    return order[:, order.mean(axis=0).argsort()]  # As near as may be to the model's own order.
