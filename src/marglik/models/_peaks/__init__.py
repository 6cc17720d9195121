"""An unknown number of lines in a spectrum, and the review of how well they fit."""
