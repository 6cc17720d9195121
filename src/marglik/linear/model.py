"""Models whose data are linear in the fluxes of their atoms: BayeSys's MassInf."""

import copy
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marglik.arrays import Bools, Floats
from marglik.errors import InputError, PriorError
from marglik.linear.likelihood import LinearLikelihood
from marglik.model import Model
from marglik.priors.atoms.entry import Atoms
from marglik.priors.atoms.flux import KINDS, SIGNED, Flux
from marglik.priors.atoms.space import AtomSpace

WIDTH = "full width at half maximum"
LINE_ATTRIBUTES = {
    "gaussian": ("centre", WIDTH),
    "lorentzian": ("centre", WIDTH),
    "voigt": ("centre", WIDTH, "Lorentzian share of that width"),
}


class LinearModel(Model):
    """data = background + the sum over atoms of flux x footprint(attributes) + noise.

    Moving one atom touches only the data in its footprint, in compiled code (Skilling 2004).

    Args:
        prior: ordinary parameters, and one `Atoms` with scalar attributes. The flux is added to it.
        data: a vector. NaN marks a point that was not measured.
        footprint: a function that Numba can compile. It takes an atom's attributes in order, then
            `constants` if it has one more argument, and returns `(indices, values)`: which data
            the atom touches, and by how much for unit flux (one row of values for each flux).
            Or "gaussian", "lorentzian" or "voigt": lines of unit height on the rising grid in
            `constants`, whose attributes are the centre, the full width at half maximum and, for
            "voigt", the Lorentzian width as a share of that.
        constants: a vector for the footprint to read.
        shared: a function of a batch of the ordinary parameters, for numbers that all atoms share,
            in shape (batch,) or (batch, numbers). A footprint finds them at the start of its
            `constants`. For a line they are its width, which then is not an attribute, and
            optionally the slope and curvature of log width as the grid runs from -1 to 1.
        noise: the standard deviation (inf where not measured), a function that gives it, or
            "poisson". The function takes a batch of the ordinary parameters and returns shape
            (batch,) or (batch, data).
        background: a number, a vector, or a function like that for `noise`.
        flux: the prior of flux / `flux_unit`: "fixed" (always 1), "exponential", "two_sided"
            (exponential with a random sign) or "gaussian".
        flux_unit: a number, or the name of an ordinary parameter.
        prob_on: the prior probability that a flux is not zero.
        n_fluxes: how many fluxes an atom has.
        flux_name: the name of the flux among the attributes.
        options: `name`, `derived`, `notes` and the like, as for Model.
    """

    # Each update of an atom counts as a call, and takes a microsecond or two.
    default_max_calls = 200_000_000

    space: AtomSpace

    def __init__(
        self,
        prior: Mapping[str, Any],
        data: ArrayLike,
        footprint: str | Callable[..., Any],
        *,
        constants: ArrayLike = (),
        shared: Callable[[Any], Any] | None = None,
        noise: Any = 1.0,
        background: Any = None,
        flux: str = "exponential",
        flux_unit: float | str = 1.0,
        prob_on: float = 1.0,
        n_fluxes: int = 1,
        flux_name: str = "flux",
        **options: Any,
    ) -> None:
        family = _only_family(prior, flux_name)
        attributes = tuple(prior[family].attributes)
        y, grid = _vector("data", data), _vector("constants", constants)
        sd, measured = _noise(noise, y)
        _check_flux(flux, prob_on, n_fluxes, poisson=sd is None)
        if shared is not None and not callable(shared):
            raise InputError(f"shared must be a function of the parameters, not {shared!r}.")
        _check_footprint(footprint, attributes, grid, len(y), n_fluxes, shared is not None)
        self.flux_unit = flux_unit
        self.unit_flux = Flux(1.0, flux, float(prob_on), None if n_fluxes == 1 else int(n_fluxes))
        likelihood = LinearLikelihood(
            family, attributes, flux_name, int(n_fluxes), footprint, grid, np.where(measured, y, 0),
            measured, sd, _background(background, len(y), poisson=sd is None), shared,
        )  # fmt: skip
        self.linear = likelihood
        if isinstance(footprint, str):
            options.setdefault("data_x", grid)
        super().__init__(
            self._with_flux(prior),
            likelihood,
            vectorized=True,
            data=y,
            mock=likelihood.mock,
            simulate=likelihood.simulate,
            **options,
        )
        for attribute in attributes:
            if self.space.families[0].shapes[attribute] != ():
                raise PriorError(
                    f"A LinearModel's attributes must be scalars, but {attribute!r} is not."
                )

    def _with_flux(self, prior: Mapping[str, Any]) -> dict[str, Any]:
        """The atoms go last, so that their flux unit may be any of the other parameters."""
        family, unit, standard = self.linear.family, self.flux_unit, self.unit_flux
        others = {name: entry for name, entry in prior.items() if name != family}
        if isinstance(unit, str) and unit not in others:
            raise PriorError(f"flux_unit names {unit!r}, which is not an ordinary parameter.")

        def scaled(p: Any) -> Flux:
            size = p[unit] if isinstance(unit, str) else unit
            return Flux(size, standard.kind, standard.prob_on, standard.shape or None)

        atoms = copy.copy(prior[family])
        flux = scaled if isinstance(unit, str) else scaled(None)
        atoms.attributes = {**atoms.attributes, self.linear.flux_name: flux}
        return {**others, family: atoms}


