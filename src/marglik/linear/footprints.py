"""Footprints in the one form that the kernels call, so that those are compiled once and cached.

`footprint(attributes, constants, indices, values)` fills `indices`, which must rise strictly, and
one row of `values` for each flux, and returns how many it filled.
"""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit, typeof, types
from numba.core.errors import NumbaError
from numba.extending import is_jitted
from numba.np.unsafe.ndarray import to_fixed_tuple

from marglik.arrays import Floats, Ints
from marglik.errors import ModelError
from marglik.linear.pool import unmanaged

SIGNATURE = types.intp(
    types.float64[::1], types.float64[::1], types.intp[::1], types.float64[:, ::1]
)

FWHM_IN_SD = math.sqrt(8 * math.log(2))
# Lines end where they have fallen to about 1e-8 (Gaussian) and 1e-4 (Lorentzian) of their height.
GAUSSIAN_REACH, LORENTZIAN_REACH = 6 / FWHM_IN_SD, 50.0


def call(kernel: Any, footprint: Any, *arguments: Any) -> Any:
    """Call a kernel with the footprint as a pointer. Numba would otherwise compile one for each."""
    if not kernel.signatures:
        kernel.compile((types.FunctionType(SIGNATURE), *map(typeof, arguments)))
        kernel.disable_compile()
    return kernel(footprint, *arguments)


@lru_cache(maxsize=32)
def compiled(
    footprint: str | Callable[..., Any],
    n_attributes: int,
    n_fluxes: int,
    n_data: int,
    shares_width: bool = False,
) -> Any:
    if isinstance(footprint, str):
        line = LINES[footprint][shares_width]
        return njit(SIGNATURE, cache=True, error_model="numpy", fastmath=True, _nrt=False)(line)
    try:
        return njit(SIGNATURE)(_adapted(footprint, n_attributes, n_fluxes, n_data))
    except (NumbaError, TypeError) as error:
        raise ModelError(
            f"Numba could not compile the footprint. It must take the atom's {n_attributes} "
            "attribute(s) as floats, then optionally the constants, use only NumPy and math, and "
            f"return two arrays: integer indices and values.\n{error}"
        ) from error


def _adapted(footprint: Any, n_attributes: int, n_fluxes: int, n_data: int) -> Callable[..., int]:
    user = (
        footprint
        if is_jitted(footprint)
        else njit(boundscheck=True, error_model="numpy")(footprint)
    )
    n_extra = int(len(inspect.signature(user.py_func).parameters) > n_attributes)

    @njit(inline="always")
    def with_constants(attributes: Floats, constants: Floats) -> Any:
        return user(*(to_fixed_tuple(attributes, n_attributes) + (constants,)))  # noqa: RUF005

    @njit(inline="always")
    def alone(attributes: Floats, constants: Floats) -> Any:
        return user(*to_fixed_tuple(attributes, n_attributes))

    evaluate = with_constants if n_extra else alone

    def adapted(attributes: Floats, constants: Floats, indices: Ints, values: Floats) -> int:
        where, amounts = evaluate(attributes, constants)
        if amounts.size != n_fluxes * len(where) or amounts.shape[-1] != len(where):
            raise ValueError("it must return one value for each index, in one row for each flux")
        filled = 0
        for place in range(len(where)):
            index = where[place]
            if not 0 <= index < n_data or index != int(index):
                raise ValueError("it returned an index that is not a position in the data")
            slot = filled
            while slot and indices[slot - 1] >= index:
                slot -= 1
            if slot == filled or indices[slot] != index:
                for later in range(filled, slot, -1):
                    indices[later] = indices[later - 1]
                    for flux in range(n_fluxes):
                        values[flux, later] = values[flux, later - 1]
                indices[slot], filled = index, filled + 1
                for flux in range(n_fluxes):
                    values[flux, slot] = 0.0
            for flux in range(n_fluxes):
                amount = amounts.flat[flux * len(where) + place]
                if not math.isfinite(amount):
                    raise ValueError("it returned a value that is NaN or infinite")
                values[flux, slot] += amount
        return filled

    return adapted


@unmanaged
def first_above(edges: Floats, x: float) -> int:
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= x else (low, middle)
    return low


@njit(inline="always")
def _window(x: Floats, centre: float, reach: float, indices: Ints) -> Floats:
    start, stop = first_above(x, centre - reach), first_above(x, centre + reach)
    for place in range(stop - start):
        indices[place] = start + place
    return x[start:stop]


@njit(cache=True, fastmath=True, inline="always")
def _exp_of_minus(t: float) -> float:
    """exp(-t) for t up to 20, to 1e-12. Unlike a call to exp, this is compiled to vector code."""
    s = -t / 128
    e = 1 + s / 7 * (1 + s / 8 * (1 + s / 9))
    e = 1 + s * (1 + s / 2 * (1 + s / 3 * (1 + s / 4 * (1 + s / 5 * (1 + s / 6 * e)))))
    for _ in range(7):
        e *= e
    return e


