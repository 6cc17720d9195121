"""A marglik model from a likelihood in JAX. `batches` also serves the NumPyro adapter."""
