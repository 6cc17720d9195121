"""Priors on an unknown number of exchangeable components, and the rows of floats that hold them."""
