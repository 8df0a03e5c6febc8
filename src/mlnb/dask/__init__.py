"""`train`, `predict` and `tune` on a Dask cluster. They need the `dask` extra."""

from mlnb.dask.predicting import predict
from mlnb.dask.training import train
from mlnb.dask.tuning import tune

__all__ = ["predict", "train", "tune"]
