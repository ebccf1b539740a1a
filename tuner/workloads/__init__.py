"""Turns what a user names into workloads: an operation, a kernel, a model or a recording."""
