"""A map from standard normal variables to one mode of a posterior, and how it is learnt.

`transport` is the map, and `learning` picks its parts. `hubs` finds the few coordinates that govern
the others. Given those, the others are `triangular` where their Hessian is sparse (`sparsity`), as
`laplace` finds at chosen hubs; otherwise they are `spectral`, as `fisher` finds from draws. Both
follow the hubs through `features`. `warps` shapes single coordinates, and `funnels` straightens
those that have a scale of their own. `curvature` measures Hessians, and climbs by them.
"""
