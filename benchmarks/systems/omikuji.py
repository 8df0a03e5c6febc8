"""Omikuji with its defaults (Parabel), on scikit-learn's TF-IDF."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import omikuji

from benchmarks.systems.matrices import fit_tfidf, load_tfidf
from benchmarks.systems.peer import Ranker, Ranking

VARIANTS = ("sparse", "densified")


def train(texts: list[str], label_ids: list[list[int]], label_count: int, folder: Path, threads: int) -> None:
    features = fit_tfidf(texts, folder)
    # Omikuji trains only from a file, in which no row may end in a space.
    table = folder / "train.txt"
    with open(table, "w") as file:
        print(*features.shape, label_count, file=file)
        for labels, (start, end) in zip(label_ids, pairwise(features.indptr.tolist()), strict=True):
            pairs = zip(features.indices[start:end].tolist(), features.data[start:end].tolist(), strict=True)
            file.write(",".join(map(str, labels)) + "".join(map(" %d:%.5f".__mod__, pairs)) + "\n")
    del features
    model = omikuji.Model.train_on_data(str(table), omikuji.Model.default_hyper_param(), n_threads=threads)
    model.save(str(folder / "omikuji"))
    table.unlink()


def load(folder: Path, threads: int, variant: str) -> Ranker:
    transform = load_tfidf(folder)
    model = omikuji.Model.load(str(folder / "omikuji"))
    model.init_prediction_thread_pool(threads)
    if variant == "densified":
        model.densify_weights(0.05, threads)
    # Omikuji takes one document a call, and releases the GIL.
    spread = map if threads == 1 else ThreadPoolExecutor(threads).map

    def rank(texts: list[str], depth: int, _floor: float) -> list[Ranking]:
        features = transform(texts)
        pairs = list(zip(features.indices.tolist(), features.data.tolist(), strict=True))
        rows = [pairs[start:end] for start, end in pairwise(features.indptr.tolist())]
        return list((spread if len(rows) > 1 else map)(lambda row: model.predict(row, top_k=depth), rows))

    return rank
