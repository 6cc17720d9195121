"""Gaussian mixtures, with a given number of components or an unknown one."""
