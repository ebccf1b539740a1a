"""The functions that `tiletune` exports, and that the command line calls."""
