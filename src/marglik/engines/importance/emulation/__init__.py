"""A cheap stand-in for the posterior, and the calls that it is fitted to.

It only chooses where true calls are made. However wrong it is, it cannot bias log Z.
"""
