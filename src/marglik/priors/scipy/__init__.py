"""SciPy's distributions as priors: ours where there is a counterpart, or else a wrapper."""
