"""The likelihood of a LinearModel, from its parameter values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from marglik.arrays import Bools, Floats, Values
from marglik.errors import MarglikError, ModelError
from marglik.priors.atoms.values import AtomValues
from marglik.priors.rows import count_rows, describe_row, take_rows

# Batches are cut so that arrays of (rows, data) hold about this many numbers.
MOST_NUMBERS = 1_000_000
# A width that lines share has a level, a slope and a curvature.
WIDTH_TERMS = 3


@dataclass(frozen=True, eq=False)
class LinearLikelihood:
    """`data` is zero where it is not `measured`. `noise` is None for Poisson counts."""

    family: str
    attributes: tuple[str, ...]
    flux_name: str
    n_fluxes: int
    footprint: str | Callable[..., Any]
    constants: Floats
    data: Floats
    measured: Bools
    noise: Floats | Callable[[Values], Any] | None
    background: Floats | Callable[[Values], Any]
    shared: Callable[[Values], Any] | None = None

    @property
    def poisson(self) -> bool:
        return self.noise is None

    @property
    def rows_at_once(self) -> int:
        return max(1, MOST_NUMBERS // len(self.data))

    def __call__(self, p: Values) -> Floats:
        starts = range(0, count_rows(p), self.rows_at_once)
        parts = [take_rows(p, slice(start, start + self.rows_at_once)) for start in starts]
        return np.concatenate(
            [self._rebuild(part, np.empty((1, len(self.data)))) for part in parts]
        )

    def mock(self, p: Values) -> Floats:
        mocks = np.empty((count_rows(p), len(self.data)))
        self._rebuild(p, mocks)
        return mocks

    def simulate(self, p: Values, rng: np.random.Generator) -> Floats:
        """One data set at one point, with NaN where nothing is measured."""
        batch = {name: np.asarray(value)[None] for name, value in p.items() if name != self.family}
        atoms = p[self.family]
        padded = {name: np.asarray(each)[None] for name, each in atoms.items()}
        batch[self.family] = AtomValues(padded, atoms.active[None])  # type: ignore[assignment]
        mock = self.mock(batch)[0]
        drawn = (
            rng.poisson(mock) if self.poisson else rng.normal(mock, self.table("noise", batch)[0])
        )
        return np.where(self.measured, drawn, np.nan)

    def compiled_footprint(self) -> Any:
        from marglik.linear.footprints import compiled

        sizes = len(self.attributes), self.n_fluxes, len(self.data)
        return compiled(self.footprint, *sizes, self.shared is not None)

    def shared_table(self, p: Values) -> Floats:
        """(n, numbers that all atoms share)."""
        n, is_line = count_rows(p), isinstance(self.footprint, str)
        if self.shared is None:
            return np.zeros((n, 0))
        table = self._called("shared", p)
        if table.shape[:1] != (n,) or table.ndim > 2 or (is_line and table[0].size > WIDTH_TERMS):
            raise ModelError(
                f"shared must return shape ({n},) or ({n}, numbers) for a batch of {n} points, "
                f"with at most {WIDTH_TERMS} numbers for a line, not {table.shape}."
            )
        table = table.reshape(n, -1)
        if (wrong := ~np.isfinite(table).all(axis=1) | (is_line & (table[:, 0] <= 0))).any():
            raise ModelError(
                "shared returned a number that is not finite, or a width that is not above 0, at "
                f"{describe_row(p, int(wrong.argmax()))}."
            )
        return np.pad(table, ((0, 0), (0, WIDTH_TERMS - table.shape[1]))) if is_line else table

    def constants_after(self, shared: Floats) -> Floats:
        """What the footprint reads. Kernels write each particle's `shared` row over its start."""
        return np.append(shared[0], self.constants)

    def atom_arrays(self, atoms: AtomValues) -> tuple[Floats, Floats]:
        """(n, atoms, attributes) and (n, atoms, fluxes)."""
        attributes = np.stack([atoms[name] for name in self.attributes], axis=2, dtype=float)
        fluxes = np.array(atoms[self.flux_name], dtype=float, order="C")
        return np.ascontiguousarray(attributes), fluxes.reshape(*atoms.active.shape, self.n_fluxes)

    def table(self, role: str, p: Values) -> Floats:
        """The noise or the background, as (1 or n, 1 or data)."""
        given = getattr(self, role)
        if not callable(given):
            return given.reshape(1, -1).copy()
        n, table = count_rows(p), self._called(role, p)
        if table.shape not in ((n,), (n, 1), (n, len(self.data))):
            raise ModelError(
                f"{role} must return shape ({n},) or ({n}, {len(self.data)}) for a batch of {n} "
                f"points, not {table.shape}. Each parameter has a leading batch axis."
            )
        table = table.reshape(n, -1)
        valid = table > 0 if role == "noise" else ~np.isnan(table)
        if not valid.all() and (wrong := (~valid & self.measured).any(axis=1)).any():
            what = "a standard deviation that is not above 0" if role == "noise" else "NaN"
            raise ModelError(f"{role} returned {what} at {describe_row(p, int(wrong.argmax()))}.")
        return table if valid.all() else np.where(valid, table, 1.0)

    def weights(self, p: Values) -> tuple[Floats, Floats | float]:
        """Inverse variances (for counts, 1 where measured), and the constant term of log L."""
        if self.poisson:
            return self.measured.astype(float)[None], self._saturated
        sd = np.clip(self.table("noise", p), 1e-150, 1e150)
        log_sd = np.log(sd)
        n_measured = self.measured.sum()
        total = (
            log_sd[:, 0] * n_measured if sd.shape[1] == 1 else (log_sd * self.measured).sum(axis=1)
        )
        weights = 1 / (sd * sd)
        if n_measured < len(self.data):
            weights = weights * self.measured
        return weights, -total - 0.5 * n_measured * np.log(2 * np.pi)

    def _called(self, role: str, p: Values) -> Floats:
        ordinary = {name: value for name, value in p.items() if name != self.family}
        try:
            return np.require(getattr(self, role)(ordinary), float, ["C", "W"])
        except Exception as error:
            raise ModelError(
                f"{role} failed on a batch of parameters: {type(error).__name__}: {error}"
            ) from error

    @cached_property
    def _saturated(self) -> float:
        return float((xlogy(self.data, self.data) - self.data - gammaln(self.data + 1)).sum())

    def _rebuild(self, p: Values, mocks: Floats) -> Floats:
        from marglik.linear.footprints import call
        from marglik.linear.mock import rebuild

        attributes, fluxes = self.atom_arrays(p[self.family])
        counts, background = p[self.family].count.astype(np.intp), self.table("background", p)
        weights, constant = self.weights(p)
        shared = self.shared_table(p)
        with blaming_footprint():
            footprint = self.compiled_footprint(), self.constants_after(shared), shared
            atoms = *footprint, attributes, fluxes, counts
            misfits = call(
                rebuild, *atoms, background, self.data.copy(), weights, self.poisson, mocks
            )
        # Overflow in a far tail of the prior gives inf - inf.
        forbidden = np.isnan(misfits)
        if self.poisson:
            forbidden |= ((background < 0) & self.measured).any(axis=1)
        return np.where(forbidden, -np.inf, misfits + constant)


@contextmanager
def blaming_footprint() -> Iterator[None]:
    """The user's footprint is the only part of a kernel that raises."""
    try:
        yield
    except MarglikError:
        raise
    except Exception as error:
        raise ModelError(f"The footprint failed: {error}") from error
