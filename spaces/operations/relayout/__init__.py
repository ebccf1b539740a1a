"""Chains of reshapes, transposes, pads and casts."""
