"""scikit-learn's LinearSVC, one for each label against the rest, on a vectoriser's features."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.svm import LinearSVC

from benchmarks.systems.matrices import label_matrix
from benchmarks.systems.peer import Ranker, Ranking

VARIANTS = ("default",)


def train(
    vectorizer: Any, texts: list[str], label_ids: list[list[int]], labels: int, folder: Path, threads: int
) -> None:
    features, columns = vectorizer.fit_transform(texts), label_matrix(label_ids, labels).T.tocsr()
    # OneVsRestClassifier fits the same, but keeps the weights in doubles and predicts label by label.
    weights, biases = np.empty((features.shape[1], labels), np.float32), np.empty(labels, np.float32)

    def fit(label: int) -> None:
        svm = LinearSVC(random_state=0).fit(features, columns[label].toarray().ravel())
        weights[:, label], biases[label] = svm.coef_[0], svm.intercept_[0]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fit, range(labels)))
    with open(folder / "svm.pickle", "wb") as file:
        pickle.dump((vectorizer, weights, biases), file, protocol=5)


def load(folder: Path, _threads: int, _variant: str) -> Ranker:
    with open(folder / "svm.pickle", "rb") as file:
        vectorizer, weights, biases = pickle.load(file)

    def rank(texts: list[str], depth: int, _floor: float) -> list[Ranking]:
        margins = vectorizer.transform(texts).astype(np.float32) @ weights + biases
        best = np.argsort(-margins)[:, :depth]
        # Like the other peers' scores, these must lie between 0 and 1.
        scores = expit(np.take_along_axis(margins, best, axis=1))
        return [list(zip(*row, strict=True)) for row in zip(best.tolist(), scores.tolist(), strict=True)]

    return rank
