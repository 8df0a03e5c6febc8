"""Multi-label text classification for up to millions of labels: see `train`, `load` and `Model`."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from mlnb.errors import DataError, MlnbError, ModelError, OutputError, UsageError

if TYPE_CHECKING:
    from mlnb.evaluation.audit import audit
    from mlnb.evaluation.evaluator import evaluate
    from mlnb.evaluation.pick import pick
    from mlnb.evaluation.prediction_files import score
    from mlnb.io.corpus import read
    from mlnb.jit.compiler import compile
    from mlnb.model import Model, load, merge, train
    from mlnb.model.history import history, revert
    from mlnb.predictions import (
        Explanation,
        KeyPhrase,
        NarrowerLabel,
        Neighbour,
        Prediction,
        Predictions,
        WordEvidence,
    )
    from mlnb.settings import Settings
    from mlnb.training.splitter import split
    from mlnb.training.tuning.tuner import Tuning, tune

__version__ = "0.3.0"
__all__ = [
    "DataError",
    "Explanation",
    "KeyPhrase",
    "MlnbError",
    "Model",
    "ModelError",
    "NarrowerLabel",
    "Neighbour",
    "OutputError",
    "Prediction",
    "Predictions",
    "Settings",
    "Tuning",
    "UsageError",
    "WordEvidence",
    "audit",
    "compile",
    "evaluate",
    "history",
    "load",
    "merge",
    "pick",
    "read",
    "revert",
    "score",
    "split",
    "train",
    "tune",
]

# Imported on first use, since Numba alone takes half a second.
_HOMES = {
    **dict.fromkeys(
        [
            "Explanation",
            "KeyPhrase",
            "NarrowerLabel",
            "Neighbour",
            "Prediction",
            "Predictions",
            "WordEvidence",
        ],
        "predictions",
    ),
    **dict.fromkeys(["Model", "load", "merge", "train"], "model"),
    **dict.fromkeys(["history", "revert"], "model.history"),
    **dict.fromkeys(["Tuning", "tune"], "training.tuning.tuner"),
    "Settings": "settings",
    "audit": "evaluation.audit",
    "compile": "jit.compiler",
    "pick": "evaluation.pick",
    "evaluate": "evaluation.evaluator",
    "read": "io.corpus",
    "score": "evaluation.prediction_files",
    "split": "training.splitter",
    # Not public, but pickles of what the functions return name them.
    "Corpus": "io.corpus",
    "Strings": "strings",
}
# Pickles of earlier releases name these modules. The package stands in for them, and finds their classes.
_FORMER_MODULES = "documents", "formats", "formats.corpus", "tuning", "tuning.tuner"
sys.modules.update({f"mlnb.{name}": sys.modules[__name__] for name in _FORMER_MODULES})


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'mlnb' has no attribute {name!r}")
        return getattr(importlib.import_module(f"mlnb.{_HOMES[name]}"), name)
