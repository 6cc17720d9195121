"""How a comparison depends on the width of each prior."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.results.reweighting import doubts
from marglik.results.reweighting.reweight import objections, why_not, with_prior
from marglik.results.reweighting.sweep import Sweep, TurningPoint
from marglik.results.reweighting.widths import Width, widths_of
from marglik.results.standings import Standings
from marglik.text.blocks import Block, as_html, as_text
from marglik.text.words import listed

if TYPE_CHECKING:
    import pandas as pd

# Each way from the prior as stated, in decades: finely at first, then only to find a turning point.
NEAR_DECADES = (0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
FAR_DECADES = (3.0, 4.0, 6.0)
TURNING_PRECISION = 1e-4
SLOPE_STEP = 0.2
# Stricter than for one comparison, since a sweep looks at a dozen widths.
ERRORS_THAT_SEPARATE = 3.0
TOO_LONG = "the array is long (the method sensitivity() will sweep it)"
WIDENING = (
    "A prior is widened past the ground that was searched only where the likelihood showed one "
    "peak and fell toward that ground."
)


@dataclass(frozen=True, repr=False)
class Sensitivity(Sequence[Sweep]):
    """One Sweep for each prior, and a sentence for each prior that could not be swept."""

    sweeps: tuple[Sweep, ...]
    skipped: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each prior, width and model."""
        import pandas as pd

        return pd.DataFrame([row for sweep in self.sweeps for row in sweep.rows()])

    def __getitem__(self, index: Any) -> Any:
        return self.sweeps[index]

    def __len__(self) -> int:
        return len(self.sweeps)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        yield from (f"{sweep.title}. {sweep.explain()}" for sweep in self.sweeps)
        yield from self.skipped
        if self.sweeps:
            yield WIDENING


def sensitivity(
    comparison: Standings,
    parameter: str | None = None,
    model: str | None = None,
    factors: Sequence[float] | None = None,
    most: int | None = None,
    longest: int | None = None,
) -> Sensitivity:
    """`Comparison.sensitivity`, for at most `most` priors, the leading models' first.

    Arrays of more than `longest` elements are left out.
    """
    grid = None if factors is None else _checked(factors)
    groups: dict[tuple[str, str], dict[str, Width]] = defaultdict(dict)
    reasons: dict[str, list[str]] = defaultdict(list)
    known = []
    for name in comparison.ranking if model is None else (model,):
        result = comparison[name]
        if reason := why_not(result):
            if len(result.posterior.values) or not len(result.posterior):
                reasons[reason].append(name)
            continue
        sizes = result.posterior.sizes
        too_long = [key for key in result.priors if longest and sizes.get(key, 0) > longest]
        if too_long:
            reasons[TOO_LONG] += too_long
        for width in widths_of(result, too_long):
            known.append(width.label)
            if parameter in (None, width.label, width.name):
                if width.obstacle:
                    reasons[width.obstacle].append(width.label)
                else:
                    groups[width.label, width.identity][name] = width
    if parameter is not None and known and not groups and not reasons:
        raise InputError(
            f"No prior is named {parameter!r}. There are {listed(sorted(set(known)))}."
        )
    skipped = [
        f"Not swept, as {why}: {listed(list(dict.fromkeys(names)))}."
        for why, names in reasons.items()
    ]
    chosen = list(groups.values())[:most]
    if len(chosen) < len(groups):
        skipped.append(f"{len(groups) - len(chosen)} more priors are not swept here.")
    return Sensitivity(
        tuple(_Sweeper(comparison, group).run(grid) for group in chosen), tuple(skipped)
    )


