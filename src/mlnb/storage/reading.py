"""A model file's contents back to parts, every one checked."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from mlnb.arrays import Keys, Vectors
from mlnb.checked_arrays import CheckedArrays, DamageError, ascends, require
from mlnb.errors import ModelError, UsageError
from mlnb.jit.numerics import LANES
from mlnb.naive_bayes.counts import Counts, DerivedTable, count_unit, counts_add_up
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, Examples, Identities
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.table import MAX_COLUMNS, Table
from mlnb.ranking.candidates import Sources
from mlnb.ranking.exact import NO_EXACT_ANSWERS, ExactAnswers
from mlnb.ranking.network import Network, empty_network
from mlnb.ranking.ranker import Ensemble, Ranker, Softmax
from mlnb.ranking.source import Dimensions, Source
from mlnb.ranking.sources.embeddings import Embeddings
from mlnb.ranking.thresholds import THRESHOLDS, Outcome, Rule, Validation
from mlnb.reporting import log
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import NO_WHOLE_TEXTS, JournalMark, ModelState, Sizes, WholeTexts
from mlnb.storage import format_1
from mlnb.storage.container import read_container
from mlnb.storage.old_sources import find_source
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys
from mlnb.text.stemming import stemmer_fingerprint, stems_agree
from mlnb.text.terms import TOKENISER_VERSION
from mlnb.text.weighting import Weighting
from mlnb.vocabulary import NO_SUCCESSOR, ConceptScheme

_ANY = -math.inf
_MOST_DOCUMENTS = 2**50
# No document has a count of 0. BM25 could weigh it as NaN, which would spoil its cell's column.
_LEAST_COUNT = float(np.finfo(np.float32).smallest_subnormal)
_EXTENSIONS = {"blend", "competition", "label_biases", "corrections", "vocabulary", "derived"}
# Predictions and updated models keep these arrays, and must not depend on the file staying as it is.
_COPIED = re.compile(r"labels(\.names)?(\.offsets)?|(hierarchy|ranker|vocabulary)\..*")


class _TooNewError(Exception):
    """What a sound file has that this version does not know."""


def parts_from(content: memoryview, path: str) -> ModelState:
    try:
        arrays, metadata, version = read_container(content, path)
        if version == 1:
            arrays, metadata = format_1.upgraded(arrays, metadata)
        if (tokeniser := _field(metadata, "tokeniser_version", int)) != TOKENISER_VERSION:
            raise _TooNewError(f"version {tokeniser} of the tokeniser")
        if extensions := _field(metadata, "extensions", dict).keys() - _EXTENSIONS:
            raise _TooNewError(f"the extension {min(extensions)!r}")
        arrays |= {name: array.copy() for name, array in arrays.items() if _COPIED.fullmatch(name)}
        parts = _parts(CheckedArrays(arrays), metadata, version)
    except _TooNewError as unknown:
        raise ModelError(f"{path}: has {unknown}, which this mlnb does not know: upgrade mlnb") from None
    except DamageError as damage:
        raise ModelError(f"{path}: the model is damaged: {damage}") from None
    return _with_stemmer_checked(parts, path) if parts.settings.stem else parts


def _with_stemmer_checked(parts: ModelState, path: str) -> ModelState:
    """Warn if the installed stemmer is not the model's. If it is, a model without a fingerprint gains one."""
    language, counts = parts.settings.stem, parts.counts
    try:
        installed = stemmer_fingerprint(language)
    except UsageError:
        # Inspecting needs no stemmer, and predicting will say what is missing.
        return parts
    if parts.stemmer not in ("", installed) or (
        counts and not stems_agree(counts.words, counts.spellings, language)
    ):
        log.warning(
            f"{path}: the installed {language} stemmer differs from the one that the model was trained with,"
            " so some words will be missed: install that version of PyStemmer, or train again"
        )
        return parts
    return dataclasses.replace(parts, stemmer=installed) if counts else parts


def _field(metadata: Any, name: str, kind: type) -> Any:
    require(
        isinstance(metadata, dict) and type(metadata.get(name)) is kind,
        name,
        "is missing or of the wrong type",
    )
    require(kind is not float or abs(metadata[name]) < 1e18, name)
    require(kind is not int or 0 <= metadata[name] < 2**63, name)
    return metadata[name]


