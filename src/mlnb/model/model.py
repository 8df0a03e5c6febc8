"""The Model class, and the functions that make one."""

import dataclasses
import functools
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

from mlnb.errors import UsageError
from mlnb.files import FilePath, is_stream
from mlnb.io.batches import batches
from mlnb.io.column_names import ColumnNames, Names, index_of
from mlnb.io.lists import lone_text
from mlnb.model.describing import rule_in_words, validation_facts, vocabulary_facts
from mlnb.model.explanations import explanations_of
from mlnb.model.journalled import prepare_to_save, with_journal
from mlnb.model.learning import configuration_of, merge_parts, train_parts
from mlnb.model.predictor import Predictor
from mlnb.model.requests import Request, RequestParser
from mlnb.model.updating import edit_of, target_of, under_its_vocabulary, updated, with_target
from mlnb.naive_bayes.answers import Selection
from mlnb.predictions import Explanation, PredictionBatch, Predictions
from mlnb.ranking.thresholds import report_threshold
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import Config, Settings
from mlnb.state import ModelState
from mlnb.storage.container import FORMAT_VERSION, write_container
from mlnb.storage.journal import journal_of, read_on
from mlnb.storage.model_file import Origin, read_model_file, write_model_file
from mlnb.storage.reading import parts_from
from mlnb.storage.writing import arrays_of, metadata_of
from mlnb.threads import thread_count
from mlnb.update.snapshot import Snapshot

# Some documents, their predictions and, if asked for, their explanations.
Predicted = tuple[Documents, PredictionBatch, list[list[Explanation]] | None]


