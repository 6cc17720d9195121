"""What a run gives back, in three layers.

At the bottom are data: `record` (one run), `standings` (several) and their parts. Over them are
functions: `text` describes a result, `reweighting` changes its prior, and `files` saves and exports
it. On top, `Result` and `Comparison` offer those functions as methods, and `build` makes them.
`predictions` and `averages` serve what comes after a ranking, and `tension` sets two data sets side
by side.
"""
