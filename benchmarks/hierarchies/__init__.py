"""Hierarchical models of 100 to 5,000 parameters, with gradients and exact evidences.

`python -m benchmarks.hierarchies` is the study of the error bar, and `race` the comparison with
NUTS followed by bridge sampling.
"""
