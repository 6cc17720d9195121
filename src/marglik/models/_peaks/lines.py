"""From the atoms of many draws to lines with areas."""

from collections.abc import Sequence

import numpy as np

from marglik.arrays import Floats
from marglik.models._peaks.shapes import unit_area
from marglik.priors.atoms.values import AtomValues
from marglik.results.components import Component, summarise_components

# Enough to tell which lines probably exist, and about where.
ROUGH_DRAWS, PROBABLE = 400, 0.5
# An atom is part of a line if it is within this many of its widths, and at most so much wider.
NEAR, WIDER = 0.5, 2.0


def measure_lines(
    atoms: AtomValues, channel_widths: Floats | None, weights: Floats, shape: str, rough: bool
) -> tuple[Component, ...]:
    """With each atom's `channel_widths`, an area is also given as counts.

    An area is taken draw by draw, since a height and a width trade against each other.
    """
    area = atoms["height"] * atoms["width"] * unit_area(shape, atoms.get("lorentzian_share"))
    sizes = {"area": area} | ({} if channel_widths is None else {"counts": area / channel_widths})
    lines = AtomValues({**atoms, **sizes}, atoms.active)
    first = summarise_components(lines, weights, list(atoms), ROUGH_DRAWS)
    lines = _joined(lines, _lone(first), shape)
    return summarise_components(lines, weights, list(atoms), ROUGH_DRAWS if rough else None)


def _lone(found: Sequence[Component]) -> list[tuple[float, float]]:
    """The centre and width of each probable line that no other could claim atoms from."""
    probable = [(c.median["centre"], c.median["width"]) for c in found if c.probability > PROBABLE]
    return [
        (centre, width)
        for centre, width in probable
        if sum(abs(c - centre) < 2 * NEAR * width and w < 2 * WIDER * width for c, w in probable)
        == 1
    ]


def _joined(atoms: AtomValues, lines: list[tuple[float, float]], shape: str) -> AtomValues:
    """Some draws build one line of two atoms, and either alone would understate its area."""
    values, active = {name: each.copy() for name, each in atoms.items()}, atoms.active.copy()
    for centre, width in lines:
        parts = active & (np.abs(values["centre"] - centre) < NEAR * width)
        parts &= (values["width"] < WIDER * width) & (values["area"] > 0)
        rows = np.flatnonzero(parts.sum(axis=1) > 1)
        parts, kept = parts[rows], (rows, parts[rows].argmax(axis=1))
        areas = values["area"][rows] * parts
        for name, each in values.items():
            shares = parts if name in ("area", "counts") else areas / areas.sum(axis=1)[:, None]
            each[kept] = (shares * each[rows]).sum(axis=1)
        share = values["lorentzian_share"][kept] if shape == "voigt" else None
        values["height"][kept] = (
            values["area"][kept] / values["width"][kept] / unit_area(shape, share)
        )
        active[rows] &= ~parts
        active[kept] = True
    return AtomValues(values, active)
