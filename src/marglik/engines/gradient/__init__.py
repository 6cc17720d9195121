"""Annealed importance sampling from a learnt map, for many parameters and a gradient.

Read `engine` first: it holds the whole course of a run. `maps` has the map from standard normal
variables and its fit, `hamiltonian` the one move, and `settings` the constants that set policy.
"""
