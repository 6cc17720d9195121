"""A run's progress on disk, and the check that a file belongs to the model at hand."""
