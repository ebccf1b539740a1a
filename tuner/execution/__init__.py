"""Runs compilers and kernels, which are not trusted, in child processes."""
