"""A drop-in for `triton.autotune` that checks answers and remembers. See docs/triton.md.

The public API is what __init__.pyi lists.
"""

import lazy_loader

# Triton reads TRITON_INTERPRET when it is imported, and a script may not have set it yet.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
