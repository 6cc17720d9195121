"""Weighted draws: tempered from the prior, or independent from a frozen proposal."""
