"""mlnb at work on tiny generated data, so that it calls every kernel with every type of argument.

Only a worker runs this: some scenes replace parts of mlnb for their duration. It must need no extra.
"""

import functools
import io
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest import mock

import numpy as np

from mlnb.arrays import Floats
from mlnb.evaluation.audit import audit
from mlnb.evaluation.evaluator import evaluate
from mlnb.evaluation.pick import pick
from mlnb.io.corpus import read
from mlnb.io.writers import Writer
from mlnb.model import Model, load, merge, predict_batches, train, updating
from mlnb.ranking import sources
from mlnb.settings import PRESETS
from mlnb.text import encoder
from mlnb.training.splitter import split
from mlnb.training.tuning.tuner import tune

_TOPICS = ["bread dough", "river fish", "green tea", "leek soup", "goat cheese", "crème brûlée"]
_NAMES = {str(label): name for label, name in enumerate(_TOPICS)}
_HIERARCHY = [("0", "1"), ("0", "2"), ("3", "4")]
# Enough for a ranker to be fitted on held-out documents.
_DOCUMENTS = 400


def _write_documents(stem: Path, count: int, numbered: bool = False) -> Path:
    draw, lines = random.Random(0), []
    for _ in range(count):
        labels = draw.sample(list(_NAMES), draw.choice([1, 1, 2]))
        numbers = sorted(
            {int(draw.choice(labels)) * 30 + draw.randrange(1, 60) for _ in range(draw.randrange(5, 40))}
        )
        if numbered:
            lines.append(f"{','.join(labels)} {' '.join(f'{number}:1' for number in numbers)}\n")
        else:
            words = [_NAMES[draw.choice(labels)], *(f"recipe{chr(97 + n % 26)}{n // 26}" for n in numbers)]
            lines.append(f"{' '.join(words)}\t{' '.join(labels)}\n")
    path = stem.with_suffix(".svm" if numbered else ".tsv")
    path.write_text("".join(lines), encoding="utf-8")
    return path


def _predict(model: Model, file: Path) -> None:
    few = ["Fihs with brûlée and leeks, unheardof", "", "oak"] if file.suffix == ".tsv" else read(file)
    ways: list[dict[str, Any]] = [{}, {"top_k": 100}, {"only": ["1"], "threshold": 0.5, "explain": True}]
    for options in ways:
        for batch in predict_batches(model, few, threads=1, **options):
            Writer(io.BytesIO(), "jsonl", explain="explain" in options).write(*batch)


def _reloaded(model: Model, path: Path) -> Model:
    model.save(path)
    return load(path)


def _corrected(model: Model, file: Path) -> Iterator[Model]:
    # A model as small as this would be rebuilt, and get no overlay.
    with mock.patch.object(updating, "_TINY", 0):
        # A long text is copied by a kernel of its own.
        texts, labels = ["Oak bark and fish", "leek " * 2000], [["tree", "1"], ["3"]]
        yield (model := model.update(texts, labels, label_names={"tree": "oak tree"}, threads=1))
        if model.settings.ranker:
            texts[1] = file.read_text(encoding="utf-8").partition("\t")[0]
            yield (model := model.update(texts, [["2"], ["2"]], replace=True, threads=1))
    yield _reloaded(model, file.with_name("corrected.mlnb"))


def _life_of_a_model(folder: Path, numbered: bool = False, **settings: Any) -> None:
    file = _write_documents(folder / "train", _DOCUMENTS, numbered)
    few = _write_documents(folder / "few", 5, numbered)
    fresh = train(file, label_names=_NAMES, hierarchy=_HIERARCHY, threads=1, **settings)
    loaded = _reloaded(fresh, folder / "model.mlnb")
    models = [
        fresh,
        loaded,
        _reloaded(loaded.slim(), folder / "slim.mlnb"),
        merge([loaded, fresh], threads=1),
        loaded.update(few, drop_labels=["5"], merge_labels=[("4", "3")], threads=1),
        *(() if numbered else _corrected(loaded, file)),
    ]
    for model in models:
        _predict(model, few)
    evaluate(loaded, few, against=fresh, per_label=True, threads=1)
    pick(loaded, few, n=3, threads=1)


def _other_work(folder: Path) -> None:
    file, few = _write_documents(folder / "train", _DOCUMENTS), _write_documents(folder / "few", 20)
    split(file, folder / "parts")
    audit(file, threads=1)
    _predict(train(label_names=_NAMES, threads=1), few)
    unusual: dict[str, Any] = {"precision": 0.5, "stem": "english", "parent_smoothing": 1, "max_counts": 100}
    _predict(train(file, dev=few, hierarchy=_HIERARCHY, threads=1, **unusual), few)
    tune(file, dev=few, trials=2, threads=1)
    # This search goes by proxy.
    tune(file, dev=few, preset="paper", search=["max_counts", "label_weight"], trials=2, threads=1)


def _with_old_sources(folder: Path) -> None:
    """Models of earlier releases have the versions of the sources that were current then."""
    for entry in sources.REGISTRY:
        if resolve_name(entry) not in sources.current_sources():
            with mock.patch.object(sources, "REGISTRY", [*sources.REGISTRY, entry]):
                _life_of_a_model(folder)


class _HashingEncoder(encoder.Encoder):
    """Gives vectors of a real encoder's type, without PyTorch or a download."""

    def _run(self, texts: Sequence[str], are_names: bool, threads: int) -> Floats:
        vectors = np.zeros((len(texts), 64), np.float32)
        for row, text in enumerate(texts):
            vectors[row, [zlib.crc32(word.encode()) % 64 for word in text.split()]] = 1
        return vectors


def _with_an_encoder(folder: Path, preset: str) -> None:
    with mock.patch.object(encoder, "_loaded", return_value=_HashingEncoder(None, 128)):
        _life_of_a_model(folder, preset=preset, encoder="rehearsal")


# Each takes an empty folder.
SCENES: dict[str, Callable[[Path], None]] = {
    **{preset: functools.partial(_life_of_a_model, preset=preset) for preset in PRESETS},
    **{
        f"{preset} with numbered features": functools.partial(_life_of_a_model, numbered=True, preset=preset)
        for preset in PRESETS
    },
    **{
        f"{preset} with an encoder": functools.partial(_with_an_encoder, preset=preset)
        for preset, settings in PRESETS.items()
        if settings.ranker
    },
    "old sources": _with_old_sources,
    "other work": _other_work,
}
