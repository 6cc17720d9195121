"""Markov moves, one kind a file, each leaving the tempered posterior unchanged.

`walk` has the Metropolis-Hastings test that they share, and `sweep.moves_for` lists them.
"""
