"""napkinXC's probabilistic label tree with its defaults, on scikit-learn's TF-IDF."""

from pathlib import Path

from napkinxc.models import PLT

from benchmarks.systems.matrices import fit_tfidf, load_tfidf
from benchmarks.systems.peer import Ranker, Ranking

# How the weights are held in memory; "dense" would need gigabytes at these sizes.
VARIANTS = ("map", "sparse")


def train(texts: list[str], label_ids: list[list[int]], _labels: int, folder: Path, threads: int) -> None:
    PLT(str(folder / "plt"), threads=threads, seed=0).fit(fit_tfidf(texts, folder), label_ids)


def load(folder: Path, threads: int, variant: str) -> Ranker:
    transform = load_tfidf(folder)
    model = PLT(str(folder / "plt"), threads=threads, load_as=variant)
    model.load()

    def rank(texts: list[str], depth: int, floor: float) -> list[Ranking]:
        features = transform(texts)
        # A threshold lets the tree search stop early; rows that it leaves empty are searched again.
        rankings = model.predict_proba(features, top_k=depth, threshold=min(floor, 1.0))
        if empty := [row for row, ranking in enumerate(rankings) if not ranking]:
            for row, ranking in zip(empty, model.predict_proba(features[empty], top_k=1), strict=True):
                rankings[row] = ranking
        return rankings

    return rank
