"""Lines of unit height and unit full width at half maximum."""

from typing import Any

import numpy as np
from scipy.special import voigt_profile

from marglik.arrays import Floats

FWHM_IN_SD = np.sqrt(8 * np.log(2))


def _voigt(offsets: Any, share: Any) -> Floats:
    """Of unit area. The Gaussian width is by the formula of Olivero & Longbothum (1977)."""
    gaussian = np.sqrt(np.maximum((1 - 0.5346 * share) ** 2 - 0.2166 * share**2, 0))
    return voigt_profile(offsets, gaussian / FWHM_IN_SD, np.abs(share) / 2)


def profile(offsets: Floats, shape: str, lorentzian_share: Any = None) -> Floats:
    if shape == "voigt":
        return _voigt(offsets, lorentzian_share) / _voigt(0, lorentzian_share)
    squares = 4 * offsets**2
    return np.exp2(-np.minimum(squares, 100)) if shape == "gaussian" else 1 / (1 + squares)


def unit_area(shape: str, lorentzian_share: Any = None) -> Any:
    if shape == "voigt":
        return 1 / _voigt(0, lorentzian_share)
    return np.sqrt(2 * np.pi) / FWHM_IN_SD if shape == "gaussian" else np.pi / 2
