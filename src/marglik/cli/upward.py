"""Try larger counts for as long as the largest one wins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marglik.cli.options.shared import RunOptions
    from marglik.model import Model
    from marglik.results.comparison import Comparison
    from marglik.verdict import Caveat


def compare_upward(
    run: RunOptions,
    models_with: Callable[[int], Mapping[str, Model]],
    counts: range,
    *,
    goes_on: bool,
    possible: int,
    limit_caveats: Callable[[int], Sequence[Caveat]],
    others: Mapping[str, Model] | None = None,
) -> tuple[Comparison, list[str]]:
    """Compare the `counts` and any `others`, and give the notes to show.

    While the largest count wins and is trusted, the next is added if the search `goes_on`. A winner
    that is left at the limit, short of what is `possible`, gets `limit_caveats` of its count.
    """
    from marglik.results.comparison import Comparison

    sets = [models_with(k) for k in counts]
    models = {name: model for each in (*sets, others or {}) for name, model in each.items()}
    comparison, k = run.compare(models), counts.stop - 1
    while sets and comparison.best in sets[-1] and k < possible:
        best = comparison[comparison.best]
        if goes_on and best.trusted:
            sets.append(models_with(k := k + 1))
            comparison = run.compare({**comparison.results, **sets[-1]})
        elif len(sets) > 1:
            results = {**comparison.results, best.name: best.with_caveats(*limit_caveats(k))}
            note = f"The largest model tried is the best: try a --max above {k}."
            return Comparison(results), [note]
        else:
            break
    return comparison, []
