"""Steps in a rate or a level: each segment's evidence, summed over the ways to cut the data.

model.py checks the input and builds the model; summary.py and review.py read its result.
kinds.py chooses the noise, with noise.py and outliers.py, and makes the `Segments` (segments.py)
whose closed forms are in evidence.py. partitions.py and recursions.py sum over cuts at given
places. mesh.py and quadrature.py choose those places for events and long series.
"""
