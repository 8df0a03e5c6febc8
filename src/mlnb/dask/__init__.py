"""`train`, `predict` and `tune` on a Dask cluster. They need the `dask` extra."""

from mlnb.dask.jobs import predict, train, tune

__all__ = ["predict", "train", "tune"]
