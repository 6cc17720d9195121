"""What `peaks` and `changepoints` both say: how many there are, and under which priors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from marglik.errors import InputError

if TYPE_CHECKING:
    from marglik.cli.options.shared import RunOptions
    from marglik.results.comparison import Comparison
    from marglik.results.result import Result
    from marglik.text.blocks import Block

LEAST_PROBABILITY_SHOWN = 0.001
# Rarer components are in the JSON only.
LEAST_COMPONENT_SHOWN = 0.1
LIKELY = 0.5


def column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help, show_default=False)


def count_prior(text: str | None) -> Any:
    """Read --count: "3", "0-10" or "Poisson(3)"."""
    import re

    import marglik as ml

    if text is None:
        return None
    if found := re.fullmatch(r"\s*(\d+)\s*(?:(?:-|\.\.)\s*(\d+))?\s*", text):
        return range(int(found[1]), int(found[2] or found[1]) + 1)
    if found := re.fullmatch(r"\s*poisson\(\s*(\d+\.?\d*|\.\d+)\s*\)\s*", text, re.IGNORECASE):
        return ml.Poisson(float(found[1]))
    raise InputError(f"--count takes a number, a range such as 0-10, or Poisson(3); got {text!r}.")


def components_of(result: Result, family: str) -> Sequence[Any]:
    from marglik.models.series import reached_posterior

    return result.components(family) if reached_posterior(result) else ()


def finish(
    run: RunOptions,
    comparison: Comparison,
    family: str,
    components: Sequence[dict[str, Any]],
    blocks: Sequence[Block],
    notes: Sequence[str],
    **more: Any,
) -> None:
    """Print the one model of `comparison`; `blocks` show the same `components` as text."""
    from marglik.models.series import reached_posterior
    from marglik.results.text import prior_blocks
    from marglik.text.blocks import Table, as_text
    from marglik.text.digits import percent

    result = comparison[comparison.best]
    counts = result.count_probabilities(family) if reached_posterior(result) else {}
    shown: list[Block] = [f"The run ended before it could count the {family}."]
    if counts:
        best = max(counts, key=counts.__getitem__)
        likely = sum(each["probability"] >= LIKELY for each in components)
        remark = f" The number that probably exist at a definite place is {likely}." * (
            likely != best
        )
        doubt = remark if result.trusted else " Do not rely on it: see the warnings above."
        rows = [(str(k), percent(p)) for k, p in counts.items() if p >= LEAST_PROBABILITY_SHOWN]
        shown = [
            f"Most probable number of {family}: {best} ({percent(counts[best])}).{doubt}",
            Table((family, "probability"), rows, left=()),
            *blocks,
        ]
    if result.stop_reason in ("max_calls", "max_time"):
        flag = "--" + result.stop_reason.replace("_", "-")
        notes = [*notes, f"The run stopped at its budget; a larger {flag} lets it go on."]
    fields = {
        "count_probabilities": counts,
        "components": components,
        "priors": {name: record.description for name, record in result.priors.items()},
        **more,
    }
    run.finish(
        comparison,
        rows={comparison.best: fields},
        sections=[as_text([*shown, *prior_blocks(result), *result.notes])],
        notes=notes,
        show_winner=False,
    )
