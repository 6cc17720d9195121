"""Priors that other libraries have and marglik does not export, most of them built from its own.

Their parts may have a batch axis, as those of any dependent prior may.
"""
