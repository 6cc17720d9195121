"""Label the axes of each site by the plates that it is in."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from marglik.errors import InputError
from marglik.interop.numpyro.program import Program


def labels_of(
    program: Program, derived: Collection[str], by_plate: Mapping[str, Sequence[Any]]
) -> dict[str, list[Any]]:
    """For the parameters and the `derived` sites. An axis in no labelled plate is numbered."""
    labels, sizes = {}, {}

    def read() -> None:
        trace = program.trace({})
        sizes.update({k: site["args"][0] for k, site in trace.items() if site["type"] == "plate"})
        wanted = {each.key: (each.name, each.shape) for each in program.latents.values()}
        wanted |= {name: (name, jnp.shape(trace[name]["value"])) for name in derived}
        for key, (name, shape) in wanted.items():
            if found := _plates_by_axis(trace[name], shape, by_plate):
                labels[key] = [found.get(axis, range(size)) for axis, size in enumerate(shape)]

    if by_plate:
        jax.eval_shape(read)
    for name, given in by_plate.items():
        if name not in sizes:
            raise InputError(f"The NumPyro model has no plate called {name!r}.")
        if len(given) != sizes[name]:
            raise InputError(
                f"The plate {name!r} has {sizes[name]:,} members, but {len(given):,} labels."
            )
    return labels


def _plates_by_axis(site: Any, shape: tuple[int, ...], by_plate: Any) -> dict[int, Any]:
    """A plate's `dim` counts back from the last axis that is not part of one draw."""
    frames = site.get("cond_indep_stack", ())
    if site["type"] == "sample":
        rank = jnp.ndim(site["value"]) - site["fn"].event_dim
    else:
        rank = max((-frame.dim for frame in frames), default=0)
    return {
        rank + frame.dim: by_plate[frame.name]
        for frame in frames
        if frame.name in by_plate and shape[rank + frame.dim :][:1] == (frame.size,)
    }
