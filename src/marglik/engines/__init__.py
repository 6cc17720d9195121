"""The samplers. `contract` says what an engine promises, and `choose` picks one for a model.

`importance` serves a fixed set of parameters, and `atoms` an unknown number of components.
"""
