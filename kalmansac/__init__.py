"""A Kalman filter that rejects outliers by consensus, and the RANSAC library behind it."""

import lazy_loader

# The names are in __init__.pyi. Each is imported at its first use, so that a program starts sooner.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
