"""Finding the posterior's local maxima: where to start, how to climb, and what was found."""
