"""Tunes the IREE compiler's own configs, and runs what it builds with the IREE runtime."""
