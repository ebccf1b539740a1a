"""Keeps linear algebra on one thread.

A BLAS's workers spin for a while after each call, which would disturb a timing on a CPU device.
The matrices here are too small to gain from them.
"""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  The controller sees only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

# Finding the libraries takes milliseconds.
_controller = cache(ThreadpoolController)


def single_threaded() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit
