"""Seeded generators of problems in which the posterior has to be searched for."""

from benchmarks.searches import atoms, hidden_modes, landscapes, signals
from benchmarks.suite import random_unequal_modes

# Each family is a function from a seed to a Case.
SETS = {
    "signals": signals.FAMILIES,
    "hidden_modes": hidden_modes.FAMILIES | {"random_layouts": random_unequal_modes},
    "landscapes": landscapes.FAMILIES,
    "atoms": atoms.FAMILIES,
}
FAMILIES = {name: family for each in SETS.values() for name, family in each.items()}
