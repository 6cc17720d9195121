"""Results on disk: the saved format, which holds no pickles, and tables for other programs."""
