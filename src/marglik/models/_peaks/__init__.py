"""An unknown number of lines in a spectrum.

`spectrum` prepares the channels and `model` sets the priors. From posterior draws, `predictor`
gives the curve and `lines` each line's area. `review` and `line_checks` look for signs that the
model cannot describe the data.
"""
