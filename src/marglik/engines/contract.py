"""What the runtime and an engine promise each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from marglik.arrays import Floats
from marglik.verdict import Caveat

Effort = Literal["quick", "normal", "thorough"]
# What to do where a value is NaN: raise an error, or take the point as forbidden.
WithValues = Literal["strict", "lenient"] | None
State = TypeVar("State")


class BudgetSpent(Exception):  # A signal from the target to the driver; users never see it.
    """The run may make no more likelihood calls."""


class Target(Protocol):
    """A batch log likelihood over an engine's points, with a budget."""

    @property
    def n_calls(self) -> int: ...

    @property
    def calls_left(self) -> int:
        """Calls that fit in what remains of `max_calls` and, at the pace so far, of `max_time`."""

    def __call__(self, points: Floats) -> Floats:
        """log L for each row, -inf where forbidden. May raise BudgetSpent."""

    def gradients(self, positions: Floats, values: WithValues = None) -> tuple[Floats, Floats]:
        """The model's stated function and its gradient, as one call a row. May raise BudgetSpent.

        Positions are latents, or the vectors that a log density takes. The function is left at zero
        unless `values` asks for it. A gradient may be NaN.
        """

    def map(
        self, function: Callable[[Any, Any], tuple[Any, int]], tasks: Sequence[Any]
    ) -> list[Any]:
        """Run `function(model, task) -> (outcome, calls made)` on the workers; outcomes in order.

        For compiled kernels that evaluate the likelihood themselves. May raise BudgetSpent.
        """


@dataclass(frozen=True)
class Status:
    """Where a run stands. `calls_to_go` is None until the engine can tell."""

    stage: str
    log_z: float = float("nan")
    log_z_error: float = float("inf")
    calls_to_go: int | None = None


@dataclass(frozen=True)
class Estimate:
    """An engine's answer, with a bounded sample of weighted posterior points.

    `diagnostics` may hold: `path_beta`, `path_log_z` and `path_mean_log_likelihood` (the annealing
    path), `pareto_k`, `effective_size`, `run_log_z` (one value for each independent run), `n_peaks`
    (the local maxima met, however minor) and `smallest_basin` (the share of the prior below which
    a mode's basin could have been missed). `second_peak_drop` is the nats of mass by which the
    second of those maxima falls short of the first.
    """

    log_z: float
    log_z_error: float
    points: Floats
    log_weights: Floats
    log_likelihoods: Floats
    caveats: tuple[Caveat, ...] = ()
    diagnostics: Mapping[str, float | Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Leads:
    """What is known of a posterior before an engine starts, in terms that any engine can use.

    They come from the user, or from a checkpoint whose state this version cannot rebuild. They only
    guide the search and the fit, so they cannot bias log Z.
    """

    guesses: tuple[Floats, ...] = ()  # each a set of points, the best of which may lead to a mode
    draws: Floats | None = None  # a sample of the posterior, or of some of its modes
    log_weights: Floats | None = None  # of the draws; None if they are equal
    searched: bool = False  # whether the search for further modes may be left out
    are_informed: bool = False  # whether the guesses are a user's, and leave nothing out
    to_confirm: bool = False  # whether draws that are not this posterior's are a fault to report


class Engine(Protocol[State]):
    """A run as pure steps over a state.

    A state is a tree of frozen dataclasses, listed in `records`, whose leaves are arrays,
    numbers, strings, None and tuples. It does not hold `tol`: a finished state, stepped by an
    engine built with a smaller one, carries on. If a step gives None or raises BudgetSpent, the
    state before it is concluded.
    """

    @property
    def records(self) -> Mapping[str, type]:
        """The name under which a checkpoint keeps each class of a state, or of `map`'s outcomes.

        A class may move, be renamed or gain fields with defaults. If its meaning changes, give it a
        new name here: older runs then carry on from their leads.
        """

    def start(self, leads: Leads) -> State: ...

    def leads(self, state: State) -> Leads:
        """What any state has learnt, for a later engine to start from. Makes no calls."""

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        """None if the budget is too small for the next stage to be worth beginning."""

    def finished(self, state: State) -> bool: ...

    def status(self, state: State) -> Status: ...

    def conclude(self, state: State) -> Estimate:
        """The best answer that any state supports, finished or not. Makes no calls."""
