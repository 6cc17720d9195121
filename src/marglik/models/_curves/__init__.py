"""Curves through data: `curve`, `curves` and `marglik fit`.

`formula` reads the text into a tree, which `expression` evaluates and `shapes` expands. `study`
joins it to a table, a `noise` model and priors, and `model` makes the Model, with its `predictor`
and `review`. The run itself is made on a `reduction`: `linear` sums out the linear parameters,
`search` finds the best fits, and `labellings` counts the terms that can change places.
"""
