"""Sparse matrices for the peers that take them."""

import pickle
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer


def label_matrix(label_ids: list[list[int]], label_count: int) -> csr_matrix:
    columns = np.fromiter(chain.from_iterable(label_ids), np.int32)
    offsets = np.cumsum([0, *map(len, label_ids)])
    return csr_matrix((np.ones(len(columns), np.float32), columns, offsets), (len(label_ids), label_count))


def fit_tfidf(texts: list[str], folder: Path) -> csr_matrix:
    """scikit-learn's vectoriser, for a peer without its own. It is saved as part of the model."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32)
    features = vectorizer.fit_transform(texts)
    features.sort_indices()
    # NumPy's integers would pickle several times as large.
    vectorizer.vocabulary_ = {word: int(column) for word, column in vectorizer.vocabulary_.items()}
    (folder / "tfidf.pickle").write_bytes(pickle.dumps(vectorizer))
    return features


def load_tfidf(folder: Path) -> Callable[[list[str]], csr_matrix]:
    return pickle.loads((folder / "tfidf.pickle").read_bytes()).transform
