"""The moves of a `LinearModel` in compiled code, which update its mock data atom by atom."""
