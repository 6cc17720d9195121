"""Factor analysis. `model` builds it from the data's `moments` and a `structure` of loadings."""
