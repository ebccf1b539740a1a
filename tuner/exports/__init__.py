"""Hands results to compilers and other tools. One module for each format."""
