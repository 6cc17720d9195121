"""Factor analysis.

`moments` reduces the `answers` to sums, or keeps the `incomplete` rows. `model` joins a `structure`
and priors to the `covariance`, whose coordinates come from `axes`. `peaks` shortens the search of a
large model. `residuals` and `counts` judge the fit.
"""
