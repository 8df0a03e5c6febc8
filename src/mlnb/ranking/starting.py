"""The starting ranker: a network that comes with mlnb, for when the user's documents cannot fit one.

`tools/fit_pretrained_ranker.py` writes its file. A model saves its own copy, so a new file changes no model.
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from mlnb.ranking.candidates import Sources
from mlnb.ranking.network import Network, fixed_network, side_by_side
from mlnb.ranking.ranker import Ensemble, Ranker
from mlnb.ranking.thresholds import Rule

FILE = Path(__file__).with_name("pretrained_ranker.json")


@functools.cache
def _shipped() -> Any:
    return json.loads(FILE.read_bytes())


def pretrained_ranker(sources: Sources) -> Ranker:
    """Features that it was not fitted on count by their sources' `fixed_weights`."""
    shipped = _shipped()
    unused = {"weights": [0.0] * len(shipped["output_weights"]), "lowest": 0.0, "highest": 0.0}
    features = [shipped["features"].get(name, unused) for name in sources.features]
    weights, lowest, highest = (np.array([each[key] for each in features], np.float32) for key in unused)
    output = np.array(shipped["output_weights"], np.float32)
    network = Network(weights, output, float(shipped["output_bias"]), lowest, highest)
    others = fixed_network(sources, ignored=shipped["features"])
    if others.hidden_weights.any():
        # A second unit, the mirror of the first, lets the sum be negative.
        others.hidden_weights[:, 1], others.output_weights[1] = -others.hidden_weights[:, 0], -1
        network = side_by_side(network, others)
    return Ranker(network, Rule(**shipped["rule"]), 0, Ensemble(network, 1.0))
