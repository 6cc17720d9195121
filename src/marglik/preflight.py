"""Catch, with a few calls, the mistakes in a model that would otherwise be silent."""

from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import ModelError
from marglik.model import Model
from marglik.priors.atoms.space import AtomSpace
from marglik.priors.rows import count_rows, describe_row, take_rows
from marglik.priors.spaces.space import LatentSpace
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.verdict import Caveat

MOST_POINTS = 5
# A constraint answers only yes or no, so a slip in it takes more points to show.
CONSTRAINT_POINTS = 31
# Sums taken in another order differ by rounding, up to about this many last places.
LAST_PLACES = 256
# Ill-conditioned algebra can differ by more, but not by this share of what the parameters change.
SHARE_OF_SPREAD = 1e-5
HARMLESS_SHARE_OF_TOL = 0.1
ARRAY_TOLERANCE = 1e-4
GRADIENT_POINTS = 3
# Far out in a wide prior, one huge term of log L would hide all the others.
TOWARD_THE_CENTRE = 0.3
# Steps in the latents. A kink or noise makes their differences disagree, and then nothing is said.
DIFFERENCE_STEPS = (1e-5, 1e-4, 1e-3, 1e-2)
# Agreement this close along all parameters at once clears each of them.
CLEARLY_RIGHT = 1e-6
# An ODE solver's gradient may be off by less than this, and only costs a little speed.
CLEARLY_WRONG = 5e-3
# More names than this are taken apart only if they are clearly wrong together.
FEW_NAMES = 16

SLIP_ADVICE = (
    "With vectorized=True every value has a leading batch axis, and rows must not mix: look for a "
    "sum, mean or max without axis=-1, or a parameter that needs [:, None]."
)
PADDING_ADVICE = (
    "With vectorized=True the arrays are padded with atoms that do not exist: leave them out with "
    "the mask, as in (atoms['flux'] * atoms.active).sum(axis=1)."
)
ORDER_ADVICE = "Atoms have no order. If the model needs one, sort them by an attribute first."


def check_model(
    model: Model,
    points: Floats,
    *,
    tol: float,
    batch_size: int | None = None,
    at_posterior: bool = True,
) -> tuple[tuple[Caveat, ...], int]:
    """Raise ModelError for noise, a slip or a wrong gradient. Return caveats and the calls made.

    Call it on prior points before a run and on posterior points after, since the first may all be
    forbidden. Rounding matters only `at_posterior`, where log L has its final size.
    """
    points = points[:MOST_POINTS]
    if isinstance(model.space, UnitCube):
        _check_transform(model.space, points)
    values = model.space.values(points)
    if model.constraint is not None:
        values = _allowed_values(model, points)
    n = count_rows(values) if values else len(points)
    if n == 0:
        return (), 0
    check = _LikelihoodCheck(model, values, n, tol, batch_size)
    check.run()
    if isinstance(model.space, AtomSpace):
        allowed = points[model.allows(points)]
        if model.vectorized:
            check.require_same(model.space.repadded(allowed), "padding", PADDING_ADVICE)
        check.require_same(model.space.reordered(allowed), "order", ORDER_ADVICE)
    possible = np.flatnonzero(np.isfinite(check.log_l))
    if len(possible):
        _check_outputs(model, take_rows(values, possible))
    if at_posterior:
        return _rounding(check.log_l[possible], tol), check.n_calls
    if model.gradient is None:
        return (), check.n_calls
    return (), check.n_calls + check_gradient(model, points[:GRADIENT_POINTS], batch_size)


def check_gradient(model: Model, points: Floats, batch_size: int | None = None) -> int:
    """Raise ModelError if the gradient is wrong near these prior points. Return the calls made."""
    near = TOWARD_THE_CENTRE * points[:, None]
    return sum(_GradientCheck(model, at, batch_size).run() for at in near)


