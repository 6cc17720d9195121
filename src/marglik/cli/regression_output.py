"""What `marglik regress` prints."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marglik.cli.options.shared import RunOptions
from marglik.cli.terminal import say
from marglik.errors import InputError, UntrustedResultWarning
from marglik.model import Model
from marglik.models._regression.estimates import (
    average_blocks,
    effect_blocks,
    effects_of,
    estimate_blocks,
    estimates_of,
)
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.study import Study
from marglik.results.comparison import Comparison
from marglik.results.text import fit_sentences, has_too_few_draws, prior_blocks
from marglik.text.blocks import Block, as_text
from marglik.text.plain import plain


def show_comparison(
    models: Mapping[str, Model], study: Study, run: RunOptions, all_groups: bool, average: bool
) -> None:
    comparison, response = run.compare(models), study.response
    ranked = [comparison[name] for name in comparison.ranking]
    rows: dict[str, dict[str, Any]] = {
        result.name: {
            "estimates": estimates_of(result, run.level).to_dict("index"),
            "group_effects": effects_of(result),
            "priors": {name: each.description for name, each in result.priors.items()},
        }
        for result in (ranked if run.json else ())
    }
    best, blocks, extra = ranked[0], list[Block](), _about(study)
    if not has_too_few_draws(best):
        blocks += estimate_blocks(best.name, estimates_of(best, run.level), run.level)
        blocks += effect_blocks(effects_of(best), all_groups)
    if average:
        blocks += _averages(comparison, run.level, extra)
    if sentences := " ".join(fit_sentences(best)):
        blocks.append(sentences)
    blocks += prior_blocks(best)
    blocks += dict.fromkeys(n for each in ranked for n in each.notes if n not in response.notes)
    blocks.append(f"log Z is for {response.name}, on {response.n_rows:,} rows.")
    run.finish(
        comparison,
        rows=rows,
        extra=extra,
        sections=[as_text(blocks)],
        notes=response.notes,
        show_winner=False,
    )


def show_ranking(
    ranking: Ranking,
    top: int | None,
    study: Study,
    run: RunOptions,
    all_groups: bool,
    average: bool,
) -> None:
    on_rows, best = study.response.notes, ranking.results.get(ranking.best)
    shown = replace(ranking, notes=[note for note in ranking.notes if note not in on_rows])
    extra = _about(study) | {"group_effects": effects_of(best) if best else {}}
    blocks = list(effect_blocks(extra["group_effects"], all_groups))
    if average:
        blocks += _averages(ranking.averaged, run.level, extra)
    if run.json:
        run.show(ranking.to_json(top, run.level) | plain(extra), "", on_rows)
    else:
        texts = [shown.summary(top, run.level), *[as_text(blocks)] * bool(blocks)]
        run.show({}, "\n\n".join(texts), on_rows)
    if len(ranking.results) < len(ranking) and (run.out or run.report):
        say(f"Only the best {len(ranking.results)} subsets are saved or reported.", err=True)
    averaged = ranking.averaged if run.predict or run.figure else None
    if kept := Comparison(ranking.results, ranking.prior_weights) if ranking.results else averaged:
        run.write(kept, averaged if len(ranking) > 1 else None)


def _averages(comparison: Comparison, level: float, extra: dict[str, Any]) -> list[Block]:
    """Also puts them in `extra`, for the JSON."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UntrustedResultWarning)  # The table says so.
            averages = comparison.coefficients(level)
    except InputError as error:  # The ranking must not be lost for it.
        return [str(error)]
    extra["averaged_coefficients"] = plain(averages.to_dict("index"))
    return list(average_blocks(averages, level))


def _about(study: Study) -> dict[str, Any]:
    return {"response": study.response.name, "n_rows": study.response.n_rows}
