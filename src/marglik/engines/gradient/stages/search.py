"""Send walkers from the prior to the posterior, and find out which mode each of them is in.

Tempering keeps a hierarchy's scales small until the data can hold them up. Walkers that began with
scales too large would take thousands of steps to come down.
"""

from dataclasses import replace

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.gradient.density import Points, Surface, positions_of
from marglik.engines.gradient.hamiltonian import Kernel, reach_of
from marglik.engines.gradient.maps.image import Identity
from marglik.engines.gradient.maps.learning import Learnt
from marglik.engines.gradient.maps.peaks import Peaks, climb
from marglik.engines.gradient.maps.transport import Transport
from marglik.engines.gradient.settings import (
    CHAINS,
    DRY_PASSES,
    FEWEST_ARRIVALS,
    LEAST_SHARE_HOME,
    LONGEST_HOMING,
    MOST_STARTS_TRIED,
    SETTLING,
    TRANSITIONS_AT_ONCE,
)
from marglik.engines.gradient.state import Context, Fit, Mode, State
from marglik.engines.gradient.walkers import Walkers, walk
from marglik.errors import NothingAllowedError
from marglik.numerics.weights import resample

LOW_GROUND = 10.0  # nats below a mode, beyond the noise of the comparison
WINNOWING_CALLS, HESSIAN_CALLS_AT_ONCE = 30_000, 1000
KNOWN_PEAK = 3.5  # standard deviations of a mode, within which a stray's peak is that mode's
EXACT_TRANSITIONS = 3
MOST_TRIED_PER_GUESS = 256
DRAWS_BESIDE_A_SEARCH = 8  # more would outvote the walkers from the prior
SHRINKAGE = 0.8  # of the starts toward the prior's centre, in every other try that fails


def scatter(run: Context, state: State) -> State:
    leads, ndim = state.search.leads, run.density.space.ndim
    walkers = Walkers.none(ndim)
    for guesses in leads.guesses:
        points = _led_to(run, guesses[:MOST_TRIED_PER_GUESS])
        walkers += _settled(points[np.argsort(-points.log_p)[:1]], FEWEST_ARRIVALS)
    if leads.draws is not None:
        log_w = np.zeros(len(leads.draws)) if leads.log_weights is None else leads.log_weights
        rows = resample(
            log_w, run.sizes.starts if leads.searched else DRAWS_BESIDE_A_SEARCH, run.rng
        )
        walkers += _settled(_led_to(run, leads.draws[rows]), 1)
    must_search = not (leads.searched and len(walkers))
    if must_search:
        walkers += _from_the_prior(run, must_find=not len(walkers))
    done = 0 if must_search else run.sizes.tempering
    return state.with_search(strays=walkers, votes=int(walkers.votes.sum()), transitions=done)


def _points_at(run: Context, positions: Floats, strict: bool = False) -> Points:
    return run.density.at(Identity(), positions, np.inf, strict=strict)


def _led_to(run: Context, latents: Floats) -> Points:
    points = _points_at(run, positions_of(run.density.space, latents), strict=True)
    return points[np.isfinite(points.log_p)]


def _settled(points: Points, votes: int) -> Walkers:
    return Walkers.at(points, np.ones(len(points)), np.full(len(points), votes))


