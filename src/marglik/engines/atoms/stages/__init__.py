"""The steps of a run: a pilot that fixes the plan, a search, and batches of independent runs."""
