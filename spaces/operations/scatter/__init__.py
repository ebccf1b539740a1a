"""Scatter of rows by index."""
