"""The default Bayes factors of BayesFactor and JASP (Rouder, Morey, Speckman & Province 2012).

`coding` turns a formula into their columns and scales, `fit` gives the Bayes factor at given g's,
`orthants` the chance of a hypothesis, `integral` the mean over a few g's, and `ranking` the table.
"""
