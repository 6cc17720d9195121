"""Factor analysis.

`moments` reduces the `answers` to sums, or keeps the `incomplete` rows. `model` joins a `structure`
and priors to the `covariance`, whose coordinates come from `axes`. `residuals` and `counts` judge
the fit.
"""
