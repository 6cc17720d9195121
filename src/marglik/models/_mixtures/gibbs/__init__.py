"""The evidence of a mixture in several columns, by way of which row belongs to which component.

Given those allocations the posterior is nearly conjugate (`conditionals`). That gives fast Markov
chains, and the average of their conditionals is a density close to the whole posterior (`chains`).
`engine` bridges between the two (Fruehwirth-Schnatter 2004).
"""
