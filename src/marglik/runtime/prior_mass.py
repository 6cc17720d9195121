"""The share of a prior that a constraint allows: the evidence for a likelihood of 0 or 1."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marglik.errors import NothingAllowedError, PriorError
from marglik.model import Model
from marglik.priors.rows import count_rows
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.runtime.checkpoints.checkpoint import Record
from marglik.runtime.driver import PRIOR_MASS, EngineFactory, drive
from marglik.runtime.options import Options, generator
from marglik.runtime.parallel.workers import Pool
from marglik.verdict import Caveat

# It costs no likelihood calls, so it takes only a small part of the error.
SHARE_OF_TOL, SHARE_OF_TIME = 0.3, 0.25
LEAST_SHARE_OF_TOL_LEFT = 0.7


@dataclass(frozen=True)
class PriorMass:
    log_mass: float = 0.0
    error: float = 0.0
    caveats: tuple[Caveat, ...] = ()

    def tol_left(self, tol: float) -> float:
        """The error that the run may have, for the two together to reach `tol`."""
        return tol * math.sqrt(max(LEAST_SHARE_OF_TOL_LEFT**2, 1 - (self.error / tol) ** 2))


def prior_mass(
    model: Model, options: Options, entropy: int, make_engine: EngineFactory
) -> PriorMass:
    """It follows from `entropy` alone, so a resumed run finds the same value again."""
    if model.constraint is None:
        return PriorMass()
    own = Options(
        tol=SHARE_OF_TOL * options.tol,
        effort=options.effort,
        max_time=options.max_time and SHARE_OF_TIME * options.max_time,
        progress=options.progress,
    )
    allowed = _with_flat_likelihood(model)
    record = Record(None, int(generator(entropy, PRIOR_MASS).integers(2**63)), own.effort, own.tol)
    engine = make_engine(allowed, own.tol, own.effort)
    try:
        estimate = drive(Pool(allowed), engine, own, record, None, time.monotonic()).estimate
    except NothingAllowedError as error:
        raise PriorError(
            "The constraint allowed none of the points drawn from the prior. If the region is "
            "real but tiny, state priors that lie closer to it, such as Ordered for an ordering."
        ) from error
    prefix = "In measuring how much of the prior the constraint allows: "
    caveats = tuple(replace(each, cause=prefix + each.cause) for each in estimate.caveats)
    return PriorMass(float(estimate.log_z), float(estimate.log_z_error), caveats)


def _with_flat_likelihood(model: Model) -> Model:
    def flat(p: Any) -> Any:
        if not model.vectorized:
            return 0.0
        return np.zeros(count_rows(p) if isinstance(p, dict) else len(p))

    return Model(
        model.space if isinstance(model.space, UnitCube) else model.prior,
        flat,
        gradient=None if model.gradient is None else lambda p: {},
        vectorized=model.vectorized,
        constraint=model.constraint,
        name=f"{model.name or 'model'} (its constraint)",
    )