class _Sweeper:
    """Changes one prior in some of the models. Widths are held as log10 of the factor."""

    def __init__(self, comparison: Standings, widths: Mapping[str, Width]) -> None:
        self.comparison, self.widths = comparison, _with_one_bulk(widths)
        self.reasons: dict[float, str] = {}
        self.names = comparison.ranking
        with np.errstate(divide="ignore"):
            self.log_prior = np.log([comparison.model_prior[name] for name in self.names])
        self.at = cache(self._at)

    def run(self, grid: Floats | None) -> Sweep:
        if grid is None:
            grid = np.array([*reversed(self._walk(-1)), 0.0, *self._walk(1)])
        log_z, errors, supported = map(np.array, zip(*map(self.at, grid), strict=True))
        factors, factor_errors = np.array([self._against_rival(x) for x in grid]).T
        sides = grid[grid < 0][::-1], grid[grid > 0]
        turns = [turn for side in sides if (turn := self._turning_point(side))]
        first, has_winner = next(iter(self.widths.values())), self.comparison.winner is not None
        return Sweep(
            parameter=first.label,
            prior=first.prior,
            models=tuple(self.widths),
            best=self.comparison.best,
            factors=10.0**grid,
            log_z=dict(zip(self.names, log_z.T, strict=True)),
            log_z_error=dict(zip(self.names, errors.T, strict=True)),
            log_bayes_factor=factors,
            log_bayes_factor_error=factor_errors,
            ahead=np.array([self._standing(decades) > 0 for decades in grid]),
            supported=supported,
            trusted=supported & self.comparison.trusted,
            turning_points=tuple(turns) if has_winner else (),
            has_winner=has_winner,
            why_no_narrower=self._first_reason(sides[0]),
            why_no_wider=self._first_reason(sides[1]),
        )

    def _at(self, decades: float) -> tuple[Floats, Floats, bool]:
        """Each model's log Z and error, and whether the draws support them."""
        results = dict(self.comparison.results)
        for name, width in self.widths.items() if decades else ():
            changed = width.change(10.0**decades)
            if changed is None:
                unknown = np.full(len(self.names), np.nan)
                self.reasons[decades] = "the family has no such width"
                return unknown, unknown, False
            results[name] = with_prior(results[name], changed)
        pairs = np.array([(results[name].log_z, results[name].log_z_error) for name in self.names])
        if against := [each for name in self.widths for each in objections(results[name])]:
            self.reasons[decades] = doubts.in_brief(against)
        return pairs[:, 0], pairs[:, 1], not against

    def _first_reason(self, side: Floats) -> str | None:
        return next((self.reasons[decades] for decades in side if decades in self.reasons), None)

    def _walk(self, sign: int) -> list[float]:
        """Outwards until the draws give out. The far steps are kept only if the winner changes."""
        steps: list[float] = []
        for decades in NEAR_DECADES:
            steps.append(sign * decades)
            if not self.at(steps[-1])[2]:
                return steps
        far = []
        is_falling = self._lead(steps[-2]) > self._lead(steps[-1])
        if is_falling and all(self._standing(decades) >= 0 for decades in steps):
            for decades in FAR_DECADES:
                far.append(sign * decades)
                if not self.at(far[-1])[2]:
                    break
                if self._standing(far[-1]) < 0:
                    return steps + far
        return steps

    def _scores(self, decades: float) -> Floats:
        return np.nan_to_num(self.at(decades)[0] + self.log_prior, nan=-np.inf, neginf=-np.inf)

    def _rival(self, decades: float) -> int:
        return 1 + int(self._scores(decades)[1:].argmax())

    def _lead(self, decades: float) -> float:
        """The log posterior odds of the stated winner against its strongest rival."""
        scores = self._scores(decades)
        return float(scores[0]) - float(scores[1:].max(initial=-np.inf))

    def _against_rival(self, decades: float) -> tuple[float, float]:
        if len(self.names) == 1:
            return np.nan, np.nan
        (log_z, errors, _), rival = self.at(decades), self._rival(decades)
        return float(log_z[0]) - float(log_z[rival]), float(np.hypot(errors[0], errors[rival]))

    def _standing(self, decades: float) -> int:
        """1 where the stated winner leads by more than the error, -1 where it trails, else 0."""
        lead, error = self._lead(decades), self._against_rival(decades)[1]
        return 0 if abs(lead) <= ERRORS_THAT_SEPARATE * error else 1 if lead > 0 else -1

    def _turning_point(self, side: Floats) -> TurningPoint | None:
        """The nearest change of winner. Nested models tend to a tie, and noise is no change."""
        from scipy.optimize import brentq  # Slow to import, and a plain run has no use for it.

        inner = 0.0
        for outer in takewhile(lambda decades: self.at(decades)[2], side):
            if self._lead(outer) >= 0:
                inner = outer
            elif self._standing(outer) < 0 and np.isfinite(self._lead(outer)):
                root = brentq(self._lead, inner, outer, xtol=TURNING_PRECISION)
                step = SLOPE_STEP * (outer - root or outer - inner)
                slope = abs((self._lead(root + step) - self._lead(root)) / step)
                log_bayes_factor, error = self._against_rival(root)
                factor, winner = 10.0**root, self.names[self._rival(root)]
                at = next(iter(self.widths.values())).at
                factor_error = float(factor * np.log(10) * error / slope) if slope else np.inf
                words = repr(at(float(f"{factor:.3g}")))
                return TurningPoint(
                    factor, factor_error, at(factor), winner, log_bayes_factor, words
                )
        return None


def _with_one_bulk(widths: Mapping[str, Width]) -> dict[str, Width]:
    """Models that share a prior must go on sharing it, so it closes in on all their posteriors."""
    bulks = [width.bulk for width in widths.values() if width.bulk is not None]
    if not bulks:
        return dict(widths)
    if len({bulk.shape for bulk in bulks}) > 1:
        bulks = [np.array([bulk[0].min(), bulk[1].max()]) for bulk in bulks]
    bulk = np.array([np.min(bulks, axis=0)[0], np.max(bulks, axis=0)[1]])
    return {name: replace(width, bulk=bulk) for name, width in widths.items()}


def _checked(factors: Sequence[float]) -> Floats:
    try:
        values = np.array(factors, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"factors must be numbers, not {factors!r}.") from error
    if not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"factors must be positive multiples of the width, not {factors!r}.")
    return np.log10(np.unique(values))
