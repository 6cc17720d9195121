"""What `marglik factors` says about a model, under the user's own column names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.cli.estimates import LEGEND, cells, median_and_spread
from marglik.models._factors.moments import Moments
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
        fields |= {name: median_and_spread(result, name)[0] for name in result.posterior.values}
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


def _mock(result: Result, moments: Moments) -> Iterator[Block]:
    assert result.mock is not None
    first, second = np.triu_indices(len(moments.names))
    data, mock, squares = moments.sums[first, second], result.mock, result.mock[first == second]
    misfit = (data - mock) / np.sqrt((squares[first] * squares[second] + mock**2) / moments.freedom)
    title, pairs = "Sums of products, beside those that the model expects", np.arange(len(data))
    if len(pairs) > MOST_PAIRS:
        pairs = np.argsort(-np.abs(misfit))[:WORST_PAIRS]
        title += f" (the {WORST_PAIRS} of {len(data):,} that fit worst)"
    yield f"{title}:"
    rows = [
        (
            f"{moments.names[first[at]]}, {moments.names[second[at]]}",
            f"{data[at]:.5g}",
            f"{mock[at]:.4g}",
            f"{misfit[at]:+z.1f}",
        )
        for at in pairs
    ]
    yield Table(("variables", "Data", "Mock", "gap in sampling sds"), rows)
