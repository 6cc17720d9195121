"""The search for atoms that annealing would miss, which is part of the verdict.

A `scan` draws newborn atoms beside a fixed state (`draws`), climbs from the best (`climb`), and
goes on until the `peaks` that it has met say that a higher one would have been met too.
"""
