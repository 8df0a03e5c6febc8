"""Numba, set up one way: kernels, their cache, and compiling ahead."""
