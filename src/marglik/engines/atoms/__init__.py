"""Annealed importance sampling across dimensions, for an unknown number of components.

Read `engine` first, with `settings` beside it. `stages` are its steps; `search` looks for atoms
that annealing would miss; `pooling` turns independent runs into log Z, its error and a verdict.
"""
