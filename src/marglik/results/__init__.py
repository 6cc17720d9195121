"""What a run gives back: `Result` and `Comparison`, how they are built, and what they say.

`reweighting` changes a result's prior, and `files` saves and loads it.
"""
