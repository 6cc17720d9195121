"""A map from standard normal variables to one mode of a posterior, and how it is learnt.

`transport` is the map, made of `features`, `roots` and `warps`. `fitting` learns it from draws and
their gradients, once `hubs` has picked the coordinates that govern the others and `curvature` has
measured how those others depend on each other.
"""
