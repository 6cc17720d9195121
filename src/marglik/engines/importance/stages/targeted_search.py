"""The stage that learns a model's structure, and works through the searches that it calls for."""

from collections.abc import Callable

import numpy as np

from marglik.engines.importance.modes.components import Components, find_groups
from marglik.engines.importance.modes.peaks import Allowance, Peaks
from marglik.engines.importance.searches.ground import Ground
from marglik.engines.importance.searches.resolution import linked_axes, rugged_axes
from marglik.engines.importance.searches.scan import n_trials, scan
from marglik.engines.importance.searches.shoulder import spikes
from marglik.engines.importance.searches.switches import likely_cells
from marglik.engines.importance.searches.symmetries import reflections, relabellings
from marglik.engines.importance.settings import CLIMBING_SHARE, MOST_REPEATS, RIVAL_SHARE
from marglik.engines.importance.state import Context, State, Task

# Run in this order, after any scans. Relabellings come last, to copy what the others have found.
SEARCHES: dict[str, Callable[[Ground], Peaks]] = {
    "reflections": reflections,
    "spikes": spikes,
    "relabellings": relabellings,
}

FAIR_FITS, POOR_FITS = (0.7, 0.9), (0.1, 0.35)  # quantiles of log L under the prior
SLICE, BRIEF_SLICE = 24, 16  # points
MANY_DIMENSIONS = 30  # beyond it, slices through a second poor fit cost too much


def _ground(run: Context, state: State) -> Ground:
    search, allowance = state.search, Allowance(CLIMBING_SHARE)
    components, scale = Components(run.space, search.groups), run.sizes.thoroughness
    return Ground(run.space, run.target, run.rng, search.peaks, components, allowance, scale)


def plan(run: Context, state: State) -> State:
    drawn = state.search.survey.kept
    ranked = drawn.z[np.argsort(drawn.log_l)]
    fair, poor = (ranked[(len(drawn) * np.array(q)).astype(int)] for q in (FAIR_FITS, POOR_FITS))
    state = state.with_search(groups=find_groups(run.space, run.target, fair))
    ground = _ground(run, state)
    # Nothing is switched off at a Gaussian peak, so a quick run slices through that alone.
    is_brief = run.sizes.is_brief and state.search.tempering is None
    n_poor = 0 if is_brief else 1 if run.space.ndim > MANY_DIMENSIONS else len(poor)
    axes = rugged_axes(ground, poor[:n_poor], BRIEF_SLICE if is_brief else SLICE)
    tasks: list[Task] = [("scan", (i,)) for i in range(len(axes))]
    tasks += [("link", ())] if len(axes) > 1 else []
    tasks += [(name, ()) for name in SEARCHES]
    tasks += [("switches", ())] if run.space.is_discrete.any() else []
    state = state.with_search(axes=axes, tasks=tuple(tasks), agenda=tuple(tasks))
    return _noting_the_budget(state, ground)


def next_task(run: Context, state: State) -> State:
    search, ground = state.search, _ground(run, state)
    (name, along), *agenda = search.agenda
    state = state.with_search(agenda=tuple(agenda), tasks_done=search.tasks_done + 1)
    if name == "link":
        state = _with_joint_scans(state, ground)
    elif name == "switches":
        state = state.with_search(cells=likely_cells(ground, state.fit.walkers))
    elif name == "scan":
        axes = [search.axes[i] for i in along]
        scattered = max(search.scattered, n_trials(ground, axes))
        peaks = search.peaks + (found := scan(ground, axes))
        state = state.with_search(peaks=peaks, scattered=scattered)
        # The other components can mask a rival, so such a scan goes on until it finds none.
        if search.groups and found.main(peaks.log_z).log_z > peaks.log_z + np.log(RIVAL_SHARE):
            state = _with_agenda(state, (search.agenda[0], *agenda))
    else:
        state = state.with_search(peaks=search.peaks + SEARCHES[name](ground))
    return _noting_the_budget(state, ground)


def _with_joint_scans(state: State, ground: Ground) -> State:
    """Axes that must be right together are scanned together, and no longer alone."""
    search = state.search
    axes, linked = linked_axes(ground, search.axes)
    sets = [tuple(rows.tolist()) for rows in linked]
    joint = [("scan", along) for along in sets if ("scan", along) not in search.tasks]
    replaced = [("scan", (i,)) for along in sets for i in along]
    tasks, agenda = (
        (*joint, *(task for task in tasks if task not in replaced))
        for tasks in (search.tasks, search.agenda)
    )
    return state.with_search(axes=axes, tasks=tasks, agenda=agenda)


def repeat_all_but(done: Task | None, state: State) -> State:
    search = state.search
    waiting = [task for task in search.agenda if task[0] == "scan"]
    again = [task for task in search.tasks if task != done and task not in waiting]
    return _with_agenda(state, (*waiting, *again))


def _with_agenda(state: State, agenda: tuple[Task, ...]) -> State:
    """If discoveries go on for too long, the search is left unsettled."""
    if state.search.tasks_done > MOST_REPEATS * len(state.search.tasks):
        return state.with_search(exhausted=True)
    return state.with_search(agenda=agenda)


def _noting_the_budget(state: State, ground: Ground) -> State:
    return state.with_search(cut_short=state.search.cut_short or ground.allowance.ran_out)
