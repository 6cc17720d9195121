"""Do two data sets agree about a model's parameters?

Handley & Lemos (2019), "Quantifying tensions in cosmological parameters: Interpreting the DES
evidence ratio", Phys. Rev. D 100, 043504.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri_exp

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.results.posterior import Posterior
from marglik.results.result import Result, warn_if_untrusted
from marglik.results.reweighting.reweight import PARTICLE_BLOCKS, PARTICLES_PER_DRAW
from marglik.results.text import verdict
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.text.digits import nats, p_value, with_error
from marglik.text.plain import plain

SIGNS = np.array([-1.0, -1.0, 1.0])  # first, second, joint
# The paper's marks for moderate and strong tension: those of two and three sigma.
MODERATE_P, STRONG_P = 0.05, 0.003
# The dimensionality must stand this many errors above zero to serve as degrees of freedom.
ERRORS_ABOVE_ZERO = 3.0
ERROR_DRAWS = 4000


@dataclass(frozen=True, repr=False)
class Tension:
    """How far two data sets disagree. Each figure has a standard error, named with `_error`.

    Attributes:
        log_ratio: log R = log Z of both, less that of each. It grows with the prior's width.
        log_information: the part of log R that is due to that width.
        log_suspiciousness: log S, which is the rest. It is negative when the data sets disagree.
        dimensionality: the number of parameters that both data sets constrain.
        p_value: the chance of so low an S if they agree. It is exact for normal posteriors under
            wide priors, and NaN if the dimensionality is not clearly above zero.
        sigma: the same chance, as the two tails of a normal beyond this many sds.
        trusted: whether all three runs are.
    """

    log_ratio: float
    log_ratio_error: float
    log_information: float
    log_information_error: float
    log_suspiciousness: float
    log_suspiciousness_error: float
    dimensionality: float
    dimensionality_error: float
    p_value: float
    p_value_error: float
    sigma: float
    sigma_error: float
    trusted: bool

    def explain(self) -> str:
        """The verdict on the two data sets, in a sentence."""
        if not self.trusted:
            return "A run is not trusted, so these figures cannot show whether the data sets agree."
        if math.isnan(self.p_value):
            return (
                "Within the errors, the data sets constrain no parameter in common, so log S "
                "cannot be turned into a p-value."
            )
        words = "show no tension"
        if self.p_value < MODERATE_P:
            words = f"are in {'strong' if self.p_value < STRONG_P else 'moderate'} tension"
        size = f"{nats(self.sigma)} ± {nats(max(self.sigma_error, 0.01))} sigma"
        return f"The data sets {words}: {size} ({p_value(self.p_value)}, {verdict(self.trusted)})."

    def to_json(self) -> dict[str, Any]:
        """The figures as strict JSON values; None stands for a non-finite number."""
        return plain(self)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        yield self.explain()
        rows = {
            "log R, the evidence ratio": "log_ratio",
            "log I, its part that is due to the prior's width": "log_information",
            "log S, the suspiciousness": "log_suspiciousness",
            "parameters that both constrain": "dimensionality",
        }
        yield Table(
            ("", "value"),
            [
                (words, with_error(getattr(self, name), getattr(self, f"{name}_error")))
                for words, name in rows.items()
            ],
        )


def tension(first: Result, second: Result, joint: Result) -> Tension:
    """The evidence ratio and the suspiciousness of two independent data sets.

    `first` and `second` are runs on each alone, and `joint` is a run on both with their common
    parameters shared. A parameter must have the same prior wherever it appears.
    """
    runs = {"first": first, "second": second, "joint": joint}
    _check(runs)
    for run in runs.values():
        warn_if_untrusted(run)
    log_ratio = float(SIGNS @ [run.log_z for run in runs.values()])
    ratio_error = math.hypot(*(run.log_z_error for run in runs.values()))
    moments, covariances = zip(*(_moments(run.posterior) for run in runs.values()), strict=True)
    # log S is the joint run's mean log L less the others'; d is their dimensionalities less its.
    both = np.array([1, -1]) * (SIGNS @ np.array(moments))
    covariance = np.array([[1, -1], [-1, 1]]) * sum(covariances)
    (log_s, d), (s_error, d_error) = both.tolist(), np.sqrt(np.diag(covariance)).tolist()
    p = sigma = p_error = sigma_error = math.nan
    if d > ERRORS_ABOVE_ZERO * d_error:
        tried = np.random.default_rng(0).multivariate_normal(both, covariance, ERROR_DRAWS)
        p, sigma = _significance(log_s, d).tolist()
        p_error, sigma_error = _significance(*tried[tried[:, 1] > 0].T).std(axis=1).tolist()
    return Tension(
        log_ratio=log_ratio,
        log_ratio_error=ratio_error,
        log_information=log_ratio - log_s,
        log_information_error=math.hypot(ratio_error, s_error),
        log_suspiciousness=log_s,
        log_suspiciousness_error=s_error,
        dimensionality=d,
        dimensionality_error=d_error,
        p_value=p,
        p_value_error=p_error,
        sigma=sigma,
        sigma_error=sigma_error,
        trusted=all(run.trusted for run in runs.values()),
    )


def _significance(log_s: Any, d: Any) -> Floats:
    """p and sigma, since d - 2 log S is chi-squared on d degrees of freedom."""
    half, shape = np.maximum(d - 2 * log_s, 0) / 2, d / 2
    p = chdtrc(d, 2 * half)
    with np.errstate(all="ignore"):  # Where p underflows, the first term of its expansion serves.
        tail = (shape - 1) * np.log(half) - half - np.vectorize(math.lgamma)(shape)
        log_p = np.where(p > 0, np.log(p), tail)
    return np.array([p, np.abs(ndtri_exp(log_p - np.log(2)))])


def _moments(posterior: Posterior) -> tuple[Floats, Floats]:
    """The mean of log L and twice its variance, with their covariance by the delta method."""
    weights, mean = posterior.weights, posterior.mean_log_likelihood
    offsets = posterior.log_likelihoods - mean
    dimensionality = 2 * weights @ np.square(offsets)
    pulls = weights * np.array([offsets, 2 * np.square(offsets) - dimensionality])
    # Copies of one draw, as resampling leaves, err together.
    _, draw = np.unique(offsets, return_inverse=True)
    merged = np.array([np.bincount(draw, each) for each in pulls])
    covariance = merged @ merged.T
    if not posterior.independent:
        blocks = np.array([each.sum(axis=1) for each in np.array_split(pulls, PARTICLE_BLOCKS, 1)])
        covariance = max(PARTICLES_PER_DRAW * covariance, blocks.T @ blocks, key=np.trace)
    return np.array([mean, dimensionality]), covariance


def _check(runs: dict[str, Result]) -> None:
    for role, run in runs.items():
        if not isinstance(run, Result):
            raise InputError(
                f"tension takes three results of ml.evidence, but {role} is a {type(run).__name__}."
            )
        run.sampled()
        if math.isnan(run.mean_log_likelihood):
            raise InputError(f"The {role} model is one log density, but tension needs its prior.")
    for (role, one), (other_role, other) in combinations(runs.items(), 2):
        for name, record in one.priors.items():
            if (same := other.priors.get(name)) is None:
                continue
            if (record.spec or record.description) != (same.spec or same.description):
                raise InputError(
                    f"{name!r} has the prior {record.description} in the {role} run and "
                    f"{same.description} in the {other_role}. The evidence ratio needs one prior."
                )
    sizes = [run.data.size for run in runs.values() if run.data is not None]
    if len(sizes) == len(runs) and sizes[2] < max(sizes):
        raise InputError("The joint run holds fewer data than another. It must be given last.")
