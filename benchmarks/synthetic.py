"""Write a seeded `sparse` corpus shaped like LSHTC2's Wikipedia Large, at any fraction of its size.

Documents, labels and words all scale with the fraction. Labels come in families of related ones, and a
document's words come from the language at large, from its labels' families and from the labels themselves.
The corpus measures time and memory: it supports no claim of accuracy.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

HELD_OUT_ROWS = 10_000

_MEAN_LABELS = 3.26
_MOST_LABELS = 64
_FAMILY_SIZE = 16
_RELATED_SHARE = 0.5
# Log-normal token counts that leave about 45 distinct words a document.
_LOG_TOKENS, _LOG_TOKENS_SPREAD, _MOST_TOKENS = 3.64, 0.7, 2000
_OWN_SHARE, _FAMILY_SHARE = 0.35, 0.15
_OWN_WORDS, _FAMILY_WORDS = 100, 1000
_BLOCK_ROWS = 10_000
_LONGEST_ROW = 16 * (_MOST_TOKENS + _MOST_LABELS + 2)


class Shape(NamedTuple):
    documents: int
    labels: int
    words: int

    def scaled(self, fraction: float) -> "Shape":
        shape = Shape(*(round(size * fraction) for size in self))
        if shape.labels < _MOST_LABELS:
            raise ValueError(f"a fraction of {fraction} leaves fewer than {_MOST_LABELS} labels")
        return shape


WIKIPEDIA_LARGE = Shape(documents=2_365_436, labels=325_058, words=1_617_899)


@njit(cache=True)
def _hashed(key: int) -> float:
    """SplitMix64's output for `key`, as a number in [0, 1)."""
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@njit(cache=True)
def _zipf(uniform: float, size: int, flat_head: float) -> int:
    """A rank below `size`, with probability proportional to 1 / (rank + flat_head)."""
    return min(int(flat_head * ((size / flat_head + 1) ** uniform - 1)), size - 1)


@njit(cache=True)
def _label_rank(uniform: float, size: int) -> int:
    """A flatter power law, with exponent 0.8: a few huge categories and a long tail."""
    return min(int((1 + uniform * ((size + 1) ** 0.2 - 1)) ** 5) - 1, size - 1)


@njit(cache=True)
def _due(row: int, size: int, documents: int) -> int:
    """The item that this training row must hold so that all `size` occur, or -1."""
    item = row * size // documents
    return item if row < documents and (row + 1) * size // documents > item else -1


@njit(cache=True)
def _draw_labels(random: np.random.Generator, row: int, shape: Shape, ranks: np.ndarray) -> int:
    wanted = min(1 + int(np.log1p(-random.random()) / np.log1p(-1 / _MEAN_LABELS)), _MOST_LABELS)
    families = shape.labels // _FAMILY_SIZE
    due = _due(row, shape.labels, shape.documents)
    # The stride keeps frequent and rare labels mixed throughout the file.
    ranks[0] = due * 1_000_003 % shape.labels if due >= 0 else _label_rank(random.random(), shape.labels)
    count = 1
    while count < wanted:
        if random.random() < _RELATED_SHARE:
            rank = ranks[0] % families + families * _zipf(random.random(), _FAMILY_SIZE, 1.0)
        else:
            rank = _label_rank(random.random(), shape.labels)
        if rank not in ranks[:count]:
            ranks[count] = rank
            count += 1
    return count


