"""A free expression has no honest default prior. Say which are missing, and where the fit lies."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.errors import PriorError
from marglik.models._curves.curve import Curve
from marglik.models._curves.expression import linear_among
from marglik.models._curves.search import FEWEST_CLIMBERS, MOST_ROWS, Search
from marglik.priors import HalfNormal, Normal
from marglik.text.blocks import printable
from marglik.text.words import listed

TRIALS, MOST_TRIAL_CELLS = 30_000, 10_000_000
ROUNDS, FRESH_SHARE = 4, 0.3
DECADES = 2.0  # either side of each scale that the data suggest
# A parameter with no prior is this times the sinh of its coordinate: a log that keeps the sign.
TINY = 1e-30
FLAT, FLAT_ABOVE_ZERO = Normal(0, 1e60), HalfNormal(1e60)
SAME_HEIGHT = 0.01  # nats
MARGIN = 10.0  # The prior that is offered reaches about this many times beyond the best fit.


@dataclass(frozen=True)
class Suggestion:
    name: str
    best: float
    prior: str


def missing_priors(found: Sequence[Suggestion], columns: Sequence[str]) -> PriorError:
    flags = [f"--prior {_in_shell(f'{each.name}={each.prior}')}" for each in found]
    fits = ["not found" if math.isnan(each.best) else f"{each.best:.6g}" for each in found]
    width, in_python = max(map(len, flags)), (f"{e.name!r}: ml.{e.prior}" for e in found)
    lines = [
        f"No prior is given for {listed([each.name for each in found])}. The evidence depends on "
        "it, and only a named shape has a default. Edit these to cover what you would have "
        "believed without the data:",
        *(f"  {flag:{width}}  # best fit {fit}" for flag, fit in zip(flags, fits, strict=True)),
        f"In Python: prior={{{', '.join(in_python)}}}",
        f"If a column was meant, the table has {listed(columns)}.",
    ]
    return PriorError("\n".join(map(printable, lines)))


def suggestions(curve: Curve) -> list[Suggestion]:
    """For the parameters that `curve.priors` lacks."""
    missing = [name for name in curve.parameters if name not in curve.priors]
    linear, rng = linear_among(curve.tree, curve.parameters), np.random.default_rng(0)
    curve = replace(curve, priors=curve.priors | dict.fromkeys(missing, FLAT)).thinned(MOST_ROWS)

    def value_of(name: str, z: Floats) -> Floats:
        return TINY * np.sinh(z) if name in missing else curve.priors[name].quantile(z)

    search = Search(curve, linear, value_of)
    trials = rng.normal(size=(min(TRIALS, MOST_TRIAL_CELLS // len(curve.y)), len(search.names)))
    unknown = [at for at, name in enumerate(search.names) if name in missing]
    for at in unknown:
        trials[:, at] = np.arcsinh(_plausible(curve, len(trials), rng) / TINY)
    summits = _bred(search, trials, rng)
    if len(amplitudes := set(linear) & set(missing)) > 1 and search.names:
        # Huge terms that cancel draw most climbs to them, so try terms that only add up as well.
        adding = replace(curve, priors=curve.priors | dict.fromkeys(amplitudes, FLAT_ABOVE_ZERO))
        others = _bred(Search(adding, linear, value_of), trials, rng)[:FEWEST_CLIMBERS]
        summits = search.ranked(np.vstack([summits, search.climbed(others)]))
    search, summits = search.reweighted(summits)
    best = dict.fromkeys(missing, math.nan)
    if len(summits) and np.isfinite((heights := search.heights(summits))[0]):
        # Among mirror images and aliases, positive and modest values are the ones expected.
        ties = summits[heights >= heights[0] - SAME_HEIGHT]
        oddness = (100 * (ties < 0) + np.abs(ties))[:, unknown].sum(axis=1)
        best = {name: float(v[0]) for name, v in search.values(ties[[oddness.argmin()]]).items()}
    return [Suggestion(n, best[n], _prior_about(best[n], n in linear)) for n in missing]


def _bred(search: Search, trials: Floats, rng: np.random.Generator) -> Floats:
    """Few trials have every scale right, so later rounds keep part of the best fit so far."""
    first, *later = np.array_split(trials, ROUNDS)
    summits = search.fits(first, rng)
    for part in later if search.names and len(summits) else ():
        is_fresh = rng.random(part.shape) < FRESH_SHARE
        is_fresh[np.arange(len(part)), rng.integers(part.shape[1], size=len(part))] = True
        found = search.fits(np.where(is_fresh, part, summits[0]), rng)
        summits = search.ranked(np.vstack([summits, found]))
    return summits


def _plausible(curve: Curve, count: int, rng: np.random.Generator) -> Floats:
    """Pure numbers, heights, and the positions, widths, rates and frequencies of each input."""
    scales, kinds = [1.0, float(np.abs(curve.y).max()) or 1.0], []
    for x in curve.inputs.values():
        if span := float(np.ptp(x)):
            scales += [span, 1 / span]
            kinds += [rng.uniform(x.min(), x.max(), count)]
            kinds += [rng.uniform(0, np.pi * len(np.unique(x)) / span, count)]
    signs = np.where(rng.random(count) < 0.25, -1, 1)
    kinds += [signs * scale * 10 ** rng.uniform(-DECADES, DECADES, count) for scale in scales]
    kinds += [rng.uniform(0, 2 * np.pi, count)]
    return np.array(kinds)[rng.integers(len(kinds), size=count), np.arange(count)]


def _prior_about(best: float, is_linear: bool) -> str:
    if not 0 < abs(best) < math.inf:
        return "Normal(0, 1)"
    if is_linear or best < 0:
        return f"Normal(0, {float(f'{abs(best) * MARGIN / 3:.1g}'):g})"
    low, high = math.floor(math.log10(best / MARGIN)), math.ceil(math.log10(best * MARGIN))
    return f"LogUniform({10.0**low:g}, {10.0**high:g})"


def _in_shell(text: str) -> str:
    return shlex.quote(text) if set(text) & set('"`$\\!') else f'"{text}"'
