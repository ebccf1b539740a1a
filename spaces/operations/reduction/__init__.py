"""Row reductions."""
