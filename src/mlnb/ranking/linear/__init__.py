"""The features, solver and storage of sparse linear weights."""
