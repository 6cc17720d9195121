"""A regression's posterior as its user thinks of it: coefficients, sds and the groups' effects."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from marglik.models._regression.families import DISPERSION, NOISE_DF
from marglik.models._regression.priors import LEVEL, NOISE, WHITENED
from marglik.results.posterior import LEVEL as INTERVAL_LEVEL
from marglik.results.posterior import Statistics, tails_of
from marglik.results.result import Result
from marglik.text.blocks import Block, Table
from marglik.text.digits import level_percent, percent, to_spread

MOST_GROUPS_SHOWN = 20
_EFFECT = re.compile(r"\((.+) \| (.+)\)")
# Parameters that only carry a prior.
_INNER = re.compile(rf"{LEVEL}|{WHITENED}|g\(.*\)|sd\({LEVEL} \| .*")


def estimates_of(result: Result, level: float = INTERVAL_LEVEL) -> pd.DataFrame:
    """The coefficients, then the groups' sds and correlations, then the noise."""
    values = result.posterior.values
    names = [name for name in values if values[name].ndim == 1 and not _INNER.fullmatch(name)]
    kept = {name: values[name] for name in sorted(names, key=_place)}
    rows = replace(result.posterior, values=kept, labels={}).statistics(level=level)
    return pd.DataFrame(rows, columns=Statistics._fields).set_index("name")


def effects_of(result: Result) -> dict[str, dict[str, dict[str, dict[str, float]]]]:
    """Grouping -> group -> effect -> its mean and sd."""
    effects: dict[str, Any] = {}
    weights, labels = result.posterior.weights, result.labels
    for name, draws in result.posterior.values.items():
        if name in labels and (found := _EFFECT.fullmatch(name)):
            means = weights @ draws
            sds = np.sqrt(weights @ np.square(draws - means.astype(draws.dtype)))
            for group, mean, sd in zip(labels[name][0], means.tolist(), sds.tolist(), strict=True):
                groups = effects.setdefault(found[2], {})
                groups.setdefault(group, {})[found[1]] = {"mean": mean, "sd": sd}
    return effects


def estimate_blocks(name: str, estimates: pd.DataFrame, level: float) -> Iterator[Block]:
    if estimates.empty:
        return
    yield f"Estimates for {name}:"
    yield Table(
        ("coefficient", "mean", "sd", *map(level_percent, tails_of(level))),
        [(str(label), *_cells(row)) for label, row in estimates.iterrows()],
    )


def average_blocks(averages: pd.DataFrame, level: float) -> Iterator[Block]:
    """Of the frame that `coefficients` gives."""
    yield "Averaged over the models, with 0 for a coefficient that a model lacks:"
    yield Table(
        ("coefficient", "probability", "mean", "sd", *map(level_percent, tails_of(level))),
        [
            (str(label), percent(row["probability"]), *_cells(row))
            for label, row in averages.loc[sorted(averages.index, key=_place)].iterrows()
        ],
    )


def effect_blocks(effects: Mapping[str, Any], show_all: bool) -> Iterator[Block]:
    for grouping, groups in effects.items():
        shown = list(groups)[: None if show_all else MOST_GROUPS_SHOWN]
        yield f"Effects of {grouping}, to be added to the coefficients (mean ± sd):"
        yield Table(
            (grouping, *groups[shown[0]]),
            [(group, *(_cell(**each) for each in groups[group].values())) for group in shown],
        )
        if len(shown) < len(groups):
            yield f"... and {len(groups) - len(shown):,} more: --top 0 and --json give them all."


def _cells(row: pd.Series) -> list[str]:
    return [to_spread(row[key], row["sd"]) for key in ("mean", "sd", "low", "high")]


def _cell(mean: float, sd: float) -> str:
    return f"{to_spread(mean, sd)} ± {to_spread(sd, sd)}"


def _place(name: str) -> tuple[bool, ...]:
    is_noise = name in (*NOISE, NOISE_DF, DISPERSION)
    is_sd = name.startswith(("sd(", "var("))
    return is_noise, name.startswith("cor("), is_sd, is_sd and not name.startswith("sd(Intercept")
