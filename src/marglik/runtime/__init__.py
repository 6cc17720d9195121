"""Running an engine: budgets, progress and signals. `driver` is the loop.

`parallel` spreads likelihood calls over workers, and `checkpoints` keeps a run on disk.
"""
