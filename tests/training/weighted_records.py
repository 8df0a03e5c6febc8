"""Batches with weights, times and groups, and what to compare their models by."""

from dataclasses import replace

import numpy as np

from mlnb.io.batches import batches
from mlnb.records import Documents
from mlnb.strings import Strings


def records(texts, labels, first_id=0, **columns):
    batch = Documents.join(list(batches(list(texts), [[label] for label in labels], purpose="train")))
    if "weights" in columns:
        columns["weights"] = np.asarray(columns["weights"], np.float32)
    return replace(batch, ids=Strings.of(f"r{first_id + row}" for row in range(len(batch))), **columns)


def topics(count, seed=0):
    """Texts of five topics, their labels, and weights from 1 to 4."""
    random = np.random.RandomState(seed)
    own = random.randint(5, size=count)
    texts = [
        " ".join([f"t{topic}w{word}" for word in random.randint(30, size=2)])
        + "".join(f" w{word}" for word in random.randint(200, size=5))
        for topic in own
    ]
    return texts, [f"l{topic}" for topic in own], random.randint(1, 5, size=count)


def answers(model, texts):
    return [(each.labels, each.scores) for each in model.predict(texts, top_k=3)]


def table_of(model):
    counts = model.state.store.segments[0]
    rows = np.repeat(counts.words, np.diff(counts.table.offsets))
    return sorted(zip(rows.tolist(), counts.table.cells.tolist(), strict=True))
