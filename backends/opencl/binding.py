"""pyopencl, with its caches kept out of the home folder, which may be read-only or on NFS.

Only child processes import this, so the user's own environment stays as it is.
"""

import os

os.environ["PYOPENCL_NO_CACHE"] = "1"
# A child has a temporary folder of its own, which goes when the child does.
if folder := os.environ.get("TMPDIR"):
    os.environ["POCL_CACHE_DIR"] = folder

import pyopencl as cl

__all__ = ["cl"]
