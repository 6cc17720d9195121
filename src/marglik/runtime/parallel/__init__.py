"""Likelihood calls on processes, executors, Dask or MPI, with the same bits on any number."""
