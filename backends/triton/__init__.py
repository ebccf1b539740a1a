"""Triton kernels, tuned on copies of the arguments of one real call.

Triton and PyTorch are imported where they are used, since all backends are loaded on every machine.
"""