@njit(inline="always")
def _gaussian(centre: float, width: float, x: Floats, indices: Ints, values: Floats) -> int:
    near, row = _window(x, centre, GAUSSIAN_REACH * width, indices), values[0]
    scale = FWHM_IN_SD / width
    for place in range(len(near)):
        row[place] = _exp_of_minus(0.5 * ((near[place] - centre) * scale) ** 2)
    return len(near)


@njit(inline="always")
def _lorentzian(centre: float, width: float, x: Floats, indices: Ints, values: Floats) -> int:
    near, row = _window(x, centre, LORENTZIAN_REACH * width, indices), values[0]
    for place in range(len(near)):
        row[place] = 1 / (1 + (2 * (near[place] - centre) / width) ** 2)
    return len(near)


def _weideman_coefficients(terms: int) -> tuple[float, Floats]:
    """For Weideman's (1994) rational approximation to the Faddeeva function."""
    length = math.sqrt(terms / math.sqrt(2))
    t = length * np.tan(np.arange(1 - 2 * terms, 2 * terms) * np.pi / (4 * terms))
    samples = np.append(0, np.exp(-t * t) * (length**2 + t * t))
    return length, (np.fft.fft(np.fft.fftshift(samples)).real / (4 * terms))[terms:0:-1].copy()


WEIDEMAN_LENGTH, WEIDEMAN = _weideman_coefficients(16)
# Beyond this |z|, four terms of the continued fraction are as good.
FRACTION_BEYOND = 6.0


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _faddeeva_near(x: float, y: float) -> float:
    inverse = complex(WEIDEMAN_LENGTH + y, x) * (1 / ((WEIDEMAN_LENGTH + y) ** 2 + x * x))
    ratio, total = complex(WEIDEMAN_LENGTH - y, x) * inverse, 0j
    for term in range(len(WEIDEMAN)):
        total = total * ratio + WEIDEMAN[term]
    return ((2 * total * inverse + 1 / math.sqrt(math.pi)) * inverse).real


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _faddeeva_far(x: float, y: float) -> float:
    z = complex(x, y)
    above, below = z * (z * z - 2.5), z * z * (z * z - 3) + 0.75
    product = above.real * below.imag - above.imag * below.real
    return product / (math.sqrt(math.pi) * (below.real**2 + below.imag**2))


@njit(inline="always")
def _voigt(
    centre: float, width: float, share: float, x: Floats, indices: Ints, values: Floats
) -> int:
    """The Gaussian width follows from the total by the formula of Olivero & Longbothum (1977)."""
    share = min(max(share, 0.0), 1.0)
    gaussian = math.sqrt(max((1 - 0.5346 * share) ** 2 - 0.2166 * share**2, 1e-6))
    reach = max(GAUSSIAN_REACH, LORENTZIAN_REACH * math.sqrt(share))
    near, row = _window(x, centre, reach * width, indices), values[0]
    scale = FWHM_IN_SD / (math.sqrt(2) * gaussian * width)
    y = scale * share * width / 2
    height = 1 / _faddeeva_near(0.0, y)
    for place in range(len(near)):
        row[place] = height * _faddeeva_far((near[place] - centre) * scale, y)
    core = math.sqrt(max(FRACTION_BEYOND**2 - y * y, 0.0)) / scale
    for place in range(first_above(near, centre - core), first_above(near, centre + core)):
        row[place] = max(height * _faddeeva_near((near[place] - centre) * scale, y), 0.0)
    return len(near)


@njit(inline="always")
def _shared_width(centre: float, constants: Floats) -> float:
    """`constants` are the width at the middle, the slope and curvature of its log, and the grid."""
    u = 2 * (centre - constants[3]) / (constants[-1] - constants[3]) - 1
    return constants[0] * math.exp(u * (constants[1] + u * constants[2]))


def _own_gaussian(atom: Floats, x: Floats, indices: Ints, values: Floats) -> int:
    return _gaussian(atom[0], atom[1], x, indices, values)


def _own_lorentzian(atom: Floats, x: Floats, indices: Ints, values: Floats) -> int:
    return _lorentzian(atom[0], atom[1], x, indices, values)


def _own_voigt(atom: Floats, x: Floats, indices: Ints, values: Floats) -> int:
    return _voigt(atom[0], atom[1], atom[2], x, indices, values)


def _shared_gaussian(atom: Floats, law: Floats, indices: Ints, values: Floats) -> int:
    return _gaussian(atom[0], _shared_width(atom[0], law), law[3:], indices, values)


def _shared_lorentzian(atom: Floats, law: Floats, indices: Ints, values: Floats) -> int:
    return _lorentzian(atom[0], _shared_width(atom[0], law), law[3:], indices, values)


def _shared_voigt(atom: Floats, law: Floats, indices: Ints, values: Floats) -> int:
    return _voigt(atom[0], _shared_width(atom[0], law), atom[1], law[3:], indices, values)


# With a width of its own, and with one that all lines share.
LINES = {
    "gaussian": (_own_gaussian, _shared_gaussian),
    "lorentzian": (_own_lorentzian, _shared_lorentzian),
    "voigt": (_own_voigt, _shared_voigt),
}
