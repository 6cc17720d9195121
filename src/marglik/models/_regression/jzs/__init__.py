"""The default Bayes factors of BayesFactor and JASP (Rouder, Morey, Speckman & Province 2012).

`coding` turns a formula into their columns and scales, `fit` gives the Bayes factor at given g's,
`orthants` the chance of a hypothesis, and `ranking` integrates over the g's.
"""
