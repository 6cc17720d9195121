"""What `marglik factors` says about a model, under the user's own column names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.cli.estimates import LEGEND, cells
from marglik.models._factors.moments import Moments
from marglik.models._factors.residuals import factor_residuals
from marglik.results.result import Result
from marglik.results.text import prior_blocks, quoted
from marglik.text.blocks import Block, Table, as_text

MOST_PAIRS = 21
WORST_PAIRS = 10


def estimates(result: Result, pattern: Floats) -> dict[str, Any]:
    """A model's JSON fields."""
    fields: dict[str, Any] = {
        "factors": pattern.shape[1],
        "priors": {name: record.description for name, record in result.priors.items()},
    }
    if len(result.posterior):
        fields["loadings"] = pattern
        fields |= {
            name: result.posterior.median_and_spread(name)[0] for name in result.posterior.values
        }
        fields |= {"data": result.data, "mock": result.mock}
    return fields


def sections(result: Result, pattern: Floats, moments: Moments) -> list[str]:
    if not len(result.posterior):
        return []
    on_priors = " ".join(note for note in result.notes if note not in moments.notes)
    blocks = [*_loadings(result, pattern, moments), *prior_blocks(result), on_priors]
    blocks += _mock(result, moments)
    return [as_text(blocks)]


def _loadings(result: Result, pattern: Floats, moments: Moments) -> Iterator[Block]:
    yield f"Loadings and noise in {quoted(result.name)}, in the data's units ({LEGEND}):"
    free = "loadings" in result.priors
    loadings = cells(result, "loadings") if free else np.char.mod("%g", pattern)
    header = [f"factor {j + 1}" for j in range(pattern.shape[1])]
    rows = np.column_stack(
        [moments.names, loadings, cells(result, "noise"), cells(result, "uniqueness")]
    )
    yield Table(("variable", *header, "noise variance", "uniqueness"), rows.tolist())
    for name in result.priors:
        if name.startswith("factor_variance"):
            yield f"{name} = {cells(result, name)}"
    if "factor_correlations" in result.priors:
        yield "Correlations of the factors:"
        below = np.where(np.tri(len(header), dtype=bool), cells(result, "factor_correlations"), "")
        yield Table(("", *header), np.column_stack([header, below]).tolist())


def _mock(result: Result, moments: Moments) -> Iterator[Block]:
    table = factor_residuals(result, moments.names)
    title = "Sums of products, beside those that the model expects"
    if moments.incomplete is not None:
        title = "Sums of products, estimated for complete rows, beside those that the model expects"
    if len(table) > MOST_PAIRS:
        title += f" (the {WORST_PAIRS} of {len(table):,} that fit worst)"
        table = table.sort_values("gap", key=abs, ascending=False)[:WORST_PAIRS]
    yield f"{title}:"
    rows = [
        (", ".join(pair), f"{data:.5g}", f"{mock:.4g}", f"{gap:+z.1f}")
        for pair, data, mock, gap in table.itertuples()
    ]
    yield Table(("variables", "Data", "Mock", "gap in sampling sds"), rows)
