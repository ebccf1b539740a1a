"""The `replay` backend, and the readers of results that were measured elsewhere."""
