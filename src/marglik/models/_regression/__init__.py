"""Regression from formulas.

`api` has the public functions. `study` reads a table and formulas into a `design` for each, and
`models` makes a Model of it from the parts that `gaussian`, `glm` or `mixed` supplies. `zellner`
and `jzs` give Bayes factors with no log Z; those, and `subsets`, end in a `ranking`.
"""
