"""After the ranking: what a posterior predicts, and whether it fits the data.

`predictor` is what a ready-made model supplies. `prediction` summarises draws at new inputs,
`best_fit` climbs to the highest likelihood, and `fit` checks the model against its data with the
statistics in `discrepancies`. All work on a `Posterior`, beneath the records.
"""
