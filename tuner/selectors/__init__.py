"""Fits a small selector of configs to the results of many shapes, and looks configs up in it."""
