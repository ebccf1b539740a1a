"""Plumbing that every layer uses. It imports nothing else of tiletune's."""
