"""Seeded generators of problems in which the posterior has to be searched for."""

from benchmarks.searches import atoms, hidden_modes, signals
from benchmarks.suite import random_unequal_modes

# Name -> a function from a seed to a Case.
FAMILIES = signals.FAMILIES | hidden_modes.FAMILIES | {"random_layouts": random_unequal_modes}
FAMILIES |= atoms.FAMILIES
