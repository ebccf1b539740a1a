"""Python functions, called in a child on arguments that are made there.

PyTorch, JAX and Triton are used only where the user's code has imported them.
"""
