"""Densities that can be sampled and evaluated exactly, and how each is fitted to the posterior."""
