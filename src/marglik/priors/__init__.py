"""Priors, each a map from standard normal latents.

`prior` says what every prior can do, `families` holds ours, `scipy` wraps SciPy's, and `spaces`
joins a model's priors into one map. `spec` saves them. The names below are for short imports.
"""

from marglik.priors.families.continuous import (
    Angle,
    Cauchy,
    Exponential,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    Uniform,
)
from marglik.priors.families.correlations import LKJ
from marglik.priors.families.discrete import Categorical, Integer, Poisson
from marglik.priors.families.gamma_kin import Beta, Chi, Gamma, InverseGamma, StudentT
from marglik.priors.families.ordered import Ordered
from marglik.priors.families.round_shapes import Ball, Hemisphere, Sphere
from marglik.priors.families.truncated import TruncatedNormal
from marglik.priors.families.vectors import Dirichlet, MultivariateNormal, Permutation, Simplex
from marglik.priors.prior import Prior

__all__ = [
    "LKJ",
    "Angle",
    "Ball",
    "Beta",
    "Categorical",
    "Cauchy",
    "Chi",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Hemisphere",
    "Integer",
    "InverseGamma",
    "LogNormal",
    "LogUniform",
    "MultivariateNormal",
    "Normal",
    "Ordered",
    "Permutation",
    "Poisson",
    "Prior",
    "Simplex",
    "Sphere",
    "StudentT",
    "TruncatedNormal",
    "Uniform",
]
