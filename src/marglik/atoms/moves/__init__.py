"""One kind of Markov move a file. Each leaves the tempered posterior unchanged."""
