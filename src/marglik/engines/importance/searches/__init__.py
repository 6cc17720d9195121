"""Searches that use the structure of a model to find modes that multistart would need luck for.

Each takes the `Ground` covered so far and gives new peaks. `stages.targeted_search` lists them.
"""
