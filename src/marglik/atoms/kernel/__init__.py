"""Compiled code for LinearModel. Importing any module here loads Numba."""
