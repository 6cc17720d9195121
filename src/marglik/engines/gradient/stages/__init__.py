"""The work of each stage. A stage returns what it found, and `engine` picks the next."""
