"""A result's posterior as an ArviZ object."""

from typing import Any

import numpy as np

from marglik.arrays import Values
from marglik.errors import MissingExtraError
from marglik.numerics.weights import effective_size
from marglik.priors.atoms.values import AtomValues
from marglik.results.record import ResultRecord

# ArviZ's summaries want several chains. These are shuffled parts of one sample.
CHAINS = 4
FEWEST_DRAWS, MOST_DRAWS = 100, 10_000


def to_arviz(result: ResultRecord) -> Any:
    """An InferenceData, or from ArviZ 1.0 a DataTree, with the evidence in `posterior.attrs`.

    It holds no more equal-weight draws than the weighted ones are worth, so that the errors that
    ArviZ reports for its means are about right.
    """
    try:
        import arviz
    except ImportError as error:
        raise MissingExtraError("to_arviz needs arviz: pip install 'marglik[arviz]'") from error
    worth = effective_size(result.posterior.log_weights) if len(result.posterior) else 0
    each = int(np.clip(worth, FEWEST_DRAWS, MOST_DRAWS)) // CHAINS
    draws = _as_arrays(result.draws(CHAINS * each, rng=0))
    groups = {"posterior": {k: v.reshape(CHAINS, each, *v.shape[1:]) for k, v in draws.items()}}
    if result.data is not None:
        groups["observed_data"] = {"data": result.data}
    is_old = arviz.__version__.startswith("0.")
    axes = _axes(result, draws)
    exported = arviz.from_dict(**groups, **axes) if is_old else arviz.from_dict(groups, **axes)
    exported.posterior.attrs.update(
        inference_library="marglik",
        log_z=result.log_z,
        log_z_error=result.log_z_error,
        trusted=int(result.trusted),  # netCDF has no booleans.
        warnings="\n".join(map(str, result.warnings)),
    )
    return exported


def _axes(result: ResultRecord, draws: Values) -> dict[str, Any]:
    """The labels of elements, under the names that ArviZ gives to axes."""
    labels = {name: axes for name, axes in result.labels.items() if name in draws}
    dims = {name: [f"{name}_dim_{at}" for at in range(len(axes))] for name, axes in labels.items()}
    coords = {
        dim: list(axis)
        for name in labels
        for dim, axis in zip(dims[name], labels[name], strict=True)
    }
    return {"dims": dims, "coords": coords}


def _as_arrays(draws: Values) -> Values:
    """A family of atoms becomes its count and its attributes, with NaN for absent atoms."""
    arrays = {}
    for name, values in draws.items():
        if not isinstance(values, AtomValues):
            arrays[name] = values
            continue
        arrays[f"{name}_count"] = values.count
        for attribute, padded in values.items():
            arrays[f"{name}_{attribute}"] = np.where(values.active.T, padded.T, np.nan).T
    return arrays
