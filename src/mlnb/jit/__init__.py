"""Numba, set up one way: kernels, their cache, and compiling ahead."""


class OtherTypesError(TypeError):
    """An entry point was given arguments of other types than it was compiled for, and has not run."""
