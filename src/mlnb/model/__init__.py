"""The Model, and the ways to get one. Only what `mlnb` itself exports is for users."""

from mlnb.model.model import Model, load, merge, train

__all__ = ["Model", "load", "merge", "train"]
