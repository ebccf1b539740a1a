"""One problem's search: the loop, its budget, the finals and the warm start."""