def _optional(metadata: Any, name: str, default: Any) -> Any:
    """A field that older files lack."""
    return _field(metadata, name, type(default)) if name in metadata else default


def _settings(values: dict[str, Any]) -> Settings:
    for name, value in values.items():
        if name not in DESCRIPTIONS:
            raise _TooNewError(f"the setting {name!r}")
        if (choices := DESCRIPTIONS[name].choices) and isinstance(value, str) and value not in choices:
            raise _TooNewError(f"the {name} {value!r}")
    try:
        return changed(Settings(), format_1.with_frozen_settings(values))
    except UsageError as error:
        raise DamageError(str(error)) from None


def _parts(arrays: CheckedArrays, metadata: Any, version: int) -> ModelState:
    # What a later version may have added comes first, since it may change the meaning of the rest.
    settings, entries = _settings(_field(metadata, "settings", dict)), _field(metadata, "sources", list)
    kinds, derived = list(map(_source_kind, entries)), _optional(metadata["extensions"], "derived", [])
    if unknown := [name for name in derived if name not in ("counts.words", "counts.table")]:
        raise _TooNewError(f"the derived array {unknown[0]!r}")
    require(bool(kinds) == settings.ranker, "the list of sources", "does not fit the settings")
    labels, pinned = arrays.strings("labels"), _field(metadata, "pinned", list)
    require(0 < len(labels) <= MAX_COLUMNS, "the number of labels")
    require(ascends(labels.offsets, strictly=True), "labels", "has an empty one")
    require(all(isinstance(name, str) for name in pinned), "pinned")
    require(metadata.get("input") in ("text", "features"), "input")
    sizes = Sizes(*(_field(_field(metadata, "sizes", dict), name, int) for name in Sizes._fields))
    index, parents = _index(arrays, metadata, len(labels)), arrays.strings("hierarchy.parents")
    ids = arrays.strings("documents.ids") if settings.ranker else None
    dimensions = Dimensions.unpatched(len(index.idf), len(labels), len(ids or ()))
    try:
        sources = Sources(
            _source(kind, entry, arrays, dimensions) for kind, entry in zip(kinds, entries, strict=True)
        )
    except ValueError as error:
        raise DamageError(str(error)) from None
    vectors = next((each.documents.vectors for each in sources.members if isinstance(each, Embeddings)), None)
    require((vectors is None) == (not settings.encoder), "the encoder", "does not fit the list of sources")
    require(vectors is None or metadata["input"] == "text", "the encoder", "does not fit the input")
    counts = None
    if not _field(metadata, "slim", bool):
        words = index.vocabulary.keys if "counts.words" in derived else arrays.keys("counts.words")
        examples = None if ids is None else _examples(arrays, ids, len(words), len(labels), vectors)
        counts = _counts(arrays, words, labels, examples, sizes, settings, "counts.table" in derived)
    return ModelState(
        settings,
        frozenset(pinned),
        metadata["input"] == "text",
        sizes,
        labels,
        arrays.strings("labels.names", len(labels)) if "labels.names" in arrays else None,
        Hierarchy(parents, arrays.strings("hierarchy.children", len(parents))),
        index,
        counts,
        sources,
        None if ids is None else _ranker(arrays, metadata, len(sources.features), len(labels)),
        ids,
        _field(metadata, "stemmer", str),
        version,
        _exact_answers(arrays, len(labels)) if "corrections" in metadata["extensions"] else NO_EXACT_ANSWERS,
        0 if ids is None else _optional(metadata["ranker"], "fitted_at", 0),
        _whole_texts(arrays) if "whole_texts" in arrays or "whole_texts.keys" in arrays else NO_WHOLE_TEXTS,
        _journal_mark(metadata["journal"]) if "journal" in metadata else None,
        _validation(metadata["validation"]) if "validation" in metadata else None,
        _scheme(arrays, metadata["extensions"]["vocabulary"])
        if "vocabulary" in metadata["extensions"]
        else None,
        frozenset(arrays.strings("labels.dropped") if "labels.dropped" in arrays else ()),
        _text_columns(metadata.get("text_columns", [])),
    )