class _LikelihoodCheck:
    def __init__(self, model: Model, values: Values, n: int, tol: float, size: int | None) -> None:
        self.model, self.values, self.tol, self.batch_size = model, values, tol, size
        self.rows, self.n_calls = np.arange(n), 0
        self.log_l = self._at(self.rows)

    def run(self) -> None:
        self._require_repeatable(self.rows, self.log_l)
        if not self.model.vectorized or len(self.rows) == 1:
            return
        alone = np.concatenate([self._at(self.rows[[row]]) for row in self.rows])
        finite = self.log_l[np.isfinite(self.log_l)]
        spread = np.ptp(finite) if len(finite) else 0.0
        slack = SHARE_OF_SPREAD * np.minimum(np.abs(self.log_l), spread)
        if (differs := self._differ(self.log_l, alone, slack)).any():
            row = int(differs.argmax())
            # Noise that slipped past one repeat must not be blamed on broadcasting.
            self._require_repeatable(self.rows[[row]], alone[[row]])
            self._require_repeatable(self.rows, self.log_l)
            raise _slip("log_likelihood", self.values, row, self.log_l[row], alone[row])

    def require_same(self, values: Values, change: str, advice: str) -> None:
        """`values` are the same atoms, with this one `change`."""
        self.n_calls += len(self.rows)
        log_l = self.model._log_likelihoods(values, len(self.rows), self.batch_size)
        slack = SHARE_OF_SPREAD * np.nan_to_num(np.abs(self.log_l), posinf=0)
        if (differs := self._differ(self.log_l, log_l, slack)).any():
            row = int(differs.argmax())
            raise ModelError(
                f"log_likelihood depends on the {change} of the atoms: another {change} took it "
                f"from {self.log_l[row]:.12g} to {log_l[row]:.12g} at "
                f"{describe_row(self.values, row)}. {advice}"
            )

    def _at(self, rows: np.ndarray) -> Floats:
        self.n_calls += len(rows)
        batch = take_rows(self.values, rows)
        return self.model._log_likelihoods(batch, len(rows), self.batch_size)

    def _require_repeatable(self, rows: np.ndarray, first: Floats) -> None:
        second = self._at(rows)
        if (differs := self._differ(first, second, 0.0)).any():
            which = int(differs.argmax())
            raise ModelError(
                f"log_likelihood is not deterministic: it gave {first[which]:.12g} and then "
                f"{second[which]:.12g} at {describe_row(self.values, rows[which])}. The evidence "
                "needs one value for each point, so draw any random numbers once, outside it."
            )

    def _differ(self, first: Floats, second: Floats, slack: Any) -> Bools:
        size = np.where(np.isfinite(first), np.abs(first), 0.0)
        last_place = np.finfo(np.float32 if _is_single(self.log_l) else np.float64).eps * size
        allowed = HARMLESS_SHARE_OF_TOL * self.tol + LAST_PLACES * last_place + slack
        with np.errstate(invalid="ignore"):
            return (first != second) & ~(np.abs(first - second) <= allowed)


