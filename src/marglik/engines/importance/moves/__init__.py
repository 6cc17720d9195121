"""Markov moves that leave a tempered posterior unchanged, and the chains that make them."""
