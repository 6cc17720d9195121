"""A marglik model from a PyMC or bambi model. `model.convert` is the way in.

`recipes` says which prior each distribution becomes, `variables` puts them together, `checks` holds
them against PyMC's own density and draws, and `graphs` runs PyTensor on batches.
"""
