"""Gaussian mixtures, with a given number of components (`model`) or an unknown one.

`likelihood` scores rows, over their `cells` where `rounding` finds a grid. `gibbs` is the engine
for several columns. `review` and `counts` judge a fit; `relabelling` and `membership` describe it.
"""
