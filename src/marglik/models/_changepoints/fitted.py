"""The model that `changepoints` returns, with its sum over cuts already done."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import gammaln, softmax

from marglik.arrays import Bools, Floats, Ints, Values
from marglik.model import Model
from marglik.models._changepoints import noise, review, summary
from marglik.models._changepoints.count_prior import RATIO, RATIO_FOR_CATEGORIES, DefaultCount
from marglik.models._changepoints.evidence import CATEGORIES
from marglik.models._changepoints.kinds import Fit
from marglik.models._changepoints.placement import AmongEvents, BetweenValues
from marglik.models._changepoints.quadrature import sum_over_cuts
from marglik.models._changepoints.segments import Segments
from marglik.models._changepoints.summary import Change, Summary
from marglik.priors import Uniform
from marglik.priors.atoms.entry import MOST_ATOMS, Atoms
from marglik.priors.atoms.values import AtomValues
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.results.result import Result

# With this much of the posterior at the largest count allowed, see whether the data want more.
AT_LIMIT = 0.05

POSITION_PRIOR = (
    "Given their count, changes are placed with probability proportional to the product of the "
    "segments' lengths (Green 1995). That factor is part of log L."
)


class ChangeModel(Model, ABC):
    """A model whose atoms, "changes", cut the data into segments. `summarise` reads its result."""

    def __init__(
        self,
        segments: Segments,
        placement: AmongEvents | BetweenValues,
        count: Any,
        max_count: int,
        notes: list[str],
        **options: Any,
    ) -> None:
        self._segments, self._placement = segments, placement
        ratio = RATIO_FOR_CATEGORIES if segments.family.code == CATEGORIES else RATIO
        self._default_count = DefaultCount(ratio)
        count = self._default_count if count is None else count
        time = Uniform(placement.times[0], placement.times[-1])
        changes = Atoms({"time": time}, count, max_count=self._room(max_count))
        self._log_normalisers = placement.log_normalisers(np.arange(changes.max_count + 1))
        self._sum = sum_over_cuts(segments, changes.log_count_prior + self._log_normalisers)
        self.exact_log_z_error = self._sum.error
        notes = [*notes, POSITION_PRIOR]
        if self._sum.error:
            notes.append(f"The changes' places are summed over {len(self._sum.mesh):,} cells.")
        super().__init__(
            {"changes": changes},
            self._log_likelihood,
            vectorized=True,
            exact_log_z=self._sum.log_total + segments.log_constant,
            exact_draws=self._draws,
            review=self._review,
            notes=notes,
            **options,
        )

    @abstractmethod
    def summarise(self, result: "Result") -> Summary:
        """The changes, the stretches between the likely ones, and the outliers."""

    @abstractmethod
    def _misfits(self, result: "Result") -> list[Caveat]:
        """The ways in which steps and this noise fail to describe the data."""

    def _changes(self, result: "Result") -> tuple[Change, ...]:
        return tuple(
            Change(
                each.probability,
                *(self._date(at["time"]) for at in (each.median, each.low, each.high)),
            )
            for each in result.components("changes")
        )

    def _date(self, time: float) -> float:
        return time

    def _places(self, changes: AtomValues) -> Floats:
        times = np.where(changes.active, changes["time"], np.inf)
        return self._placement.places(np.sort(times, axis=1))

    def _log_likelihood(self, p: Values) -> Floats:
        places, counts = self._places(p["changes"]), p["changes"].count
        # The atoms' own prior is uniform in time and unordered, so both are divided out.
        own_prior = gammaln(counts + 1) + self._placement.log_shares(places).sum(axis=1)
        constants = self._log_normalisers[counts] + self._segments.log_constant
        return self._segments.log_products(places, counts) + constants - own_prior

    def _draws(self, size: int, rng: np.random.Generator) -> Values:
        counts, places = self._sum.draw(size, rng)
        active = np.arange(places.shape[1]) < counts[:, None]
        return {"changes": AtomValues({"time": self._placement.times_at(places, rng)}, active)}

    def _review(self, result: "Result") -> list[Caveat]:
        changes = self.prior["changes"]
        misfits, most = self._misfits(result), changes.max_count
        reached = result.count_probabilities("changes").get(most, 0) > AT_LIMIT
        if most == MOST_ATOMS and (reached or self._sum.pressed):
            return [review.count_at_limit(most), *misfits]
        # A fixed count is a hypothesis, to be compared with others, unless it leaves a misfit.
        may_bind = (reached and (misfits or changes.min_count < most)) or self._sum.pressed
        if may_bind and self._calls_for_more_than(most):
            # The changes that were forbidden are in the residuals: no fault of the noise.
            return [review.count_at_limit(most)]
        return misfits or review.unresolved(self._sum.error)

    def _calls_for_more_than(self, most: int) -> bool:
        """Whether more changes are probable under the default prior."""
        counts = np.arange(self._room(MOST_ATOMS) + 1)
        weights = self._default_count.logpmf(counts) + self._placement.log_normalisers(counts)
        free = sum_over_cuts(self._segments, weights)
        return free.pressed or softmax(free.partitions.log_by_count)[most + 1 :].sum() > 0.5

    def _room(self, count: int) -> int:
        return count if self._segments.continuous else min(count, self._segments.end - 1)

    def _typical_places(self, result: "Result") -> Floats:
        """The cuts of the best draw that has the most probable count, with both ends."""
        changes, counts = result.posterior.values["changes"], result.count_probabilities("changes")
        count = max(counts, key=counts.__getitem__)
        places = self._places(changes.take(changes.count == count))
        best = self._segments.log_products(places, np.full(len(places), count)).argmax()
        return np.concatenate([[0], places[best, :count], [self._segments.end]])


class EventModel(ChangeModel):
    def summarise(self, result: "Result") -> Summary:
        changes, knots = self._changes(result), self._placement.times
        edges = np.concatenate([knots[:1], summary.likely_times(changes), knots[-1:]])
        return Summary(changes, summary.event_segments(knots[1:-1], edges), np.empty(0))

    def _misfits(self, result: "Result") -> list[Caveat]:
        knots = self._placement.times
        cuts = np.interp(self._typical_places(result)[1:-1], np.arange(len(knots)), knots)
        return review.of_events(knots, self.data, cuts)


class SeriesModel(ChangeModel):
    def __init__(
        self,
        times: Floats,
        values: Floats,
        bounds: Ints,
        sd: Floats | None,
        fit: Fit,
        **options: Any,
    ) -> None:
        self._times, self._bounds, self._sd, self._fit = times, bounds, sd, fit
        self.kind, notes = fit.kind, [fit.note]
        if suspects := int(fit.suspects.sum()):
            notes.append(
                f"{suspects:,} of the {len(values):,} values stand far from their neighbours. In "
                "each segment, the sum weighs their being outliers against their being ordinary."
            )
        placement = BetweenValues(times[bounds[:-1]])
        super().__init__(
            fit.segments,
            placement,
            notes=notes,
            data=values,
            data_x=times,
            mock=self._mock,
            **options,
        )

    def summarise(self, result: "Result") -> Summary:
        changes = self._changes(result)
        cuts = self._placement.places(summary.likely_times(changes))
        edges = np.concatenate([[0], cuts, [self._segments.end]]).astype(np.intp)
        outliers = self._outliers(edges)
        segments = summary.series_segments(self._times, self.data, self._bounds[edges], outliers)
        return Summary(changes, segments, self._times[outliers])

    def _date(self, time: float) -> float:
        return float(self._times[self._times.searchsorted(time)])

    def _outliers(self, edges: Ints) -> Bools:
        shares = self._segments.outlier_shares(self._segments.sums(edges[:-1], edges[1:]))
        return self._fit.suspects & np.repeat(shares > 0.5, np.diff(self._bounds[edges]))

    def _mock(self, p: Values) -> Floats:
        cuts = self._places(p["changes"]).astype(np.intp)
        edges = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(0, self._segments.end))
        sizes = np.diff(self._bounds[edges])
        levels = self._fit.level(edges[:, :-1][sizes > 0], edges[:, 1:][sizes > 0])
        return np.repeat(levels, sizes[sizes > 0]).reshape(len(cuts), -1)

    def _misfits(self, result: "Result") -> list[Caveat]:
        edges = self._typical_places(result).astype(np.intp)
        steps = review.Staircase(self._times, self._fit.scores, self._bounds[edges])
        misfits = review.of_series(steps, self._outliers(edges), self.kind, self._sd)
        if not misfits and self.kind == "categories" and len(edges) > 2:
            return review.of_categories(noise.categories(self.data), self._sum.log_total)
        return misfits