class _GradientCheck:
    """Compares the change in log L over a short random step with what the gradient predicts."""

    def __init__(self, model: Model, point: Floats, batch_size: int | None) -> None:
        assert isinstance(model.space, LatentSpace)
        self.model, self.batch_size, self.n_calls = model, batch_size, 0
        self.values = model.space.values(point)
        direction = np.random.default_rng(0).normal(size=point.shape) * ~model.space.is_discrete
        sides = np.array([[-1], [1]]) * direction
        self.ends = [model.space.values(point + step * sides) for step in DIFFERENCE_STEPS]

    @np.errstate(all="ignore")
    def run(self) -> int:
        names = [name for name, value in self.values.items() if value.dtype.kind == "f"]
        log_l = self._log_l(names, self.ends[0])
        if names and np.isfinite(log_l).all():
            self.n_calls += 1
            self.slopes = self.model.gradient_of(self.values, batch_size=self.batch_size)
            self._examine(names, log_l)
        return self.n_calls

    def _examine(self, names: list[str], log_l: Floats) -> None:
        """Halve the set of parameters until each part is cleared or one stands alone."""
        terms = self._predicted(names, self.ends[0])
        if abs(log_l[1] - log_l[0] - terms.sum()) <= CLEARLY_RIGHT * np.linalg.norm(terms):
            return
        if len(names) == 1:
            self._judge(names[0])
        elif len(names) <= FEW_NAMES or self._mismatch(names) is not None:
            for half in names[: len(names) // 2], names[len(names) // 2 :]:
                self._examine(half, self._log_l(half, self.ends[0]))

    def _judge(self, name: str) -> None:
        if not np.isfinite(self.slopes[name]).all():
            what = "is not finite, though log_likelihood is"
        elif (rates := self._mismatch([name])) is not None:
            what = (
                f"is wrong: along one direction it gives log L a slope of {rates[1]:.6g}, where "
                f"differences of log_likelihood give {rates[0]:.6g}"
            )
        else:
            return
        raise ModelError(
            f"The gradient for {name!r} {what}, at {describe_row(self.values, 0)}. It must be the "
            "derivative of log_likelihood alone, with the other parameters held fixed."
        )

    def _mismatch(self, names: list[str]) -> tuple[float, float] | None:
        """The slopes seen and predicted, if two steps agree on the first and refute the second."""
        last = np.nan
        for step, ends in zip(DIFFERENCE_STEPS, self.ends, strict=True):
            log_l, terms = self._log_l(names, ends), self._predicted(names, ends) / (2 * step)
            seen, predicted = (log_l[1] - log_l[0]) / (2 * step), terms.sum()
            gap = abs(seen - predicted)
            if gap <= CLEARLY_WRONG * np.linalg.norm(terms):
                return None
            is_single = (log_l.astype(np.float32) == log_l).all()
            precision = np.finfo(np.float32 if is_single else np.float64).eps
            visible = not gap * step <= LAST_PLACES * precision * np.abs(log_l).max()
            if visible and not gap <= 100 * abs(seen - last) and np.isfinite(seen - last):
                return seen, predicted
            last = seen
        return None

    def _log_l(self, names: list[str], ends: Values) -> Floats:
        self.n_calls += 2
        moved = take_rows(self.values, [0, 0]) | {name: ends[name] for name in names}
        return self.model.stated_at(moved, batch_size=self.batch_size)

    def _predicted(self, names: list[str], ends: Values) -> Floats:
        terms = [self.slopes[name] * np.diff(ends[name], axis=0) for name in names]
        return np.concatenate(terms, axis=None)


def _is_single(log_l: Floats) -> bool:
    """Whether these came from float32 arithmetic, even if they were converted since.

    They must all fit in float32, and use its last bits, as round numbers such as 1e6 + 3 do not.
    """
    finite = log_l[np.isfinite(log_l)]
    with np.errstate(over="ignore"):
        single = finite.astype(np.float32)
    uses_last_bits = (single.view(np.uint32) & 0b111).any()
    return bool((single == finite).all() and uses_last_bits)


def _rounding(log_l: Floats, tol: float) -> tuple[Caveat, ...]:
    if not _is_single(log_l):
        return ()
    size = np.median(np.abs(log_l))
    if (step := float(np.spacing(np.float32(size)))) <= tol:
        return ()
    cause = (
        f"log_likelihood appears to work in float32, which rounds values near {size:.3g} in steps "
        f"of {step:.2g}, more than tol = {tol:g}."
    )
    remedy = "Compute it in float64 (in JAX, set jax_enable_x64), or ask for a larger tol."
    return (Caveat("float32_rounding", cause, remedy),)


def _allowed_values(model: Model, points: Floats) -> Values:
    """Check the constraint, and return a few points that meet it, the given ones first."""
    if isinstance(model.space, LatentSpace):
        more = model.space.sample(CONSTRAINT_POINTS, np.random.default_rng(0))
        points = np.concatenate([points, more])
    values, allowed = model.space.values(points), model.allows(points)
    if (differs := allowed != model.allows(points)).any():
        where = describe_row(values, int(differs.argmax()))
        raise ModelError(f"constraint is not deterministic: it gave both answers at {where}.")
    for row in range(len(points)) if model.vectorized else ():
        if (alone := model.allows(points[[row]])[0]) != allowed[row]:
            raise _slip("constraint", values, row, allowed[row], alone)
    return take_rows(values, np.flatnonzero(allowed)[:MOST_POINTS])


def _check_transform(cube: UnitCube, points: Floats) -> None:
    values = cube.values(points)
    vectors = cube.vectors(values)
    if not _close(vectors, cube.vectors(cube.values(points))):
        raise ModelError("prior_transform is not deterministic: one point gave two results.")
    for row in range(len(points)) if cube.vectorized else ():
        if not _close(vectors[row], alone := cube.vectors(cube.values(points[[row]]))[0]):
            raise _slip("prior_transform", values, row, vectors[row], alone)


def _check_outputs(model: Model, values: Values) -> None:
    """A mistake in `mock` or `derived` should not wait until the run is over."""

    def outputs(batch: Values) -> Values:
        derived = {f"derived ({name})": each for name, each in model.derived_of(batch).items()}
        return derived if model.mock is None else {"mock": model.mock_of(batch), **derived}

    together = outputs(values)
    if not (model.vectorized and together):
        return
    again = outputs(values)
    # These may fairly be random, as a posterior predictive draw is.
    repeatable = [role for role, each in together.items() if _close(each, again[role])]
    for row in range(count_rows(values)):
        alone = outputs(take_rows(values, [row]))
        for role in repeatable:
            if not _close(together[role][row], alone[role][0]):
                raise _slip(role, values, row, together[role][row], alone[role][0])


def _close(first: Any, second: Any) -> bool:
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    return first.shape == second.shape and np.allclose(
        first, second, rtol=0, atol=ARRAY_TOLERANCE * size, equal_nan=True
    )


def _slip(role: str, values: Values, row: int, together: Any, alone: Any) -> ModelError:
    shown = [np.array2string(np.asarray(each), threshold=6) for each in (together, alone)]
    return ModelError(
        f"{role} has a broadcasting slip: it gave {shown[0]} in a batch but {shown[1]} for the "
        f"same point alone, at {describe_row(values, row)}. {SLIP_ADVICE}"
    )
