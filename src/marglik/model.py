"""A model: a prior and a likelihood."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError, ModelError, PriorError
from marglik.priors.labels import checked_labels
from marglik.priors.rows import count_rows, take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import Space
from marglik.priors.spaces.unconstrained import Unconstrained
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.priors.spaces.vector import VectorSpace
from marglik.user_function import UserFunction
from marglik.verdict import Caveat

# Other samplers' users write a huge negative number for a forbidden point.
FORBIDDEN_BELOW = -1e30
FUNCTIONS = (
    "log_likelihood",
    "gradient",
    "mock",
    "constraint",
    "simulate",
    "exact_draws",
    "derived",
    "review",
    "predict",
)
NO_SEPARATE_PRIOR = (
    "The model is one log density, so log Z is right only if that keeps every constant of the "
    "prior and the likelihood, which cannot be checked. Without a separate prior there is no split "
    "into fit and Occam penalty, and no reweighting."
)


class Reduction(Protocol):
    """An easier model with the same evidence, on which a ready-made model has its run made."""

    guesses: tuple[Floats, ...]  # sets of the easier model's points, to climb from

    @property
    def model(self) -> "Model": ...

    def lifted(self, values: Values, count: int, rng: np.random.Generator) -> tuple[Values, Floats]:
        """The stated model's values and log L, for `count` posterior draws of the easier one."""

    def lowered(self, values: Values) -> Floats:
        """The easier model's points that are nearest to a guess at the stated one."""


