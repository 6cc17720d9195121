"""The named priors: scalars that subclass `Family`, and vectors of dependent elements."""
