"""Choose, from the best fits, how a curve is reduced and where its run starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._curves.curve import Arrays, Curve, batch_size
from marglik.models._curves.expression import NUMBER, linear_among, with_parameters
from marglik.models._curves.folding import PRIOR_GRID, Fold
from marglik.models._curves.labellings import Group, groups_in
from marglik.models._curves.linear import is_normal, stand_in
from marglik.models._curves.noise import POISSON, STUDENT
from marglik.models._curves.reduction import Keys, ReducedCurve
from marglik.models._curves.search import MOST_ROWS, RIVAL_DEPTH, Search, sds_at
from marglik.priors import Normal
from marglik.priors.rows import take_rows

# A prior such as a log-uniform one has a spike, which draws by least squares would reach only far
# out in their tail. So it must be no more than this many times as dense as at the best fit,
LARGEST_SPIKE = 100.0
# or else the fit at the spike must be worse by this many nats.
NEEDED_TERM = 25.0
# If the priors' ranges cost the fit more nats than this, least squares is a poor guide within them.
CONFLICT = 6.0
FEWEST_EXPECTED_COUNTS = 3.0  # in every row, for a Poisson likelihood to be near a normal one
MOST_GUESSES = 130  # Five terms have 120 labellings.
NOISE_TRIALS = 100


@dataclass(frozen=True)
class Plan:
    reduction: ReducedCurve
    mixed: Keys  # the groups whose labellings all appear in the posterior
    has_every_labelling: bool


def plan_for(curve: Curve, arrays: Arrays) -> Plan:
    rng, priors = np.random.default_rng(0), curve.priors
    linear = linear_among(
        curve.tree, sorted(curve.parameters, key=lambda n: not is_normal(priors[n]))
    )
    search = Search(curve.thinned(MOST_ROWS), linear)
    search, summits = search.reweighted(search.fits(search.trials(rng), rng))
    groups = [g for g in groups_in(curve.tree) if any(map(set(linear).isdisjoint, g.roles))]
    stated = {group: role for group in groups for role in group.roles if role in arrays.values()}
    if not len(summits) or not np.isfinite(search.heights(summits[:1])[0]):
        folds = [Fold(group, key, priors, {}) for group, key in stated.items()]
        return Plan(ReducedCurve(curve, (), curve.y, folds, stated, arrays), {}, True)
    fits = search.values(search.apart(summits))
    best = take_rows(fits, [0])
    folds, mixed, is_whole = [], {}, True
    for group in groups:
        key = _clearest_role(curve, group, linear, best)
        labellings = len(list(islice(group.orders(best, priors), MOST_GUESSES + 1)))
        if labellings > 1 and group not in stated:
            mixed[group] = key
        if labellings > 1 and (fold := Fold.of(group, key, priors)):
            folds.append(fold)
            fits = _with_near_ties(group, key, fits)
        else:
            fits = _joined([*islice(_relabelled(curve, group, fits), MOST_GUESSES), best])
            is_whole &= labellings <= MOST_GUESSES
    mean = curve.mean(best)[0]
    taken = _worth_taking(search, summits, mean)
    reduction = ReducedCurve(curve, taken, sds_at(curve, mean), folds, stated, arrays)
    if reduction.space.ndim:
        reduction.guesses = _guesses(reduction, fits, rng)
    return Plan(reduction, mixed, is_whole)


def _worth_taking(search: Search, summits: Floats, mean: Floats) -> list[str]:
    """The linear parameters whose priors, and whose noise, let least squares draw them."""
    curve, names = search.curve, list(search.part.names)
    if curve.noise.kind == STUDENT:  # Which rows are outliers differs from mode to mode.
        return []
    if curve.noise.kind == POISSON and not mean.min() >= FEWEST_EXPECTED_COUNTS:
        return []
    others = [name for name in names if not is_normal(curve.priors[name])]
    height = search.heights(summits[:1])[0]

    def best_height(changed: Curve, linear: list[str], starts: Floats) -> float:
        again = Search(changed, linear, sds=search.sds)
        return float(again.heights(again.climbed(starts)[:1])[0])

    if len(others) > 1:
        unbounded = {name: Normal(*stand_in(curve.priors[name])) for name in others}
        freed = replace(curve, priors=curve.priors | unbounded)
        if best_height(freed, names, summits[:: max(len(summits) // 8, 1)]) > height + CONFLICT:
            return [name for name in names if name not in others]
    taken = list(names)
    for name in others:
        prior = curve.priors[name]
        grid = prior.quantile(PRIOR_GRID)
        spike, reach = grid[prior.log_pdf(grid).argmax()], search.reach(summits[:1], name)
        if np.ptp(prior.log_pdf(np.append(reach, spike))) > np.log(LARGEST_SPIKE):
            held = replace(curve, tree=with_parameters(curve.tree, {name: (NUMBER, spike)}))
            rest = [other for other in names if other != name]
            if best_height(held, rest, summits[:2]) > height - NEEDED_TERM:
                taken.remove(name)
    return taken


def _clearest_role(
    curve: Curve, group: Group, linear: tuple[str, ...], best: Values
) -> tuple[str, ...]:
    """The one in which the terms differ most, so that ordering by it cuts through no peak."""

    def least_gap(role: tuple[str, ...]) -> float:
        values = np.concatenate([best[name] for name in role])
        latents = np.nanmean([curve.priors[name].latent(values) for name in role], axis=0)
        return float(np.diff(latents[values.argsort()]).min())

    with np.errstate(all="ignore"):
        return max(filter(set(linear).isdisjoint, group.roles), key=least_gap)


def _with_near_ties(group: Group, key: tuple[str, ...], fits: Values) -> Values:
    """Sorted. Where two keys are nearly equal, the other order of their terms is a peak too."""
    fits = group.sorted(fits, key)
    images = [fits]
    for at in range(group.size - 1):
        order = np.tile(np.arange(group.size), (batch_size(fits), 1))
        order[:, [at, at + 1]] = at + 1, at
        images.append(group.reordered(fits, order) | {name: fits[name] for name in key})
    return _joined(images)


def _relabelled(curve: Curve, group: Group, fits: Values) -> Iterator[Values]:
    for row in range(batch_size(fits)):
        fit = take_rows(fits, [row])
        for order in group.orders(fit, curve.priors):
            yield group.reordered(fit, np.array([order]))


def _joined(batches: list[Values]) -> Values:
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def _guesses(reduction: ReducedCurve, fits: Values, rng: np.random.Generator) -> tuple[Floats, ...]:
    """Each fit, with noise parameters that suit it."""
    curve = reduction.curve
    own = {name: prior for name, prior in curve.priors.items() if name not in curve.parameters}
    trials = NOISE_TRIALS if own else 1
    noise = {name: prior.quantile(rng.normal(size=trials)) for name, prior in own.items()}
    points, heights = [], []
    for row in range(batch_size(fits)):
        mean = curve.mean(fit := take_rows(fits, [row]))
        suited = take_rows(noise, [curve.noise.log_likelihood(noise, mean, curve.y).argmax()])
        if np.isfinite(point := reduction.points_at(fit | suited)).all():
            points.append(point)
            heights.append(reduction.log_likelihood(reduction.space.values(point))[0])
    floor = max(heights, default=0) - 2 * RIVAL_DEPTH
    kept = {p.round(4).tobytes(): p for p, h in zip(points, heights, strict=True) if h > floor}
    return tuple(kept.values())
