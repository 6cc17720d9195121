"""The evidence from posterior draws that another sampler has already made."""

from typing import Any

import numpy as np

from marglik.arrays import Floats, Seed
from marglik.engines.contract import Leads
from marglik.errors import InputError
from marglik.inference import run_model
from marglik.interop.draws import read_draws
from marglik.model import Model
from marglik.numerics.weights import effective_size
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.unconstrained import Unconstrained
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.results.result import Result, warn_if_untrusted
from marglik.runtime.checkpoints.trees import digest
from marglik.runtime.options import Options
from marglik.verdict import Caveat

FEWEST_DRAWS = 20
# Rounding in a text file can push a few draws just past a bound.
HARMLESS_SHARE_OUTSIDE = 0.002

UNSEEN_MODES = Caveat(
    "modes_not_searched",
    'With effort="quick" the run made no search, so it cannot see a mode that your draws missed.',
    "If there may be other modes, use the default effort.",
    blocks_trust=False,
)


def evidence_from_draws(
    model: Model,
    draws: Any,
    *,
    weights: Any = None,
    log_weights: Any = None,
    tol: float = 0.01,
    rng: Seed = None,
    **options: Any,
) -> Result:
    """Compute a model's log evidence from its posterior draws, with no annealing.

    The draws only shape the proposal. The answer comes from fresh likelihood calls and is judged as
    any other is. Unless `effort` is "quick", the run also searches for modes that the draws missed.

    Args:
        model: a model with named priors, or one from `Model.from_log_density`.
        draws: name -> array with a leading draw axis (or chain and draw axes); a DataFrame, with
            columns such as `effect[1]` for arrays; an ArviZ object; or, as from emcee, one array
            whose last axis runs through the parameters in the order declared.
        weights: one for each draw. A column called "weights" or "log_weights" is used by default.
        log_weights: the same, in logs.

    The other keywords are those of `evidence`.
    """
    settings = Options(tol=tol, rng=rng, **options)
    space = _named_space(model)
    if model.exact_log_z is not None or space.ndim == 0:
        return run_model(model, settings)
    derived = model.derived_of(space.values(np.zeros((1, space.ndim))))
    values, log_w = read_draws(draws, space.shapes, weights, log_weights, derived.keys())
    start, caveats = _start(space, values, log_w, searched=settings.effort == "quick")
    result = run_model(
        model,
        settings,
        leads=start,
        draws=digest(np.concatenate([each.ravel() for each in values.values()])),
    )
    codes = {caveat.code for caveat in result.warnings}
    result = result.with_caveats(*(each for each in caveats if each.code not in codes))
    warn_if_untrusted(result)
    return result


def _named_space(model: Any) -> JointPrior | Unconstrained:
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a marglik.Model, not a {type(model).__module__}.{type(model).__name__}. "
            "For a PyMC model, use marglik.interop.from_pymc."
        )
    if isinstance(model.space, UnitCube):
        raise InputError(
            "A unit-cube model has no map back from parameters to the cube, so draws cannot be "
            "used with it. State its priors by name, or run marglik.evidence."
        )
    if not isinstance(model.space, JointPrior | Unconstrained):
        raise InputError("Draws cannot be used with a model that has Atoms. Run marglik.evidence.")
    return model.space


def _start(
    space: JointPrior | Unconstrained, values: Any, log_w: Floats, searched: bool
) -> tuple[Leads, list[Caveat]]:
    latent = space.to_latent(values, np.random.default_rng(0))
    outside = ~np.isfinite(latent)
    kept = ~outside.any(axis=1)
    # Later parameters may be outside only because an earlier one is.
    culprit = space.label(int(outside.any(axis=0).argmax()))
    share = f"{(~kept).sum():,} of the {len(latent):,} draws"
    stray = f"{share} are outside the prior, first in {culprit!r}."
    if not kept.all() and kept.sum() < FEWEST_DRAWS:
        raise InputError(f"{stray} Are they from this model, and on the parameter's own scale?")
    caveats = [UNSEEN_MODES] if searched else []
    if 1 - kept.mean() > HARMLESS_SHARE_OUTSIDE:
        remedy = "Check that they are from this model, or run marglik.evidence."
        caveats.append(Caveat("draws_mismatch", stray, remedy))
    latent, log_w = latent[kept], log_w[kept]
    count = min(effective_size(log_w), len(np.unique(latent.sum(axis=1))))
    if count < (needed := max(FEWEST_DRAWS, 2 * space.ndim)) - 0.5:
        raise InputError(
            f"The draws amount to {count:.0f} different points, and this model needs at least "
            f"{needed}. A thousand or more serve best."
        )
    if (frozen := np.ptp(latent, axis=0) == 0).any():
        raise InputError(f"{space.label(int(frozen.argmax()))!r} is the same in every draw.")
    return Leads(draws=latent, log_weights=log_w, searched=searched, to_confirm=True), caveats
