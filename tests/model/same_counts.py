"""What the tests of updating, merging and Dask share: rows to learn from, and ways to compare models."""

import dataclasses
import random
from itertools import pairwise

import numpy as np
from corpora import options_of
from hypothesis import strategies as st

import mlnb
from mlnb.model import inspection

PRESETS = ("accurate", "fast", "paper")
TOPICS = {
    "bread": "dough yeast flour loaf crust knead",
    "fish": "salmon trout fillet scales brine cod",
    "tea": "kettle leaves steep oolong brew cup",
    "soup": "broth ladle simmer stock leek bowl",
}
WORDS = ["oak", "Oak", "elm", "ash", "größe", "木", "007", "fir", "yew", "box"]
QUERIES = [*WORDS, "oak elm", "ash fir yew 木", " ".join(WORDS), "unknown"]

_rows = st.tuples(
    st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join),
    st.lists(st.sampled_from(["a", "b", "B", "7", "007", "ö", "two words"]), min_size=1, max_size=4),
)
sharded_rows = st.lists(st.lists(_rows, min_size=1, max_size=8), min_size=2, max_size=5)


def recipes(count, seed=0, topics=tuple(TOPICS)):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        labels = draw.sample(topics, min(draw.choice([1, 1, 2]), len(topics)))
        words = [word for label in labels for word in draw.sample(TOPICS[label].split(), 4)]
        rows.append((f"{' '.join(words)} dish{draw.randrange(500)}", labels))
    return rows


# A stray word of another topic in each text: no preset's own weights are the best for these.
NOISY = [
    (f"{text} {other.split()[0]}", labels)
    for (text, labels), (other, _) in zip(recipes(200, seed=3), recipes(200, seed=4), strict=True)
]


def columns(rows):
    return [text for text, _ in rows], [labels for _, labels in rows]


def trained(rows, preset="egia", **options):
    return mlnb.train(*columns(rows), threads=1, **options_of(preset) | options)


def write_tsv(path, rows):
    path.write_text("".join(f"{text}\t{' '.join(labels)}\n" for text, labels in rows), encoding="utf-8")
    return path


def counts_of(model):
    """As plain values. The cells of a table's row come in no fixed order, so they are sorted."""
    counts = inspection.counts_of(model.state)
    table, sets = counts.table, counts.label_sets
    cells = [np.sort(table.cells[start:end]).tolist() for start, end in pairwise(table.offsets)]
    return {
        "words": counts.words.tolist(),
        "spellings": list(counts.spellings),
        "frequencies": counts.frequencies.tolist(),
        "labels": list(counts.labels),
        "cells": cells,
        "label sets": [array.tolist() for array in sets if array is not None],
    }


def calibration_of(model):
    """Settings that give another model of the same preset this one's calibration."""
    return dataclasses.asdict(model.settings) | {"calibrate": False}


def answers(model, texts=QUERIES):
    return list(model.predict(texts, threads=1)), list(model.predict(texts, top_k=5, threads=1))


def best_label(model, text):
    return model.predict([text], threads=1)[0].labels[0]
