"""Occam's razor made visible: the evidence of every data set, and which model would win."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
