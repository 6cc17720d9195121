"""A marglik model from a NumPyro model. `model.convert` is the way in.

`program` runs the model at given values, `recipes` says which prior each distribution becomes, and
`sites` decides that for each latent site and checks it. `labels` names the members of plates.
"""
