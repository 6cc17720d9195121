"""A model: a prior and a likelihood."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError, ModelError, PriorError
from marglik.priors.labels import checked_labels
from marglik.priors.rows import count_rows, take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import Space
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.user_function import UserFunction
from marglik.verdict import Caveat

# Other samplers' users write a huge negative number for a forbidden point.
FORBIDDEN_BELOW = -1e30
FUNCTIONS = (
    "log_likelihood",
    "mock",
    "constraint",
    "simulate",
    "exact_draws",
    "derived",
    "review",
    "predict",
)


class Model:
    """A prior and a normalised log likelihood.

    Args:
        prior: name -> a prior, a SciPy distribution, or a function of the earlier parameters
            (written for one point) that returns one.
        log_likelihood: takes name -> value. -inf, or -1e30 and less, forbids a point.
        vectorized: whether `log_likelihood`, `mock`, `constraint` and `derived` take a batch,
            in which every value has a leading axis.
        name: a label for tables and plots.
        data: the observations. Models with different data are not compared.
        data_x: where each observation lies, such as its time, for plots.
        mock: the data that a point predicts, shown beside `data`.
        constraint: true where the prior allows a point. The prior is renormalised to that region.
        simulate: `simulate(p, rng)` draws one data set at one point.
        exact_log_z: a closed form for the log evidence, which replaces the run.
        exact_draws: `exact_draws(n, rng)` draws from the posterior that goes with `exact_log_z`.
        derived: takes the parameters and gives name -> value, to be summarised beside them.
        notes: sentences to be shown with the result.
        review: `review(result)` gives caveats of the model's own, such as on its residuals.
        predict: `predict(p, x)` gives the mean of the data at new inputs `x`.
        labels: name -> one sequence of labels for each axis of that parameter or derived quantity.
    """

    def __init__(
        self,
        prior: Mapping[str, Any] | UnitCube,
        log_likelihood: Callable[[Any], Any],
        *,
        vectorized: bool = False,
        name: str | None = None,
        data: Any = None,
        data_x: Any = None,
        mock: Callable[[Any], Any] | None = None,
        constraint: Callable[[Any], Any] | None = None,
        simulate: Callable[[Any, np.random.Generator], Any] | None = None,
        exact_log_z: float | None = None,
        exact_draws: Callable[[int, np.random.Generator], Values] | None = None,
        derived: Callable[[Any], Mapping[str, Any]] | None = None,
        notes: Sequence[str] = (),
        review: Callable[[Any], Sequence[Caveat]] | None = None,
        predict: Callable[[Any, Any], Any] | None = None,
        labels: Mapping[str, Sequence[Sequence[Any]]] | None = None,
    ) -> None:
        self.space: Space = _space_of(prior)
        self.prior: dict[str, Any] = {} if isinstance(prior, UnitCube) else dict(prior)
        self.log_likelihood = log_likelihood
        self.vectorized = bool(vectorized)
        self.name = None if name is None else str(name)
        self.data = data
        self.data_x = None if data_x is None else np.asarray(data_x)
        self.mock = mock
        self.constraint = constraint
        self.simulate = simulate
        self.exact_log_z = None if exact_log_z is None else float(exact_log_z)
        self.exact_draws = exact_draws
        self.derived = derived
        self.notes = (notes,) if isinstance(notes, str) else tuple(notes)
        self.review = review
        self.predict = predict
        self.labels = checked_labels(labels, self.space, has_derived=derived is not None)
        for role in FUNCTIONS:
            function = getattr(self, role)
            if not callable(function) and (function is not None or role == "log_likelihood"):
                raise InputError(f"{role} must be a function, not {repr(function)[:80]}.")
        if self.exact_log_z is not None and not np.isfinite(self.exact_log_z):
            raise InputError(f"exact_log_z must be finite, not {exact_log_z}.")

    @classmethod
    def from_unit_cube(
        cls,
        log_likelihood: Callable[[Any], Any],
        prior_transform: Callable[[Any], Any],
        ndim: int,
        vectorized: bool = False,
        *,
        names: Sequence[str] | None = None,
        **options: Any,
    ) -> "Model":
        """A model written for dynesty or UltraNest, whose functions all take a vector.

        `names` labels the elements of that vector; without it they form one array, "x". Other
        options are those of Model. The cube ends about 8 standard deviations into a prior's tail,
        and a result whose posterior presses on that limit is not trusted.
        """
        cube = UnitCube(prior_transform, ndim, bool(vectorized), names)
        return cls(cube, log_likelihood, vectorized=vectorized, **options)

    def evaluate(self, points: Floats, *, batch_size: int | None = None) -> Floats:
        """log L at each of an engine's points; -inf where forbidden."""
        return self._evaluate(self.space.values(points), len(points), batch_size)

    def evaluate_values(self, values: Values, *, batch_size: int | None = None) -> Floats:
        """log L for a batch of parameter values.

        With `batch_size`, a vectorized likelihood sees batches of exactly that size, padded with
        repeats, so that a compiled one compiles once.
        """
        return self._evaluate(values, count_rows(values), batch_size)

    def allows(self, points: Floats) -> Bools:
        """Whether each of an engine's points meets the constraint."""
        if self.constraint is None:
            return np.ones(len(points), dtype=bool)
        return self._allowed(self.space.values(points), len(points))

    def mock_of(self, values: Values) -> Floats | None:
        """The data predicted at each point of a batch, if the model says."""
        return None if self.mock is None else self._caller("mock").arrays(values).astype(float)

    def derived_of(self, values: Values) -> Values:
        """The derived quantities at each point of a batch."""
        if self.derived is None:
            return {}
        derived = self._caller("derived").named_arrays(values)
        if clashes := sorted(derived.keys() & values.keys()):
            raise ModelError(f"derived returned {clashes[0]!r}, which already names a parameter.")
        return derived

    def _caller(self, role: str) -> UserFunction:
        """The user's function of that name, wrapped to take batches."""
        pack = self.space.vectors if isinstance(self.space, UnitCube) else None
        return UserFunction(role, getattr(self, role), self.vectorized, pack)

    def _evaluate(self, values: Values, n: int, batch_size: int | None) -> Floats:
        if self.constraint is None:
            return self._log_likelihoods(values, n, batch_size)
        allowed = np.flatnonzero(self._allowed(values, n))
        log_l = np.full(n, -np.inf)
        log_l[allowed] = self._log_likelihoods(take_rows(values, allowed), len(allowed), batch_size)
        return log_l

    def _allowed(self, values: Values, n: int) -> Bools:
        if n == 0:
            return np.zeros(0, dtype=bool)
        caller = self._caller("constraint")
        answers = caller.numbers(values, n)
        if answers.dtype != bool and (unclear := (answers != 0) & (answers != 1)).any():
            row = int(unclear.argmax())
            caller.fail(f"returned {answers[row]} instead of True or False", values, row)
        return answers.astype(bool)

    def _log_likelihoods(self, values: Values, n: int, batch_size: int | None) -> Floats:
        if n == 0:
            return np.zeros(0)
        caller = self._caller("log_likelihood")
        if batch_size is None or not self.vectorized:
            log_l = caller.numbers(values, n)
        else:
            padded = np.minimum(np.arange(n + -n % batch_size), n - 1).reshape(-1, batch_size)
            log_l = np.concatenate(
                [caller.numbers(take_rows(values, rows), batch_size) for rows in padded]
            )[:n]
        if log_l.dtype == bool:
            caller.fail("returned True or False instead of a number", values, 0)
        # Compared before any conversion, since -1e30 in float32 is not -1e30.
        forbidden = log_l <= FORBIDDEN_BELOW
        if not (log_l < np.inf).all():
            row = int(np.argmin(log_l < np.inf))
            what = "NaN" if np.isnan(log_l[row]) else "+inf"
            caller.fail(f"returned {what} (to forbid a point, return -inf)", values, row)
        return np.where(forbidden, -np.inf, log_l.astype(float))

    def __repr__(self) -> str:
        label = "" if self.name is None else f"{self.name!r}, "
        return f"Model({label}parameters: {', '.join(self.space.names) or 'none'})"


def _space_of(prior: Any) -> Space:
    if isinstance(prior, UnitCube):
        return prior
    if not isinstance(prior, Mapping):
        raise PriorError(
            f"prior must map names to priors, as in {{'x': Normal(0, 1)}}, not be {prior!r}. "
            "For a prior transform, use Model.from_unit_cube."
        )
    # Atoms need scipy.stats, which is slow to import. Whoever has made one has loaded them.
    atoms = getattr(sys.modules.get("marglik.priors.atoms.entry"), "Atoms", ())
    if any(isinstance(entry, atoms) for entry in prior.values()):
        from marglik.priors.atoms.space import AtomSpace

        return AtomSpace(prior)
    return JointPrior(prior)
