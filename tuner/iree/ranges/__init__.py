"""Entries of a spec that each take a range of shapes."""
