"""Hierarchical models of 100 to 5,000 parameters, with gradients and exact evidences."""
