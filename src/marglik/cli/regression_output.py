"""What `marglik regress` prints."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marglik.cli.options.shared import RunOptions
from marglik.cli.terminal import say
from marglik.model import Model
from marglik.models._regression.estimates import (
    effect_blocks,
    effects_of,
    estimate_blocks,
    estimates_of,
)
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.study import Study
from marglik.results.comparison import Comparison
from marglik.results.text import has_too_few_draws, prior_blocks
from marglik.text.blocks import Block, as_text


def show_comparison(
    models: Mapping[str, Model], study: Study, run: RunOptions, all_groups: bool
) -> None:
    comparison, response = run.compare(models), study.response
    ranked = [comparison[name] for name in comparison.ranking]
    rows: dict[str, dict[str, Any]] = {
        result.name: {
            "estimates": estimates_of(result).to_dict("index"),
            "group_effects": effects_of(result, models[result.name].labels),
            "priors": {name: each.description for name, each in result.priors.items()},
        }
        for result in ranked
    }
    best, blocks = ranked[0], list[Block]()
    if not has_too_few_draws(best):
        blocks += estimate_blocks(best.name, estimates_of(best))
        blocks += effect_blocks(rows[best.name]["group_effects"], all_groups)
    blocks += prior_blocks(best)
    blocks += dict.fromkeys(n for each in ranked for n in each.notes if n not in response.notes)
    blocks.append(f"log Z is for {response.name}, on {response.n_rows:,} rows.")
    run.finish(
        comparison,
        rows=rows,
        extra=_about(study),
        sections=[as_text(blocks)],
        notes=response.notes,
        show_winner=False,
    )


def show_ranking(ranking: Ranking, top: int | None, study: Study, run: RunOptions) -> None:
    on_rows = study.response.notes
    shown = replace(ranking, notes=[note for note in ranking.notes if note not in on_rows])
    run.show(ranking.to_json(top) | _about(study), shown.summary(top), notes=on_rows)
    if ranking.results:
        if len(ranking.results) < len(ranking) and (run.out or run.report):
            say(f"Only the best {len(ranking.results)} subsets are saved or reported.", err=True)
        run.write(Comparison(ranking.results, ranking.prior_weights))


def _about(study: Study) -> dict[str, Any]:
    return {"response": study.response.name, "n_rows": study.response.n_rows}
