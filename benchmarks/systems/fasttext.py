"""fastText with hierarchical softmax, the loss for many labels. It predicts on one thread."""

from pathlib import Path

import fasttext

from benchmarks.systems.peer import Ranker, Ranking, spaced_words

VARIANTS = ("default",)
_PREFIX = "__label__"


def train(texts: list[str], label_ids: list[list[int]], _labels: int, folder: Path, threads: int) -> None:
    table = folder / "train.txt"
    with open(table, "w", encoding="utf-8") as file:
        for words, labels in zip(spaced_words(texts), label_ids, strict=True):
            print(*(f"{_PREFIX}{label}" for label in labels), words, file=file)
    model = fasttext.train_supervised(str(table), loss="hs", epoch=20, lr=0.5, thread=threads, verbose=0)
    model.save_model(str(folder / "fasttext.bin"))
    table.unlink()


def load(folder: Path, _threads: int, _variant: str) -> Ranker:
    model = fasttext.load_model(str(folder / "fasttext.bin"))

    def rank(texts: list[str], depth: int, _floor: float) -> list[Ranking]:
        labels, scores = model.predict(spaced_words(texts), k=depth)
        return [
            [(int(label[len(_PREFIX) :]), score) for label, score in zip(row, values.tolist(), strict=True)]
            for row, values in zip(labels, scores, strict=True)
        ]

    return rank
