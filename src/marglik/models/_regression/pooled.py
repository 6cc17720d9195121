"""The posterior of many linear models as one, in which a slope that a model lacks is zero."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from marglik.arrays import Ints
from marglik.models._regression.closed_forms import ClosedForm
from marglik.models._regression.design import Design, triangle_of
from marglik.models._regression.predictor import predictor_of
from marglik.models._regression.priors import NOISE_SD
from marglik.results.comparison import Comparison
from marglik.results.posterior import LEVEL, Posterior
from marglik.results.result import Result

POOLED_DRAWS = 10_000


class Pooled(Comparison):
    """It holds one result, whose draws come from many models."""

    def coefficients(self, level: float = LEVEL) -> pd.DataFrame:
        frame = super().coefficients(level)
        draws = pd.DataFrame(self[self.best].posterior.values)
        present = draws.where(draws != 0)
        return frame.assign(
            probability=present.notna().mean(),
            mean_if_present=present.mean(),
            sd_if_present=present.std(ddof=0),
        )


def drawn_result(
    design: Design,
    form: ClosedForm,
    models: Sequence[Sequence[int]] | None = None,
    counts: Ints | None = None,
) -> Result:
    """`counts` draws of each of `models`, which are sets of columns; by default, of them all.

    The result is for its posterior alone: its log Z is 0.
    """
    models = models or [range(len(design.names))]
    counts = np.array([POOLED_DRAWS]) if counts is None else counts
    rng = np.random.default_rng(0)  # so that a summary never changes
    triangles = [triangle_of(design.triangle[:, [*columns, -1]]) for columns in models]
    residuals = np.repeat([each[-1, -1] ** 2 for each in triangles], counts)
    shrunk = form.draws(residuals, np.repeat([len(each) - 1 for each in models], counts), rng)
    draws, start = np.zeros((counts.sum(), len(design.names))), 0
    for columns, triangle, count in zip(models, triangles, counts, strict=True):
        rows = slice(start, start := start + count)
        kept = np.column_stack([shrunk.level[rows], *[shrunk.slopes[rows]] * (len(columns) - 1)])
        scatter = np.sqrt(kept * shrunk.variance[rows, None]) * rng.standard_normal(kept.shape)
        rotated = kept * triangle[:-1, -1] + scatter
        draws[rows, list(columns)] = linalg.solve_triangular(triangle[:-1, :-1], rotated.T).T
    draws[:, 0] += design.response_centre - draws @ design.centres
    values = dict(zip(design.names, draws.T, strict=True)) | {NOISE_SD: np.sqrt(shrunk.variance)}
    posterior = Posterior(values, np.full(len(draws), -np.log(len(draws))), np.zeros(len(draws)))
    return Result(
        name=design.formula,
        log_z=0.0,
        log_z_error=0.0,
        posterior=posterior,
        data=design.response.values,
        ready_made=predictor_of(design, "gaussian"),
    )


def pooled(
    design: Design, form: ClosedForm, shares: np.ndarray, columns_of: Callable[[int], Sequence[int]]
) -> Pooled:
    """Models are drawn by their `shares`, evenly along their order."""
    chosen = np.searchsorted(np.cumsum(shares), (np.arange(POOLED_DRAWS) + 0.5) / POOLED_DRAWS)
    numbers, counts = np.unique(chosen, return_counts=True)
    models = [columns_of(at) for at in numbers]
    used = {design.names[at] for columns in models for at in columns}
    design = replace(design, dropped={n: t for n, t in design.dropped.items() if n not in used})
    return Pooled({design.formula: drawn_result(design, form, models, counts)})
