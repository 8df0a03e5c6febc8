"""PECOS XR-Linear with its defaults, its own C++ vectoriser and predict-only loading."""

from itertools import pairwise
from pathlib import Path

from pecos.utils.featurization.text.vectorizers import Tfidf
from pecos.xmc import Indexer, LabelEmbeddingFactory
from pecos.xmc.xlinear.model import XLinearModel

from benchmarks.systems.matrices import label_matrix
from benchmarks.systems.peer import Ranker, Ranking, spaced_words

VARIANTS = ("BINARY_SEARCH_CHUNKED", "HASH_CHUNKED")


def train(texts: list[str], label_ids: list[list[int]], label_count: int, folder: Path, threads: int) -> None:
    words = spaced_words(texts)
    vectorizer = Tfidf.train(words, {"sublinear_tf": True, "add_one_idf": True, "threads": threads})
    features = vectorizer.predict(words, threads=threads)
    features.sort_indices()
    del words
    labels = label_matrix(label_ids, label_count)
    embeddings = LabelEmbeddingFactory.create(labels, features, method="pifa", threads=threads)
    clusters = Indexer.gen(embeddings, indexer_type="hierarchicalkmeans", threads=threads)
    XLinearModel.train(features, labels, C=clusters, threads=threads).save(str(folder / "xlinear"))
    vectorizer.save(str(folder / "tfidf"))


def load(folder: Path, threads: int, variant: str) -> Ranker:
    vectorizer = Tfidf.load(str(folder / "tfidf"))
    model = XLinearModel.load(str(folder / "xlinear"), is_predict_only=True, weight_matrix_type=variant)

    def rank(texts: list[str], depth: int, _floor: float) -> list[Ranking]:
        used = min(threads, len(texts))
        features = vectorizer.predict(spaced_words(texts), threads=used)
        features.sort_indices()
        scores = model.predict(features, only_topk=depth, threads=used)
        # PECOS stores each row best first.
        pairs = list(zip(scores.indices.tolist(), scores.data.tolist(), strict=True))
        return [pairs[start:end] for start, end in pairwise(scores.indptr.tolist())]

    return rank
