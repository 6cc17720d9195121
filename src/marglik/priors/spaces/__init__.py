"""A model's whole prior as an engine sees it: named priors joined, or a unit cube."""