class Model:
    """A trained model, from `train`, `load` or `merge`. It never changes, so threads can share it.

    >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
    >>> model.labels
    ('fish', 'tree')
    """

    def __init__(
        self, parts: ModelState | Snapshot, files: Origin | None = None, threads: int | None = None
    ) -> None:
        # Whatever reads the snapshot's arrays must check the files first.
        self._snapshot = parts if isinstance(parts, Snapshot) else Snapshot(parts)
        self._files, self._threads, overlay = files or Origin(), threads, self._snapshot.overlay
        self._predictor, self._requests = Predictor(overlay, self._files), RequestParser(overlay, self._files)

    @property
    def _parts(self) -> ModelState:
        """All in one piece. After small updates that takes a compaction, the first time."""
        if not self._snapshot.pending:
            return self._snapshot.live
        with self._files.checked():
            return self._snapshot.compacted(thread_count(self._threads)).live

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """Every label that can be predicted, sorted."""
        return tuple(self._snapshot.overlay.labels.sorted)

    @property
    def settings(self) -> Settings:
        """The settings, with the values that calibration found."""
        return self._snapshot.live.settings

    def predict(
        self,
        documents: Any,
        *,
        text_column: Names = None,
        id_column: str | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        only: Any = None,
        exclude: Any = None,
        language: str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> Predictions:
        """Each document's labels, best first.

        `documents` is a collection of texts, a sparse matrix, a table, a Path or the result of `mlnb.read`.
        The answer is the model's chosen set; `top_k` and `threshold` give the best few, or all that score so
        much, instead. `only` and `exclude` are collections of labels, each standing for its subtree too.
        `language` asks for the names in another of the vocabulary's languages.
        `settings` are those of the decoder, such as `min_labels` and `max_labels`.

        >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
        >>> [each.labels for each in model.predict(["an old oak", "a pike"])]
        [['tree'], ['fish']]
        """
        if settings:
            _refuse_internal_options(settings)
        request = self._requests.parse(top_k, threshold, only, exclude, threads, language, **settings)
        if (
            text_column is None
            and id_column is None
            and type(documents) is list
            and documents
            and type(documents[0]) is str
        ):
            # The commonest input is told first, since looking for tables would slow one text down.
            if len(documents) == 1:
                return Predictions(self._predictor.answer_one(lone_text(documents[0]), request))
            return Predictions(_all_predictions(self, documents, request))
        named = ColumnNames(text_column, id=id_column).of_unlabelled(documents, model_text_columns(self))
        return Predictions(_all_predictions(self, named, request), index_of(documents))

    def explain(self, text: Any, **options: Any) -> list[Explanation]:
        """Why `predict`, with the same options, gives each of its labels to one text (or one sparse row).

        >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
        >>> (why,) = model.explain("an old Oak")
        >>> why.label, why.words[0].word, why.neighbours[0].snippet
        ('tree', 'Oak', 'oak bark')
        """
        _refuse_internal_options(options)
        documents = [text] if isinstance(text, str) else text
        rows = [
            row
            for *_, piece in predict_batches(self, documents, explain=True, **options)
            for row in piece or ()
        ]
        if len(rows) != 1:
            raise UsageError(f"explain takes one text, not {len(rows):,}")
        return rows[0]

    def update(
        self,
        documents: Any = None,
        labels: Any = None,
        *,
        text_column: Names = None,
        label_column: Names = None,
        id_column: str | None = None,
        replace: bool = False,
        forget: Any = (),
        dev: Any = None,
        label_names: Any = None,
        drop_labels: Iterable[str] = (),
        merge_labels: Any = (),
        hierarchy: Any = None,
        vocabulary: FilePath | None = None,
        language: str | None = None,
        precision: float | None = None,
        threshold: float | None = None,
        threads: int | None = None,
    ) -> "Model":
        """A new model that has also learnt these documents and names. This one stays as it is.

        With `replace` the documents are corrections: each replaces those with its id, or else with its text,
        and that text then gets exactly these labels. `forget` is a collection of ids, or the Path of a file
        of them. `merge_labels` maps old labels to new ones. `dev` gives documents to calibrate anew on.
        `vocabulary` is a first or a newer one, and `language` picks its names.
        `precision` or `threshold` changes the setting of that name.
        A few documents take milliseconds, whatever the model's size.

        >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
        >>> model.update(["robin song"], [["bird"]]).labels
        ('bird', 'fish', 'tree')
        >>> model.update(["pike fin"], [["fish", "lake"]], replace=True).predict(["Pike fin"])[0].scores
        [1.0, 1.0]
        """
        files, count, snapshot = self._files, thread_count(threads), self._snapshot
        columns, remembered = ColumnNames(text_column, label_column, id_column), model_text_columns(self)
        documents, dev = columns.of(documents, labels, remembered), columns.of_dev(dev, remembered)
        target = target_of(snapshot.live, precision, threshold, has_dev=dev is not None)
        with files.checked():
            edit = edit_of(
                snapshot,
                documents,
                labels,
                count,
                replace=replace,
                forget=forget,
                dev=dev,
                label_names=label_names,
                drop_labels=drop_labels,
                merge_labels=merge_labels,
                hierarchy=hierarchy,
                vocabulary=vocabulary,
                language=language,
            )
            if target is None or not edit.is_empty:
                snapshot, changes = updated(snapshot, edit, count, files.check)
                log.info(changes.summary())
            if target is not None:
                snapshot = Snapshot(with_target(snapshot.compacted(count).live, target))
        if target is not None or snapshot.live.validation is not self._snapshot.live.validation:
            report_threshold(snapshot.live.settings, snapshot.live.validation)
        return Model(snapshot if snapshot.pending else snapshot.live, Origin([files]), threads)

    def slim(self) -> "Model":
        """A smaller model with the same answers. It cannot be updated or merged, and shows no snippets.

        >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
        >>> model.slim().predict(["an oak"]) == model.predict(["an oak"])
        True
        """
        self._files.check()
        return Model(self._parts.slim(), self._files)

    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Whatever happens, `path` holds either the old file or the whole new one.

        Unless `force`, only a model or an empty file is replaced, and the file that this model came from
        only if nobody else has changed it since. If `mlnb update` is at work on it, this waits for its end.

        >>> mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]]).save("nature.mlnb")
        """
        parts = self._parts
        then = None if is_stream(path) else prepare_to_save(Snapshot(parts), path)
        with write_model_file(path, self._files, force, then) as file:
            write_container(file, arrays_of(parts), metadata_of(parts))

    def describe(self) -> dict[str, Any]:
        """Sizes, held-out scores, the rule for sets, the sources and the settings, ready for JSON.

        >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
        >>> model.describe()["documents"]
        2
        """
        self._files.check()
        parts = self._parts
        return {
            "preset": parts.settings.preset,
            "input": "text" if parts.is_text else "features",
            "documents": parts.sizes.documents,
            "labels": len(parts.labels),
            "words": len(parts.index.idf),
            "counts": parts.sizes.counts,
            "pruned_counts": parts.sizes.pruned_counts,
            "postings": len(parts.index.postings.entries),
            "bytes": sum(array.nbytes for array in arrays_of(parts).values()),
            "slim": parts.counts is None,
            "format_version": parts.format_version or FORMAT_VERSION,
            "validation": validation_facts(parts),
            "rule": rule_in_words(parts),
            "languages": parts.languages,
            "vocabulary": vocabulary_facts(parts),
            "sources": [source.name for source in parts.sources.members],
            "settings": dataclasses.asdict(parts.settings),
        }

    def __repr__(self) -> str:
        parts = self._snapshot.live
        sizes = f"{self._snapshot.label_count:,} labels from {parts.sizes.documents:,} documents"
        return f"<mlnb.Model {parts.settings.preset}: {sizes}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # As the model file, so that a pickle outlives changes to the classes inside.
        file = io.BytesIO()
        with self._files.checked():
            write_container(file, arrays_of(self._parts), metadata_of(self._parts))
        return _unpickle, (file.getvalue(),)

    def __copy__(self) -> "Model":
        return Model(self._snapshot, self._files, self._threads)

    def __deepcopy__(self, _memo: Any) -> "Model":
        return self.__copy__()


def _refuse_internal_options(options: dict[str, Any]) -> None:
    """`predict_batches` would take these as its own arguments."""
    for name in ("labels", "purpose", "explain"):
        if name in options:
            raise UsageError(f"unknown setting {name!r}")


def _unpickle(content: bytes) -> Model:
    """The model in a pickle's bytes. Saved pickles name this function, so it must stay here."""
    return Model(parts_from(memoryview(bytearray(content)), "the pickled model"))


