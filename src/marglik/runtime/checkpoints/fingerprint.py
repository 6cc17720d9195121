"""Recognising a model by what it does, since code and closures cannot be compared."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import ModelError
from marglik.priors.atoms.values import AtomValues
from marglik.runtime.checkpoints.trees import digest
from marglik.runtime.parallel.workers import Pool

if TYPE_CHECKING:
    from marglik.model import Model

PRIOR_POINTS = 64
PRIOR_ROUNDING = 1e-9
# What another processor or batch size may do to log L: in nats, relative to its size, and
# relative to its fall from the best point, as badly fitting points are often ill conditioned.
ABSOLUTE_ROUNDING, RELATIVE_ROUNDING, FALL_ROUNDING, FLOAT32_ROUNDING = 1e-6, 1e-13, 1e-8, 1e-5

Probe = tuple[Floats, float]


def describe(model: "Model") -> dict[str, Any]:
    """All that can be learnt without calling the likelihood."""
    points = model.space.sample(PRIOR_POINTS, np.random.default_rng(0))
    values = model.space.values(points)
    return {
        "values": {name: _arrays_of(batch) for name, batch in values.items()},
        # Draws would miss a change in the rare counts, such as a higher limit.
        "counts": model.space.log_count_priors(),
        "allowed": model.allows(points),
        "data": _data_digest(model.data),
    }


def change(
    stored: dict[str, Any], probes: Sequence[Probe], pool: Pool, batch_size: int | None
) -> str | None:
    """How the pool's model differs from that of a checkpoint, as a clause."""
    stated = difference(stored, describe(pool.payload))
    return stated or likelihood_difference(probes, pool, batch_size)


def difference(stored: dict[str, Any], current: dict[str, Any]) -> str | None:
    """How two descriptions differ, as a clause."""
    if list(stored["values"]) != list(current["values"]):
        return f"its parameters were {', '.join(stored['values'])}"
    for name, old in stored.get("counts", {}).items():
        if name in current["counts"] and not _alike(old, current["counts"][name]):
            return f"the prior on the count of {name!r} has changed"
    for name, old in stored["values"].items():
        new = current["values"][name]
        if len(old) != len(new) or not all(map(_alike, old, new)):
            return f"the prior of {name!r} has changed"
    if not np.array_equal(stored["allowed"], current["allowed"]):
        return "the constraint has changed"
    if None not in (stored["data"], current["data"]) and stored["data"] != current["data"]:
        return "the data have changed"
    return None


def likelihood_difference(
    probes: Sequence[Probe], pool: Pool, batch_size: int | None
) -> str | None:
    """Evaluate the stored points again."""
    old = np.array([log_l for _, log_l in probes])
    try:
        new = np.array(pool.map(_evaluate, [(point, batch_size) for point, _ in probes]))
    except ModelError as error:
        error.add_note("This happened while checking the model against its checkpoint.")
        raise
    finite = np.isfinite(old)
    size, best = np.abs(old[finite]), old[finite].max(initial=-np.inf)
    is_float32 = (old[finite].astype(np.float32) == old[finite]).all()
    slack = np.zeros(len(old))
    slack[finite] = ABSOLUTE_ROUNDING + FALL_ROUNDING * (best - old[finite])
    slack[finite] += (FLOAT32_ROUNDING if is_float32 else RELATIVE_ROUNDING) * size
    changed = np.flatnonzero((new < old - slack) | (new > old + slack))
    if len(changed) == 0:
        return None
    return (
        f"at a stored point log L was {old[changed[-1]]:.12g} and is now {new[changed[-1]]:.12g}, "
        "so the likelihood or its data have changed, or it is not deterministic"
    )


def _evaluate(model: "Model", task: tuple[Floats, int | None]) -> float:
    return float(model.evaluate(task[0], batch_size=task[1])[0])


def _arrays_of(batch: Any) -> list[np.ndarray]:
    parts = [batch.active, *batch.values()] if isinstance(batch, AtomValues) else [batch]
    return [part.astype(str) if part.dtype.hasobject else part for part in map(np.asarray, parts)]


def _alike(old: np.ndarray, new: np.ndarray) -> bool:
    if old.shape != new.shape or not old.dtype.kind == new.dtype.kind == "f":
        return np.array_equal(old, new)
    return np.allclose(old, new, rtol=PRIOR_ROUNDING, atol=0, equal_nan=True)


def _data_digest(data: Any) -> str | None:
    with suppress(TypeError, ValueError):  # Data that are not an array of numbers are not compared.
        return None if data is None else digest(np.asarray(data, dtype=float))
    return None
