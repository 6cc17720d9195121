"""For data that cannot be listed: draw data sets, and score each under each model."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from marglik.arrays import Bools, Floats, Ints, Seed
from marglik.engines.contract import Effort
from marglik.errors import InputError, ModelError, NothingAllowedError, UntrustedResultWarning
from marglik.inference import evidence
from marglik.model import Model
from marglik.occam.data_sets import check_count
from marglik.occam.listed import ListedModel
from marglik.occam.ordering import order_data_sets
from marglik.occam.recovery import Contest, Recovery, build_recovery, recovery_blocks, shown
from marglik.occam.table import check_names, naming
from marglik.priors.rows import each_point
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.runtime.parallel.workers import Pool, open_pool
from marglik.runtime.progress import Progress, display
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Builder = Callable[[Any], Model]

# The draws' own scatter is far larger than this, so a finer evidence would buy nothing.
DEFAULT_TOL = 0.05
CONSTRAINED_BATCH, CONSTRAINED_TRIES = 2**10, 2**22


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedStudy:
    """What `simulate` returns.

    `data_sets[d]` was drawn from the model `names[source[d]]`. `log_z`, `log_z_error` and
    `run_trusted` have a row for each model and a column for each data set.
    """

    names: tuple[str, ...]
    data_sets: tuple[Any, ...]
    source: Ints
    log_z: Floats
    log_z_error: Floats
    run_trusted: Bools

    @property
    def trusted(self) -> bool:
        return bool(self.run_trusted.all())

    @property
    def warnings(self) -> tuple[Caveat, ...]:
        caveats = []
        for name, trusted, log_z in zip(self.names, self.run_trusted, self.log_z, strict=True):
            share = f"of the {len(trusted)} evidences under {name}"
            if count := np.sum(~trusted):
                remedy = (
                    "They are counted as they stand, and as undecided. Run marglik.evidence on one "
                    "of those data sets to see why, or raise effort or max_calls."
                )
                caveats.append(Caveat("untrusted_runs", f"{count} {share} are untrusted.", remedy))
            if count := np.sum(trusted & np.isneginf(log_z)):
                cause = f"{count} {share} count as 0, since no point tried allowed the data."
                remedy = "If a small part of the prior could allow them, raise effort."
                caveats.append(Caveat("forbidden_data_sets", cause, remedy, blocks_trust=False))
        return tuple(caveats)

    @property
    def entropy(self) -> dict[str, float]:
        """Each model's predictive entropy in bits; for continuous data it depends on the units."""
        return {name: float(bits.mean()) for name, bits in self._surprises().items()}

    @property
    def entropy_error(self) -> dict[str, float]:
        return {
            name: float(bits.std(ddof=1) / np.sqrt(len(bits)))
            for name, bits in self._surprises().items()
        }

    @cached_property
    def recovery(self) -> Recovery:
        """If one model is true, how often each model wins and by how much."""
        own = (self.source == np.arange(len(self.names))[:, None]).astype(float)
        draws = own.sum(axis=1, keepdims=True)
        contest = Contest(self.log_z, self.log_z_error)
        means, errors, _ = contest.averages(own)
        # A rate of 0 or 1 in a few draws is not certain (Agresti & Coull 1998).
        tempered = (means[0] * draws + 2) / (draws + 4)
        errors[0] = np.sqrt(tempered * (1 - tempered) / (draws + 4))
        undecided = (own / draws) @ (contest.undecided | ~self.run_trusted.all(axis=0))
        return build_recovery(self.names, means, errors, undecided)

    def order(self, distance: str = "euclidean") -> Ints:
        """The data sets from left to right of the plot."""
        # All shares sum to 1, so the path starts at the first row: make that an extreme one.
        rows = np.argsort(-self._shares()[-1], kind="stable")
        return rows[order_data_sets(self._shares().T[rows], distance=distance)]

    def plot(
        self, ax: "Axes | None" = None, *, distance: str = "euclidean", log: bool = False
    ) -> "Axes":
        """Each model's evidence across the draws, relative to the mean over the models.

        The draws come from that mean, so each curve encloses an area of about 1, whatever the
        units of the data. With `log`, the log evidence itself is shown.
        """
        from marglik.occam.plots import plot_draws

        order = self.order(distance)
        heights = self.log_z if log else len(self.names) * self._shares()
        curves = dict(zip(self.names, heights[:, order], strict=True))
        return plot_draws(curves, self.source[order], ax, log=log)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> list[Block]:
        rows = [
            [name, shown(self.entropy[name], self.entropy_error[name]), str((~runs).sum())]
            for name, runs in zip(self.names, self.run_trusted, strict=True)
        ]
        return [
            f"{len(self.source) // len(self.names)} data sets drawn from each model.",
            Table(["model", "entropy (bits)", "untrusted runs"], rows),
            *(recovery_blocks(self.recovery) if len(self.names) > 1 else []),
            *map(str, self.warnings),
        ]

    def _shares(self) -> Floats:
        return softmax(np.maximum(self.log_z, np.finfo(float).min), axis=0)

    def _surprises(self) -> dict[str, Floats]:
        return {
            name: -self.log_z[row, self.source == row] / np.log(2)
            for row, name in enumerate(self.names)
        }