@njit(cache=True)
def _draw_word(random: np.random.Generator, labels: np.ndarray, shape: Shape, seed: int) -> int:
    source = random.random()
    if source >= _OWN_SHARE + _FAMILY_SHARE:
        return _zipf(random.random(), shape.words, 3.0)
    topic, size = labels[int(random.random() * len(labels))], _OWN_WORDS
    if source >= _OWN_SHARE:
        topic, size = shape.labels + topic % (shape.labels // _FAMILY_SIZE), _FAMILY_WORDS
    # A topic's n-th word is a hash of both, so no table of topics is held.
    key = (seed << 44) + topic * _FAMILY_WORDS + _zipf(random.random(), size, 1.0)
    return _zipf(_hashed(key), shape.words, 100.0)


@njit(cache=True)
def _put(text: np.ndarray, end: int, number: int, after: int) -> int:
    digits = 1
    while number >= 10**digits:
        digits += 1
    for place in range(digits):
        text[end + digits - 1 - place] = ord("0") + number % 10
        number //= 10
    text[end + digits] = after
    return end + digits + 1


@njit(cache=True)
def _write_rows(
    random: np.random.Generator, rows: tuple[int, int], shape: Shape, seed: int, ids: tuple, text: np.ndarray
) -> int:
    """Spell rows[0] to rows[1] into `text`; return the length. `ids` maps label and word ranks to ids."""
    label_ids, word_ids = ids
    ranks, words = np.empty(_MOST_LABELS, np.int64), np.empty(_MOST_TOKENS, np.int64)
    end = 0
    for row in range(rows[0], rows[1]):
        labels = ranks[: _draw_labels(random, row, shape, ranks)]
        for rank in labels:
            end = _put(text, end, label_ids[rank], ord(","))
        text[end - 1] = ord(" ")
        tokens = min(1 + int(np.exp(random.normal(_LOG_TOKENS, _LOG_TOKENS_SPREAD))), _MOST_TOKENS)
        for token in range(tokens):
            words[token] = word_ids[_draw_word(random, labels, shape, seed)]
        due = _due(row, shape.words, shape.documents)
        if due >= 0:
            words[0] = due + 1
        words[:tokens].sort()
        first = 0
        for token in range(1, tokens + 1):
            if token == tokens or words[token] != words[first]:
                end = _put(text, _put(text, end, words[first], ord(":")), token - first, ord(" "))
                first = token
        text[end - 1] = ord("\n")
    return end


def generate(folder: Path, fraction: float, seed: int = 0, held_out: int = HELD_OUT_ROWS) -> None:
    """Write train.txt and test.txt, with ids from 1 in ascending order, as scikit-learn's reader demands."""
    shape = WIKIPEDIA_LARGE.scaled(fraction)
    random = np.random.default_rng(seed)
    ids = (random.permutation(shape.labels) + 1, random.permutation(shape.words) + 1)
    # Room for the longest rows possible; pages that are never touched cost nothing.
    text = np.empty(_BLOCK_ROWS * _LONGEST_ROW, np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    parts = {"train": (0, shape.documents), "test": (shape.documents, shape.documents + held_out)}
    for part, (first, last) in parts.items():
        partial = folder / f"{part}.partial"
        with open(partial, "wb") as file:
            for start in range(first, last, _BLOCK_ROWS):
                rows = (start, min(start + _BLOCK_ROWS, last))
                file.write(text[: _write_rows(random, rows, shape, seed, ids, text)])
        partial.replace(folder / f"{part}.txt")


def corpus(root: Path, fraction: float) -> Path:
    """The folder under `root` that holds this fraction with the default seed; written if missing."""
    folder = root / str(float(fraction))
    if not (folder / "test.txt").exists():
        generate(folder, fraction)
    return folder


def statistics(path: Path) -> dict[str, float]:
    """Counted from the file as scikit-learn reads it, independently of the generator."""
    from sklearn.datasets import load_svmlight_file
    from sklearn.preprocessing import MultiLabelBinarizer

    features, label_sets = load_svmlight_file(str(path), multilabel=True, dtype=np.float32)
    by_label = MultiLabelBinarizer(sparse_output=True).fit_transform(label_sets).T.tocsr().astype(np.float32)
    documents, labels = features.shape[0], by_label.shape[0]
    sizes = np.diff(by_label.indptr)
    return {
        "documents": documents,
        "labels": labels,
        "words": int(np.count_nonzero(np.bincount(features.indices))),
        "labels_per_document": by_label.nnz / documents,
        "words_per_document": features.nnz / documents,
        "largest_label": int(sizes.max()),
        "median_label": float(np.median(sizes)),
        "label_sets": len({tuple(sorted(row)) for row in label_sets}),
        "word_label_pairs": sum(
            (by_label[at : at + 20_000] @ features).nnz for at in range(0, labels, 20_000)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives train.txt and test.txt")
    parser.add_argument("--fraction", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--held-out", type=int, default=HELD_OUT_ROWS, help="rows of test.txt")
    parser.add_argument("--statistics", action="store_true", help="read train.txt back and print its shape")
    arguments = parser.parse_args()
    try:
        generate(arguments.folder, arguments.fraction, arguments.seed, arguments.held_out)
    except ValueError as error:
        parser.error(str(error))
    if arguments.statistics:
        print(json.dumps(statistics(arguments.folder / "train.txt"), indent=2))


if __name__ == "__main__":
    main()
