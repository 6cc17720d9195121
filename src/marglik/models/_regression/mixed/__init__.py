"""Models with group terms.

`spreads` has the priors on the groups' sds and correlations. For the gaussian family, `linear`
integrates the groups' effects out exactly, by `elimination`. For the others, `generalised` uses
`quadrature` where it can, and otherwise keeps the effects as parameters, in `joint`, and has
the run made in the coordinates of `centring`.
"""