def _only_family(prior: Any, flux_name: str) -> str:
    entries = prior.items() if isinstance(prior, Mapping) else ()
    families = [name for name, entry in entries if isinstance(entry, Atoms)]
    if len(families) != 1:
        raise PriorError(f"A LinearModel's prior must hold exactly one Atoms, not {len(families)}.")
    if flux_name in prior[families[0]].attributes:
        raise PriorError(
            f"Leave {flux_name!r} out of the Atoms: a LinearModel adds it, with the prior given by "
            "flux, flux_unit and prob_on."
        )
    return families[0]


def _vector(role: str, given: Any, size: int | None = None) -> Floats:
    """A copy as floats. With `size`, a single number will also do."""
    try:
        array = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{role} must be numbers: {error}") from None
    if array.ndim != 1 if size is None else array.shape not in ((), (size,)):
        wanted = "a vector" if size is None else f"one number, or one for each of the {size} data"
        raise InputError(f"{role} must be {wanted}, but has shape {array.shape}.")
    return array


def _noise(noise: Any, y: Floats) -> tuple[Any, Bools]:
    measured, sd = ~np.isnan(y), noise
    if isinstance(noise, str):
        if noise != "poisson":
            raise InputError(
                f"noise must be a standard deviation, a function or 'poisson', not {noise!r}."
            )
        if (y < 0).any() or (np.floor(y) != y)[measured].any():
            raise InputError("Poisson data must be counts: whole numbers from 0 up.")
        sd = None
    elif not callable(noise):
        sd = _vector("noise", noise, len(y))
        measured &= sd != np.inf
        if (~(sd > 0) & measured).any():
            raise InputError("noise must be above 0. Use inf for a point that was not measured.")
        sd = np.where(sd > 0, sd, np.inf)
    if not measured.any() or np.isinf(y[measured]).any():
        raise InputError("data must hold at least one measured point, and none that is infinite.")
    return sd, measured


def _background(background: Any, size: int, poisson: bool) -> Any:
    if callable(background):
        return background
    level = _vector("background", 0.0 if background is None else background, size)
    if not np.isfinite(level).all() or (poisson and (level < 0).any()):
        raise InputError("background must be finite and, for Poisson counts, not negative.")
    return level


def _check_flux(flux: Any, prob_on: Any, n_fluxes: Any, poisson: bool) -> None:
    if not isinstance(flux, str) or flux not in KINDS:
        raise PriorError(f"flux must be one of {', '.join(map(repr, KINDS))}, not {flux!r}.")
    if poisson and flux in SIGNED:
        raise PriorError(
            "Poisson counts need fluxes that are not negative: 'fixed' or 'exponential'."
        )
    if not (isinstance(prob_on, Real) and 0 < float(prob_on) <= 1):
        raise PriorError(f"prob_on must be above 0 and at most 1, not {prob_on!r}.")
    if not (isinstance(n_fluxes, Integral) and int(n_fluxes) >= 1):
        raise InputError(f"n_fluxes must be a whole number from 1 up, not {n_fluxes!r}.")


def _check_footprint(
    footprint: Any,
    attributes: tuple[str, ...],
    grid: Floats,
    size: int,
    n_fluxes: int,
    shared: bool,
) -> None:
    if callable(footprint):
        return
    if not isinstance(footprint, str) or footprint not in LINE_ATTRIBUTES:
        names = ", ".join(map(repr, LINE_ATTRIBUTES))
        raise InputError(f"footprint must be a function or one of {names}, not {footprint!r}.")
    wanted = [each for each in LINE_ATTRIBUTES[footprint] if not (shared and each == WIDTH)]
    if len(attributes) != len(wanted) or n_fluxes != 1:
        raise PriorError(
            f"A {footprint} line has one flux and these attributes, in order: {'; '.join(wanted)}."
        )
    if len(grid) != size or not (np.isfinite(grid).all() and (np.diff(grid) >= 0).all()):
        raise InputError(
            f"A {footprint} line needs constants=x: the data's {size} positions, in rising order."
        )
