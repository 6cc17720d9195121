"""Importance sampling from a learnt proposal, for a fixed set of parameters.

Read `engine` first: it holds the whole course of a run. `settings` has the constants that set
policy, and `state` what one stage hands to the next.
"""