def train(
    documents: Any = None,
    labels: Any = None,
    *,
    text_column: Names = None,
    label_column: Names = None,
    id_column: str | None = None,
    preset: str | None = None,
    dev: Any = None,
    label_names: Any = None,
    hierarchy: Any = None,
    vocabulary: FilePath | None = None,
    closed_vocabulary: bool = False,
    config: Config | None = None,
    threads: int | None = None,
    **settings: Any,
) -> Model:
    """Learn from files or tables, or from texts (or a sparse matrix) and their labels.

    `text_column`, `label_column` and `id_column` name their columns, as in `read`.
    `dev` is a file or a (texts, labels) pair; it fits thresholds and calibration, and is not counted.
    `label_names` is a file or a mapping, `hierarchy` a file or (parent, child) pairs. `vocabulary` is a
    file of SKOS or of Annif's; with `closed_vocabulary` other labels are refused. With names, there need be
    no documents. Settings come from `preset` (by default "accurate"), then `config` (a TOML file,
    the result of `tune`, or a `Settings`), then `settings`.

    >>> mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish", "lake"]], preset="fast")
    <mlnb.Model fast: 3 labels from 2 documents>
    """
    configuration = configuration_of(
        preset, label_names, hierarchy, config, settings, vocabulary, closed_vocabulary
    )
    documents, dev = ColumnNames(text_column, label_column, id_column).of_training(documents, labels, dev)
    return Model(train_parts(documents, labels, configuration, dev, thread_count(threads)))


