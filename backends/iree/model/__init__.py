"""Reads a model, and makes each of its dispatches a workload."""
