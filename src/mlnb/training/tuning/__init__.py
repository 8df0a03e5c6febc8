"""Searching for good settings: Random Optimization and SPSA."""