def load(path: FilePath, *, mmap: bool = False) -> Model:
    """Open a model file, after checking all of it, with any corrections that a server has in its journal.

    With `mmap` the file is mapped and not copied, so that processes share its memory. It must then be
    replaced only by renaming: overwriting it, as `cp` does, may kill the process.

    >>> mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]]).save("nature.mlnb")
    >>> mlnb.load("nature.mlnb")
    <mlnb.Model accurate: 2 labels from 2 documents>
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a model, not {type(path).__name__}")
    journal = read_on(journal_of(path))
    content, files = read_model_file(path, mmap)
    snapshot = Snapshot(parts_from(content, os.fspath(path)))
    return Model(with_journal(snapshot, journal, thread_count(None)), files)


def merge(models: Iterable[Model | FilePath], *, dev: Any = None, threads: int | None = None) -> Model:
    """One model from several, or from their files. What was fitted comes from the largest, or from `dev`.

    >>> trees, fish = mlnb.train(["oak bark"], [["tree"]]), mlnb.train(["pike fin"], [["fish"]])
    >>> mlnb.merge([trees, fish]).labels
    ('fish', 'tree')
    """
    if isinstance(models, Model | str | bytes | os.PathLike) or not isinstance(models, Iterable):
        raise UsageError("merge takes a collection of models")
    loaded = [model if isinstance(model, Model) else load(model) for model in models]
    files = Origin(model._files for model in loaded)
    with files.checked():
        parts = merge_parts([model._parts for model in loaded], dev, thread_count(threads), files.check)
        if parts.scheme is not None:
            parts = under_its_vocabulary(parts, thread_count(threads))
    return Model(parts, files)


def model_text_columns(model: Model) -> tuple[str, ...]:
    return model._snapshot.live.text_columns


def predict_batches(
    model: Model,
    documents: Any,
    labels: Any = None,
    *,
    purpose: Any = "predict",
    explain: bool = False,
    **options: Any,
) -> Iterator[Predicted]:
    """`Model.predict` as a stream, in constant memory."""
    request = model._requests.parse(**options)
    if labels is None:
        documents = ColumnNames().of_unlabelled(documents, model_text_columns(model))
    return _predicted(model, batches(documents, labels, purpose=purpose), request, explain)


def _predicted(
    model: Model, documents: Iterable[Documents], request: Request, explain: bool
) -> Iterator[Predicted]:
    predictor, overlay = model._predictor, model._snapshot.overlay

    def work(piece: Documents) -> Predicted:
        judged = predictor.decide(piece, request)
        predictions, places = predictor.select(
            piece, judged, request.selection, request.allowed, request.language
        )
        reasons = explanations_of(overlay, piece, judged, predictions, places) if explain else None
        return piece, predictions, reasons

    return predictor.in_pieces(work, documents, request)


def predict_at_once(model: Model, documents: Any, **options: Any) -> PredictionBatch:
    return _all_predictions(model, documents, model._requests.parse(**options))


def _all_predictions(model: Model, documents: Any, request: Request) -> PredictionBatch:
    stream = _predicted(model, batches(documents, purpose="predict"), request, False)
    if pieces := [predictions for _, predictions, _ in stream]:
        return PredictionBatch.join(pieces)
    table = model._predictor.labels
    return PredictionBatch.empty(table.sorted, table.shown_in(request.language), table.notations)


def decode_batches(
    model: Model, documents: Any, labels: Any = None, *, top_k: int, **options: Any
) -> Iterator[tuple[Documents, PredictionBatch, PredictionBatch]]:
    """Labelled documents, each batch with its chosen sets and its rankings."""
    predictor = model._predictor
    request = model._requests.parse(**options)._replace(top_k=top_k)

    def work(piece: Documents) -> tuple[Documents, PredictionBatch, PredictionBatch]:
        judged = predictor.decide(piece, request)
        sets, rankings = (
            predictor.select(piece, judged, selection, request.allowed)[0]
            for selection in (request.selection, Selection(False, 0.0, 0, top_k))
        )
        return piece, sets, rankings

    return predictor.in_pieces(work, batches(documents, labels, purpose="evaluate"), request)