class Model:
    """A prior and a normalised log likelihood.

    Args:
        prior: name -> a prior, a SciPy distribution, or a function of the earlier parameters
            (written for one point) that returns one.
        log_likelihood: takes name -> value. -inf, or -1e30 and less, forbids a point.
        gradient: takes the same, and gives name -> d log L / d value, in the value's shape. A name
            left out has no effect on log L. Models of hundreds of parameters need it.
        vectorized: whether `log_likelihood`, `gradient`, `mock`, `constraint` and `derived` take a
            batch, in which every value has a leading axis.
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

    # A subclass that finds `exact_log_z` by quadrature states its standard error here.
    exact_log_z_error = 0.0
    reduction: Reduction | None = None

    def __init__(
        self,
        prior: Mapping[str, Any] | VectorSpace,
        log_likelihood: Callable[[Any], Any],
        *,
        gradient: Callable[[Any], Any] | None = None,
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
        self.prior: dict[str, Any] = {} if isinstance(prior, VectorSpace) else dict(prior)
        self.log_likelihood = log_likelihood
        self.gradient = gradient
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
        if gradient is not None and not isinstance(self.space, JointPrior | Unconstrained):
            raise InputError(
                "A gradient needs a fixed set of named priors, or Model.from_log_density. It "
                "cannot be followed through a prior transform or Atoms."
            )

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

    @classmethod
    def from_log_density(
        cls,
        log_joint: Callable[[Any], Any],
        ndim: int,
        gradient: Callable[[Any], Any] | None = None,
        *,
        names: Sequence[str] | None = None,
        notes: Sequence[str] = (),
        **options: Any,
    ) -> "Model":
        """A model given as the log of its normalised prior times its likelihood, as by Stan.

        The functions take a vector of `ndim` unconstrained reals, and `gradient` returns one. The
        density must include the Jacobians of any transforms, and every constant: a dropped one
        cannot be detected. NaN forbids a point. `names` labels the elements; without it they form
        one array, "x". Other options are those of Model.
        """
        if options.get("constraint") is not None:
            raise InputError("A constraint needs a separate prior. Return -inf to forbid a point.")
        notes = (NO_SEPARATE_PRIOR, *((notes,) if isinstance(notes, str) else notes))
        return cls(Unconstrained(ndim, names), log_joint, gradient=gradient, notes=notes, **options)

    @property
    def has_separate_prior(self) -> bool:
        """If not, `evaluate` gives the joint density over a stand-in prior, not a likelihood."""
        return not isinstance(self.space, Unconstrained)

    def evaluate(self, points: Floats, *, batch_size: int | None = None) -> Floats:
        """log L at each of an engine's points; -inf where forbidden."""
        values = self.space.values(points)
        return self._over_stand_in(self._evaluate(values, len(points), batch_size), values)

    def evaluate_values(self, values: Values, *, batch_size: int | None = None) -> Floats:
        """log L for a batch of parameter values.

        With `batch_size`, a vectorized likelihood sees batches of exactly that size, padded with
        repeats, so that a compiled one compiles once.
        """
        return self._over_stand_in(self.stated_at(values, batch_size=batch_size), values)

    def evaluate_chunks(self, values: Values, chunk: int, batch_size: int | None) -> Floats:
        # For the runtime: the same, `chunk` rows at a call. Not for a constraint or a stand-in.
        return self._log_likelihoods(values, count_rows(values), batch_size, chunk=chunk)

    def stated_at(self, values: Values, *, batch_size: int | None = None) -> Floats:
        """The function that the user stated, and that `gradient` belongs to, for a batch."""
        return self._evaluate(values, count_rows(values), batch_size)

    def gradient_of(self, values: Values, *, batch_size: int | None = None) -> Values:
        """What `gradient` gives for a batch: an array for each parameter, in its shape."""
        caller, n = self._caller("gradient"), count_rows(values)
        parts = [
            self._slopes(caller, take_rows(values, rows)) for rows in self._batches(n, batch_size)
        ]
        if len(parts) == 1 and batch_size is None:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts])[:n] for name in values}

    def stated_with_gradient(
        self, values: Values, wanted: str | None, batch_size: int | None = None
    ) -> tuple[Floats, Values]:
        """As `Target.gradients`, along the values. Neither function sees a point that breaks the
        constraint, and the gradient there is zero."""
        n = count_rows(values)
        rows = np.arange(n) if self.constraint is None else np.flatnonzero(self._allowed(values, n))
        if len(rows) == n:
            return self._with_gradient(values, wanted, batch_size)
        stated = np.full(n, -np.inf)
        slopes = {name: np.zeros(value.shape) for name, value in values.items()}
        if len(rows):
            stated[rows], found = self._with_gradient(take_rows(values, rows), wanted, batch_size)
            for name, slope in found.items():
                slopes[name][rows] = slope
        return stated, slopes

    def _with_gradient(
        self, values: Values, wanted: str | None, batch_size: int | None
    ) -> tuple[Floats, Values]:
        stated: Floats = np.zeros(count_rows(values))
        if wanted is not None:
            stated = self._log_likelihoods(values, len(stated), batch_size, wanted == "lenient")
        return stated, self.gradient_of(values, batch_size=batch_size)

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
        pack = self.space.vectors if isinstance(self.space, VectorSpace) else None
        return UserFunction(role, getattr(self, role), self.vectorized, pack)

    def _over_stand_in(self, stated: Floats, values: Values) -> Floats:
        if isinstance(self.space, Unconstrained):
            return stated - self.space.log_stand_in(values)
        return stated

    def _batches(self, n: int, batch_size: int | None, chunk: int = 0) -> Iterable[Any]:
        """The rows of each call, padded with repeats."""
        if not self.vectorized or not (batch_size or chunk):
            return [slice(0, n)]
        if batch_size is None:
            return [slice(start, min(start + chunk, n)) for start in range(0, n, chunk)]
        return np.minimum(np.arange(n + -n % batch_size), n - 1).reshape(-1, batch_size)

    def _slopes(self, caller: UserFunction, values: Values) -> Values:
        if isinstance(self.space, VectorSpace):
            vectors = caller.arrays(values).astype(float, copy=False)
            if vectors.size != len(vectors) * self.space.ndim:
                shape = vectors.shape[1:]
                caller.fail(f"returned the shape {shape}, not ({self.space.ndim},)", values, 0)
            return self.space.named(vectors.reshape(len(vectors), -1))
        slopes = caller.named_arrays(values)
        for name, slope in slopes.items():
            if name not in values:
                caller.fail(f"returned {name!r}, which is not a parameter", values, 0)
            if slope.shape != values[name].shape:
                shapes = slope.shape[1:], values[name].shape[1:]
                caller.fail(f"gave {name!r} the shape {shapes[0]}, not {shapes[1]}", values, 0)
        return {
            name: slopes[name].astype(float, copy=False) if name in slopes else np.zeros(x.shape)
            for name, x in values.items()
        }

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

    def _log_likelihoods(
        self, values: Values, n: int, batch_size: int | None, lenient: bool = False, chunk: int = 0
    ) -> Floats:
        if n == 0:
            return np.zeros(0)
        caller, batch_size = self._caller("log_likelihood"), batch_size if self.vectorized else None
        parts = [
            caller.numbers(take_rows(values, rows), batch_size or rows.stop - rows.start)
            for rows in self._batches(n, batch_size, chunk)
        ]
        log_l = (parts[0] if len(parts) == 1 else np.concatenate(parts))[:n]
        if log_l.dtype == bool:
            caller.fail("returned True or False instead of a number", values, 0)
        if lenient:
            log_l = np.where(log_l < np.inf, log_l, -np.inf)
        if not self.has_separate_prior:
            # The stand-in prior reaches points at which the density was never meant to work.
            log_l = np.where(log_l > FORBIDDEN_BELOW, log_l, -np.inf)
        # Compared before any conversion, since -1e30 in float32 is not -1e30.
        if log_l[log_l.argmin()] > FORBIDDEN_BELOW and log_l[log_l.argmax()] < np.inf:
            return log_l.astype(float)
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
    if isinstance(prior, VectorSpace):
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
