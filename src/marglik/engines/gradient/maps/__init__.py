"""A map from standard normal variables to one mode of a posterior, and how it is learnt.

`transport` is the map, and `learning` picks its parts. `bends` finds the `hubs`, the coordinates
that govern the others. Given those, the others are `triangular` where their Hessian is sparse
(`sparsity`), as `laplace` finds from `peaks` at chosen hubs; otherwise they are `spectral`, as
`fisher` finds from draws. Both follow the hubs through `features`. `warps` shapes single
coordinates, and `funnels` straightens the `pairs` of a coordinate and its own scale. `curvature`
measures Hessians, and `image` is what every map gives.
"""
