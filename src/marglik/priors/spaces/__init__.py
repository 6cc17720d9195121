"""A model's whole prior as an engine sees it: named priors, a unit cube, or a stand-in."""
