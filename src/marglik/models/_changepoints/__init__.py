"""Steps in a rate or a level: each segment's evidence, summed over the ways to cut the data."""
