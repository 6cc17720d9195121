"""Bayesian evidence, with an error bar and a verdict on whether to trust it.

Names load on first use, so that importing the package costs nothing.
"""

import lazy_loader

from marglik._version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
