"""The tasks of the scale and speed benchmarks: parts of mlnb, and the yardsticks they are held against."""

import json
import os
import sys
from pathlib import Path

import mlnb
import mlnb.io.readers.lines  # Imported before any clock starts.
import mlnb.model
from benchmarks.datasets import read_rows
from benchmarks.processes import Figures, timed, timed_to_file


def read_with_sklearn(source: str, threads: int) -> Figures:
    from sklearn.datasets import load_svmlight_file

    return timed(lambda: load_svmlight_file(source, multilabel=True))


def vectorise_with_sklearn(train: str, test: str, threads: int, repeats: int) -> Figures:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(sublinear_tf=True).fit(read_rows(train)[0])
    texts = read_rows(test)[0]
    return timed(lambda: vectorizer.transform(texts), repeats)


def predict_texts(model: str, test: str, threads: int, repeats: int) -> Figures:
    loaded, texts = mlnb.load(model), read_rows(test)[0]
    loaded.predict(texts, threads=threads)
    return timed(lambda: loaded.predict(texts, threads=threads), repeats)


def predict_file(model: str, test: str, output: str, threads: int) -> Figures:
    loaded = mlnb.load(model)
    chosen = [row.labels for row in loaded.predict(Path(test), threads=threads)]
    Path(output).write_text(json.dumps(chosen))
    figures = timed(lambda: loaded.predict(Path(test), threads=threads))
    return {**figures, "documents": len(chosen)}


def predict_command(model: str, source: str, threads: int) -> Figures:
    """`mlnb predict`, inside this process so that its peak memory is known."""
    from mlnb.cli import main

    def work() -> None:
        sys.argv = ["mlnb", "predict", model, source, "-o", os.devnull, "--threads", str(threads), "--quiet"]
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise

    return {**timed(work), "input_bytes": Path(source).stat().st_size}


def update(model: str, source: str, output: str, threads: int) -> Figures:
    """From saved model to saved model, as training is timed from file to saved model."""
    loaded = []
    loading = timed(lambda: loaded.append(mlnb.load(model)))
    figures = timed_to_file(lambda: loaded[0].update(source, threads=threads), output)
    return figures | {name: figures[name] + loading[name] for name in loading}
