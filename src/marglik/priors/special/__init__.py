"""Special functions that keep their precision far into both tails."""
