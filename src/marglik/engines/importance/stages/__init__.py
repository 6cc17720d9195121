"""The steps of a run. Each reports what it found, and none chooses what comes next."""
