"""Annealed importance sampling across dimensions, for an unknown number of components.

Read `engine` first. `pooling` turns independent runs into log Z, its error and a verdict.
"""
