"""Regression from formulas. `api` has the public functions, and `design` the numbers."""
