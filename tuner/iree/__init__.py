"""Tunes a whole MLIR model with IREE, and checks a spec against one."""
