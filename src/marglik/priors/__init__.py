"""Priors, each a map from standard normal latents."""

from marglik.priors.base import Prior
from marglik.priors.continuous import (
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
from marglik.priors.discrete import Categorical, Integer, Poisson
from marglik.priors.gamma_kin import Beta, Chi, Gamma, InverseGamma, StudentT
from marglik.priors.ordered import Ordered
from marglik.priors.round_shapes import Ball, Hemisphere, Sphere
from marglik.priors.truncated import TruncatedNormal
from marglik.priors.vectors import Dirichlet, MultivariateNormal, Permutation, Simplex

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
