"""Offline RANSAC: fit models to data that holds outliers. It knows nothing of filters."""

import lazy_loader

# The names are in __init__.pyi. Each is imported at its first use, so that a program starts sooner.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.sort(key=str.isupper, reverse=True)  # constants first, as in the stub
