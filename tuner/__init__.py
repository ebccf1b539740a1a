"""tiletune finds the fastest legal config of a GPU kernel, and checks that it is right.

The public API is what __init__.pyi lists. Everything else may change between releases.
"""

import lazy_loader

# Each name is imported on first use, which keeps `tiletune --help` and child processes quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
