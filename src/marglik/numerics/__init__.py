"""Mathematics that more than one layer needs, with no notion of a model or a run.

Log weights, sums along rows, Gaussian mixtures and their fit, and the matching of components
between draws.
"""
