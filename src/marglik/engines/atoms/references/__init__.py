"""Normalised densities fitted to the posterior, from which annealing has less far to go."""
