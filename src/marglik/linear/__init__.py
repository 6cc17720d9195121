"""`LinearModel`, whose data are sums of its atoms' footprints. It is a model, not an engine.

`footprints`, `mock` and `pool` are compiled, so importing them loads Numba.
"""