def _text_columns(names: Any) -> tuple[str, ...]:
    require(isinstance(names, list) and all(isinstance(name, str) for name in names), "text_columns")
    return tuple(names)


def _exact_answers(arrays: CheckedArrays, label_count: int) -> ExactAnswers:
    keys = arrays.keys("corrections.keys")
    return ExactAnswers(keys, *arrays.lists("corrections.labels", len(keys), label_count))


def _whole_texts(arrays: CheckedArrays) -> WholeTexts:
    keys = arrays.keys("whole_texts.keys")
    return WholeTexts(keys, arrays.strings("whole_texts", len(keys)))


def _scheme(arrays: CheckedArrays, fields: Any) -> ConceptScheme:
    uris, tags = arrays.strings("vocabulary.uris"), _field(fields, "languages", list)
    require(len(uris) and np.diff(uris.offsets).min() > 0, "vocabulary.uris", "has an empty one")
    require(all(isinstance(tag, str) for tag in tags), "languages")
    return ConceptScheme(
        uris,
        arrays.numbers("vocabulary.successors", np.int32, len(uris), NO_SUCCESSOR, len(uris)),
        arrays.strings("vocabulary.notations", len(uris)),
        {tag: arrays.strings(f"vocabulary.preferred.{at}", len(uris)) for at, tag in enumerate(tags)},
        _field(fields, "language", str),
        arrays.strings("vocabulary.names", len(uris)),
        _field(fields, "closed", bool),
    )


def _validation(fields: Any) -> Validation:
    sizes = [_field(fields, name, int) for name in ("documents", "true_labels", "first_right")]
    rows = [_field(fields, "by_rule", list), *_field(fields, "by_threshold", list)]
    require(sizes[0] and len(rows) == 1 + len(THRESHOLDS), "validation")
    require(all(isinstance(row, list) and len(row) == len(Outcome._fields) for row in rows), "validation")
    require(all(type(count) is int and 0 <= count < 2**63 for row in rows for count in row), "validation")
    by_rule, *by_threshold = map(Outcome._make, rows)
    require(all(each.right <= each.given for each in by_threshold), "validation")
    return Validation._make([_field(fields, "on_dev", bool), *sizes, by_rule, by_threshold])


def _journal_mark(mark: Any) -> JournalMark:
    return _field(mark, "id", str), _field(mark, "entry", int)


def _index(arrays: CheckedArrays, metadata: Any, label_count: int) -> Index:
    words, sets = arrays.keys("words.keys"), arrays.keys("sets.keys")
    idf = arrays.floats("words.idf", len(words))
    return Index(
        SortedKeys.of(words),
        idf,
        arrays.floats("words.background", len(words)),
        arrays.floats("words.mass", len(words)),
        arrays.postings("postings", len(words), label_count),
        arrays.floats("labels.mass", label_count),
        arrays.floats("labels.norms", label_count),
        arrays.numbers("labels.counts", np.int64, label_count, 0, _MOST_DOCUMENTS),
        SortedKeys.of(sets),
        arrays.floats("sets.shares", len(sets)),
        arrays.floats("sets.size_shares"),
        max(int(np.count_nonzero(idf)), 1),
        max(_optional(metadata, "document_mass", 0.0), 0.0),
    )


def _source_kind(entry: Any) -> type[Source]:
    name, version = _field(entry, "name", str), _field(entry, "version", int)
    if (kind := find_source(name, version)) is None:
        raise _TooNewError(f"version {version} of the source of evidence {name!r}")
    if unknown := _field(entry, "parameters", dict).keys() - kind.defaults.keys():
        raise _TooNewError(f"the parameter {min(unknown)!r} of the source {name!r}")
    require(_field(entry, "features", list) == kind.features(), f"the source {name}", "has other features")
    return kind


