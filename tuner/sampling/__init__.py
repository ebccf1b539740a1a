"""Chooses the next config to try. Importing this package does not import Optuna."""

# The default comes first.
SAMPLER_NAMES = ("gp", "tpe", "random", "exhaustive")
