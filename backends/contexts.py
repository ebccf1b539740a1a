"""Tells generic code whether this process uses a GPU, whichever library opened it."""

from tiletune.backends.cuda.libcuda import holds_context

__all__ = ["holds_context"]
