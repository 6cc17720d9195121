"""Priors, each a map from standard normal latents."""

from marglik.priors.base import Prior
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
from marglik.priors.families.discrete import Categorical, Integer, Poisson
from marglik.priors.families.gamma_kin import Beta, Chi, Gamma, InverseGamma, StudentT
from marglik.priors.families.ordered import Ordered
from marglik.priors.families.round_shapes import Ball, Hemisphere, Sphere
from marglik.priors.families.truncated import TruncatedNormal
from marglik.priors.families.vectors import Dirichlet, MultivariateNormal, Permutation, Simplex

__all__ = [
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