def _from_the_prior(run: Context, must_find: bool) -> Walkers:
    wanted, ndim = run.sizes.starts, run.density.space.ndim
    walkers = Walkers.none(ndim)
    for attempt in range(MOST_STARTS_TRIED // wanted):
        width = SHRINKAGE ** (attempt % 40) if attempt % 2 else 1.0
        points = _points_at(run, width * run.rng.standard_normal((wanted, ndim)), strict=True)
        points = points[np.isfinite(points.log_p)]
        walkers += Walkers.at(points, _gentle_betas(points), np.ones(len(points), dtype=int))
        if len(walkers) >= wanted:
            break
    if must_find and not len(walkers):
        raise NothingAllowedError(
            f"The model forbids all of {MOST_STARTS_TRIED:,} points drawn from the prior. Give an "
            "allowed one with start=, or state priors that keep to the allowed region."
        )
    return walkers[:wanted]


def _gentle_betas(points: Points) -> Floats:
    """The power at which the likelihood pulls about as hard as the prior does."""
    return 1 / np.maximum(np.abs(points.slopes + points.x).max(axis=1, initial=0), 1)


def temper(run: Context, state: State) -> tuple[State, bool]:
    """Also whether the walkers have arrived."""
    walkers, done, identity = state.search.strays, state.search.transitions, Identity()
    points = _points_at(run, walkers.positions)
    for _ in range(TRANSITIONS_AT_ONCE):
        betas = np.maximum(walkers.betas, _gentle_betas(points))
        betas **= 1 - 1 / max(run.sizes.tempering - done, 1)
        walkers, points = walk(
            run.density, identity, replace(walkers, betas=betas), points, run.rng
        )
        done += 1
    arrived = done >= run.sizes.tempering + SETTLING
    return state.with_search(strays=walkers, transitions=done), arrived


def follow_a_stray(run: Context, state: State) -> State:
    """Begin a fit from copies of one walker, so that its chains cannot straddle two modes."""
    search = state.search
    ranked = np.argsort(-_points_at(run, search.strays.positions).log_p, kind="stable")
    # The highest may be in the neck of a funnel, and a broad mode may be low yet heavy.
    chosen = ranked[0 if search.passes % 2 else len(ranked) // 3]
    leader = search.strays[chosen]
    kernel = Kernel(
        Transport.diagonal(leader.positions, leader.scales),
        float(leader.steps),
        reach_of(leader.positions),
    )
    fit = Fit(
        kernel, Learnt(kernel.transport), np.tile(leader.positions, (CHAINS, 1)), int(leader.votes)
    )
    others = search.strays[np.arange(len(ranked)) != chosen]
    return replace(state, fit=fit).with_search(strays=others, passes=search.passes + 1)


def is_home(fit: Fit, points: Points) -> Bools:
    """Whether each point, in the fit's map, is like the draws of its chains."""
    assert fit.last is not None
    log_w, (length, element) = fit.last.log_w, fit.last.farthest
    margin = 0.5 + log_w.std()
    return (
        (log_w.min() - margin < points.log_w)
        & (points.log_w < log_w.max() + margin)
        & (np.vecdot(points.x, points.x) < length)
        & (np.abs(points.x).max(axis=1) < element + 1)
    )


def known_mode(run: Context, state: State) -> int | None:
    """The mode that the chains of the current fit have drifted into, if any."""
    assert state.fit is not None
    for index, mode in enumerate(state.modes):
        points = mode.fit.kernel.points_at(run.density, state.fit.chains)
        if is_home(mode.fit, points).mean() > 0.5:
            return index
    return None


def merged(state: State, index: int) -> State:
    """That mode takes the current fit's votes, and moves to the end to gather strays again."""
    assert state.fit is not None
    fit, modes = state.modes[index].fit, state.modes
    mode = Mode(replace(fit, votes=fit.votes + state.fit.votes))
    state = replace(state, fit=None, modes=(*modes[:index], *modes[index + 1 :], mode))
    return state.with_search(homing=None, transitions=0, dry_passes=state.search.dry_passes + 1)


def with_new_mode(state: State) -> State:
    assert state.fit is not None
    state = replace(state, fit=None, modes=(*state.modes, Mode(state.fit)))
    if state.search.is_over:
        return state
    dry = 0 if len(state.modes) - 1 in state.weighty else state.search.dry_passes + 1
    return state.with_search(homing=None, transitions=0, dry_passes=dry)


def gather(run: Context, state: State) -> tuple[State, bool]:
    """Walk the strays in the latest mode's map. Also whether all that will arrive have done so."""
    search, fit = state.search, state.modes[-1].fit
    if not len(search.strays):
        return state, True
    if search.homing is None and fit.kernel.transport.funnels is not None:
        search = replace(search, strays=_slid_down_funnels(run, fit, search.strays))
    transport, walkers = fit.learnt.plain or fit.kernel.transport, search.homing
    points = run.density.at(transport, transport.inverse(search.strays.positions), np.inf)
    if walkers is None:
        walkers = Walkers.at(points, search.strays.betas, search.strays.votes)
    for _ in range(TRANSITIONS_AT_ONCE):
        walkers, points = walk(run.density, transport, walkers, points, run.rng)
    # Walkers that learn as they go are a little biased, which shows among thousands of coordinates.
    ends = fit.kernel.points_at(run.density, walkers.positions)
    for _ in range(EXACT_TRANSITIONS):
        ends = fit.kernel.move(run.density, ends, run.rng)[0]
    home = is_home(fit, ends)
    done = search.transitions + TRANSITIONS_AT_ONCE * (1 if home.any() else 3)
    # They came by other roads than the fit's chains did, so they make the better test of it.
    chains = np.concatenate([ends.positions[home], fit.chains])[:CHAINS]
    fit = replace(fit, chains=chains, votes=fit.votes + int(walkers.votes[home].sum()))
    # A walker so far out that the map cannot be inverted stays where it was.
    moved = np.where(np.isfinite(points.log_p)[:, None], points.positions, search.strays.positions)
    strays = replace(search.strays, positions=moved)[~home]
    state = state.with_mode(len(state.modes) - 1, Mode(fit))
    state = state.with_search(strays=strays, homing=walkers[~home], transitions=done)
    return state, bool(home.all()) or done >= LONGEST_HOMING


def _slid_down_funnels(run: Context, fit: Fit, strays: Walkers) -> Walkers:
    """Bring scales within the map's range, where that raises the mass. Their children follow."""
    funnels, tree = fit.kernel.transport.funnels, fit.learnt.tree
    assert funnels is not None
    children, scales = (
        funnels.pairs.children,
        np.append(funnels.pairs.partners, funnels.pairs.shared),
    )
    tree = tree.without(np.setdiff1d(tree.order, children)) if tree else None
    if 2 * len(strays) * (tree.calls_per_hessian if tree else 2 * len(children)) > WINNOWING_CALLS:
        return strays
    centre, room = funnels.centre[scales], KNOWN_PEAK * funnels.spread[scales]
    slid = strays.positions.copy()
    slid[:, scales] = slid[:, scales].clip(centre - room, centre + room)
    surface = Surface(run.density, Identity(), np.inf)
    before, after = (
        climb(surface, each, strays.scales, tree or children, 3)
        for each in (strays.positions, slid)
    )
    rose = after.log_masses > before.log_masses
    return replace(strays, positions=np.where(rose[:, None], after.positions, strays.positions))


def winnow(run: Context, state: State) -> State:
    """Drop strays whose peaks are far lower than the best mode, or in it. A fit costs more."""
    strays = state.search.strays
    index = int(np.argmax([mode.fit.rough_log_z for mode in state.modes]))
    best = state.modes[index].fit
    transport, tree = best.kernel.transport, best.learnt.tree
    tree = tree.without(transport.hubs.columns) if tree else None
    cost = tree.calls_per_hessian if tree else 2 * transport.n_rest
    reach, funnels = reach_of(np.vstack([strays.positions, best.chains])), transport.funnels
    surface = Surface(run.density, funnels or Identity(), reach)

    def peaks_near(positions: Floats, widths: Floats) -> Peaks:
        starts = funnels.inverse(positions) if funnels else positions
        return climb(surface, starts, widths, tree or transport.body.columns, 12 if tree else 4)

    first, second = peaks_near(best.chains[[0, -1]], np.median(strays.scales, axis=0)).log_masses
    floor = min(first, second) - LOW_GROUND - 3 * abs(first - second) - 2 * best.log_w.std()
    if not np.isfinite(floor):
        return state
    kept, judged, votes = np.ones(len(strays), dtype=bool), 0, best.votes
    last_call = run.density.target.n_calls + WINNOWING_CALLS
    size = max(1, HESSIAN_CALLS_AT_ONCE // cost) if tree else 1
    for rows in np.split(run.rng.permutation(len(strays)), range(size, len(strays), size)):
        if judged >= DRY_PASSES and run.density.target.n_calls > last_call:
            break
        peaks = peaks_near(strays.positions[rows], strays.scales[rows])
        tops = funnels.forward(peaks.positions).positions if funnels else peaks.positions
        points = best.kernel.points_at(run.density, tops)
        is_known = peaks.is_found & is_home(best, points) & (np.abs(points.x) < KNOWN_PEAK).all(1)
        kept[rows] = ~(is_known | (peaks.log_masses < floor))
        votes += int(strays.votes[rows[is_known]].sum())
        judged += len(rows)
    # Where a fair sample of the strays holds nothing, the others are not worth a fit.
    dry = state.search.dry_passes + (judged if np.sum(~kept) == judged else 0)
    state = state.with_mode(index, Mode(replace(best, votes=votes)))
    return state.with_search(strays=strays[kept], dry_passes=dry)


def votes_placed(state: State) -> int:
    return sum(mode.fit.votes for mode in state.modes)


def strays_may_be_left(state: State) -> bool:
    """Once several have led nowhere, and enough walkers agree on where the mass is."""
    search = state.search
    return not len(search.strays) or (search.dry_passes >= DRY_PASSES and _is_agreed(state))


def _is_agreed(state: State) -> bool:
    votes = [state.modes[index].fit.votes for index in state.weighty]
    enough = sum(votes) >= LEAST_SHARE_HOME * state.search.votes and min(votes) >= FEWEST_ARRIVALS
    return enough or state.search.leads.searched


def is_unsettled(state: State) -> bool:
    return not (strays_may_be_left(state) and _is_agreed(state))
