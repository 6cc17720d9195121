"""Families of proposals: when each suits a run, and a round of fitting it.

`family` says what one must do, and `stages.refinement.FAMILIES` lists them.
"""