def simulate(
    models: Mapping[str, Builder | ListedModel],
    *,
    draws: int = 100,
    example: Any = None,
    tol: float = DEFAULT_TOL,
    effort: Effort = "normal",
    max_calls: int | None = None,
    workers: Any = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> SimulatedStudy:
    """Draw `draws` data sets from each model, and compute the evidence of each under each model.

    A model is given as a function from a data set to a `Model` that has `simulate=`. It is first
    called with `example`, for its prior and simulator alone. `tol`, `effort` and `max_calls` apply
    to each run of `evidence`. A seed gives the same bits for any `workers`.
    """
    check_names(models)
    check_count("draws", draws, 2)
    builders = {name: _as_builder(name, model) for name, model in models.items()}
    for_data, for_runs = np.random.default_rng(rng).spawn(2)
    settings = {"tol": tol, "effort": effort, "max_calls": max_calls}
    names = tuple(builders)
    source = np.repeat(np.arange(len(names)), draws)
    with open_pool(workers, (builders, example, settings)) as pool:
        origins = [names[row] for row in source]
        data_sets = pool.map(_draw, zip(origins, for_data.spawn(len(source)), strict=True))
        runs = (
            (name, data, name == origin, for_runs.spawn(1)[0])
            for data, origin in zip(data_sets, origins, strict=True)
            for name in names
        )
        scores = _score_all(pool, runs, len(source) * len(names), progress)
    log_z, error, trusted = scores.reshape(len(source), len(names), -1).T
    study = SimulatedStudy(names, tuple(data_sets), source, log_z, error, trusted.astype(bool))
    if not study.trusted:
        warnings.warn(" ".join(map(str, study.warnings)), UntrustedResultWarning, stacklevel=2)
    return study


def _score_all(pool: Pool, runs: Iterable[Any], count: int, progress: bool | None) -> Floats:
    """A row for each run: log Z, its error, and whether it is trusted."""
    scores, n_calls, start = np.empty((count, 3)), 0, time.monotonic()
    with display(progress) as show, closing(pool.as_completed(_score, enumerate(runs))) as arrivals:
        for done, (row, (score, calls)) in enumerate(filter(None, arrivals), 1):
            scores[row], n_calls = score, n_calls + calls
            elapsed = time.monotonic() - start
            left = elapsed * (count - done) / done
            show(Progress("study", f"{count:,} runs", n_calls, np.nan, np.inf, elapsed, left))
    return scores


def _as_builder(name: str, model: Any) -> Builder:
    if isinstance(model, ListedModel):
        return model.given
    if not callable(model):
        raise InputError(
            f"{name!r} must be a function that takes a data set and returns a Model, since each "
            f"draw needs a likelihood of its own; got a {type(model).__name__}."
        )
    return model


def _build(builder: Builder, data: Any, advice: str = "") -> Model:
    try:
        model = builder(data)
    except InputError:
        raise
    except Exception as error:
        raise ModelError(f"Building the model raised {error!r}.{advice}") from error
    if not isinstance(model, Model):
        raise InputError(f"The function must return a Model, not a {type(model).__name__}.")
    return model


def _draw(payload: Any, task: tuple[str, np.random.Generator]) -> Any:
    (builders, example, _), (name, rng) = payload, task
    advice = " It was given None for data; pass a data set of the right shape as example=."
    with naming(name):
        model = _build(builders[name], example, advice if example is None else "")
        if model.simulate is None:
            raise InputError("The Model needs simulate=, a function (p, rng) -> one data set.")
        values = model.space.values(_prior_draw(model, rng))
        if isinstance(model.space, UnitCube):
            point: Any = model.space.vectors(values)[0]
        else:
            point = next(each_point(values, 1))
        try:
            return model.simulate(point, rng)
        except Exception as error:
            raise ModelError(f"simulate raised {error!r}, at {point}") from error


def _prior_draw(model: Model, rng: np.random.Generator) -> Floats:
    size = 1 if model.constraint is None else CONSTRAINED_BATCH
    for _ in range(CONSTRAINED_TRIES // size):
        points = model.space.sample(size, rng)
        if (allowed := model.allows(points)).any():
            return points[allowed][:1]
    raise ModelError(f"None of {CONSTRAINED_TRIES:,} draws from the prior met the constraint.")


def _score(payload: Any, task: tuple[str, Any, bool, np.random.Generator]) -> tuple[Any, int]:
    (builders, _, settings), (name, data, is_own, rng) = payload, task
    with naming(name), warnings.catch_warnings():
        warnings.simplefilter("ignore", UntrustedResultWarning)
        try:
            # A copy, so that a model that edits its data cannot change what the next one sees.
            model = _build(builders[name], deepcopy(data))
            if not model.space.names and np.isneginf(model.evaluate(np.empty((1, 0)))).all():
                raise NothingAllowedError("The likelihood is 0, and there are no parameters.")
            result = evidence(model, rng=rng, progress=False, **settings)
        except NothingAllowedError as error:
            if is_own:
                error.add_note("Its own simulator drew these data: the two must agree.")
                raise
            return (-np.inf, 0.0, True), 0
    # A budget can end a run before it has any estimate; that run is untrusted.
    log_z = -np.inf if np.isnan(result.log_z) else result.log_z
    return (log_z, result.log_z_error, result.trusted), result.n_calls