def _source(kind: type[Source], entry: Any, arrays: CheckedArrays, dimensions: Dimensions) -> Source:
    parameters = {
        name: _field(entry["parameters"], name, type(value)) for name, value in kind.defaults.items()
    }
    try:
        return kind.from_arrays(arrays.within(f"sources.{kind.name}."), dimensions, parameters)
    except DamageError as damage:
        raise DamageError(f"in the source {kind.name}, {damage}") from None


def _network(arrays: CheckedArrays, name: str, metadata: Any, width: int) -> Network:
    output = arrays.floats(f"{name}.output_weights", low=_ANY)
    require(len(output) % LANES == 0, f"{name}.output_weights")
    return Network(
        arrays.floats(f"{name}.hidden_weights", width, len(output), low=_ANY),
        output,
        _field(metadata, "output_bias", float),
        arrays.floats(f"{name}.lowest", width, low=_ANY),
        arrays.floats(f"{name}.highest", width, low=_ANY),
    )


def _ranker(arrays: CheckedArrays, metadata: Any, width: int, label_count: int) -> Ranker:
    fitted, extensions = _field(metadata, "ranker", dict), metadata["extensions"]
    ranker = Ranker(
        _network(arrays, "ranker", fitted, width),
        Rule(*(_field(fitted, name, float) for name in Rule._fields)),
        _field(fitted, "documents", int),
        Ensemble(empty_network(width)),
    )
    if not extensions.keys() - {"corrections", "vocabulary", "derived"}:
        return ranker._replace(ranks_all_together=True)
    blend, competition = _field(extensions, "blend", dict), _field(extensions, "competition", dict)
    if "label_biases" in extensions:
        ranker = ranker._replace(label_biases=arrays.floats("ranker.label_biases", label_count, low=_ANY))
    starting = _network(arrays, "ranker.starting", blend, width)
    return ranker._replace(
        ensemble=Ensemble(starting, _field(blend, "share", float), _field(blend, "longest", int)),
        softmax=Softmax(*(_field(competition, name, kind) for name, kind in Softmax.__annotations__.items())),
    )


def _examples(
    arrays: CheckedArrays, ids: Strings, word_count: int, label_count: int, vectors: Vectors | None
) -> Examples:
    offsets, words = arrays.lists("documents.words", len(ids), word_count)
    return Examples(
        offsets,
        words,
        arrays.numbers("documents.counts", np.float32, len(words), _LEAST_COUNT, math.inf),
        *arrays.lists("documents.labels", len(ids), label_count),
        arrays.plain("documents.hashes", np.uint64, len(ids)),
        ids,
        arrays.strings("documents.snippets", len(ids)),
        vectors,
        _identities(arrays, len(ids)),
    )


def _counts(
    arrays: CheckedArrays,
    words: Keys,
    labels: Strings,
    examples: Examples | None,
    sizes: Sizes,
    settings: Settings,
    is_derived: bool,
) -> Counts:
    table: Table | DerivedTable
    if not is_derived:
        table = arrays.table("counts.table", len(words), len(labels))
    elif examples is not None and len(examples.hashes) == sizes.documents and counts_add_up(settings):
        table = DerivedTable(examples, Weighting.of(settings), count_unit(settings), len(words), len(labels))
    else:
        raise DamageError("counts.table cannot be derived")
    set_documents = arrays.numbers("counts.set_documents", np.int64, None, 1, sizes.documents + 1)
    require(set_documents.sum() == sizes.documents < _MOST_DOCUMENTS, "counts.set_documents")
    return Counts(
        words,
        arrays.strings("counts.spellings", len(words)),
        arrays.numbers("counts.frequencies", np.int64, len(words), 0, sizes.documents + 1),
        labels,
        table,
        LabelSets(*arrays.lists("counts.sets", len(set_documents), len(labels)), set_documents),
        examples,
        sizes.pruned_counts,
        is_derived,
    )


def _identities(arrays: CheckedArrays, count: int) -> Identities | None:
    if not any(f"documents.{name}" in arrays for name in Identities._fields):
        return None
    return Identities(
        arrays.plain("documents.id_keys", np.uint64, count),
        arrays.plain("documents.text_keys", np.uint64, count),
        arrays.numbers("documents.flags", np.uint8, count, 0, int(GIVEN_ID | CORRECTION) + 1),
    )
