"""A model file's contents back to parts, every one checked."""

import math
import re
from typing import Any

import numpy as np

from mlnb.counting.counts import Counts
from mlnb.counting.examples import Examples
from mlnb.counting.label_sets import LabelSets
from mlnb.counting.table import MAX_COLUMNS
from mlnb.documents import Strings
from mlnb.errors import ModelError, UsageError
from mlnb.index.hierarchy import Hierarchy
from mlnb.index.labels import Index
from mlnb.ranking.columns import COLUMN_COUNT
from mlnb.ranking.evidence import Sources
from mlnb.ranking.head import Head
from mlnb.ranking.names import NameIndex
from mlnb.ranking.neighbours import Neighbours
from mlnb.ranking.network import Network
from mlnb.ranking.ranker import Ranker
from mlnb.ranking.rule import Rule
from mlnb.runtime.numerics import LANES
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.storage.checks import CheckedArrays, require
from mlnb.storage.container import DamageError, read_container
from mlnb.text.terms import TOKENISER_VERSION
from mlnb.text.vocabulary import SortedKeys
from mlnb.training.parts import Parts, Sizes

_ANY = -math.inf
_MOST_DOCUMENTS = 2**50
# Predictions and updated models keep these arrays, and must not depend on the file staying as it is.
_COPIED = re.compile(r"labels(\.names)?(\.offsets)?|(hierarchy|ranker)\..*")


def parts_from(content: memoryview, source: str) -> Parts:
    try:
        arrays, facts = read_container(content, source)
        if _fact(facts, "tokeniser_version", int) != TOKENISER_VERSION:
            raise ModelError(
                f"{source}: was made with a tokeniser that this mlnb does not have: upgrade mlnb"
            )
        arrays |= {name: array.copy() for name, array in arrays.items() if _COPIED.fullmatch(name)}
        return _parts(CheckedArrays(arrays), facts, source)
    except DamageError as damage:
        raise ModelError(f"{source}: the model is damaged: {damage}") from None


def _fact(facts: Any, name: str, kind: type) -> Any:
    require(
        isinstance(facts, dict) and type(facts.get(name)) is kind, name, "is missing or of the wrong type"
    )
    require(kind is not float or abs(facts[name]) < 1e18, name)
    require(kind is not int or 0 <= facts[name] < 2**63, name)
    return facts[name]


def _settings(facts: Any, source: str) -> Settings:
    values = _fact(facts, "settings", dict)
    if unknown := sorted(set(values) - set(DESCRIPTIONS)):
        raise ModelError(
            f"{source}: has the setting {unknown[0]!r}, which this mlnb does not know: upgrade mlnb"
        )
    try:
        # A setting added later must default to what models without it did.
        return changed(Settings(), values)
    except UsageError as error:
        raise DamageError(str(error)) from None


def _parts(arrays: CheckedArrays, facts: Any, source: str) -> Parts:
    settings, labels, pinned = (
        _settings(facts, source),
        arrays.strings("labels"),
        _fact(facts, "pinned", list),
    )
    require(0 < len(labels) <= MAX_COLUMNS, "the number of labels")
    require(np.diff(labels.offsets).min() > 0, "labels", "has an empty one")
    require(all(isinstance(name, str) for name in pinned), "pinned")
    require(facts.get("input") in ("text", "features"), "input")
    sizes = Sizes(*(_fact(_fact(facts, "sizes", dict), name, int) for name in Sizes._fields))
    index, parents = _index(arrays, len(labels)), arrays.strings("hierarchy.parents")
    ids = arrays.strings("documents.ids") if settings.ranker else None
    return Parts(
        settings,
        frozenset(pinned),
        facts["input"] == "text",
        sizes,
        labels,
        arrays.strings("labels.names", len(labels)) if "labels.names" in arrays else None,
        Hierarchy(parents, arrays.strings("hierarchy.children", len(parents))),
        index,
        None if _fact(facts, "slim", bool) else _counts(arrays, labels, ids, sizes),
        None if ids is None else _sources(arrays, len(index.idf), len(labels), len(ids)),
        None if ids is None else _ranker(arrays, _fact(facts, "ranker", dict)),
        ids,
    )


def _index(arrays: CheckedArrays, label_count: int) -> Index:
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
    )


def _sources(arrays: CheckedArrays, word_count: int, label_count: int, document_count: int) -> Sources:
    folded, stems = arrays.strings("names.folded"), arrays.keys("names.stems")
    names = NameIndex.of(
        arrays.offsets("names.by_label", label_count, len(folded)),
        folded,
        SortedKeys.of(stems),
        arrays.postings("names.postings", len(stems), len(folded)),
        arrays.floats("names.reliability", len(folded), low=_ANY),
    )
    head_words = arrays.numbers("head.words", np.int32, None, 0, word_count)
    head_labels = arrays.numbers("head.labels", np.int32, None, 0, label_count)
    require(np.all(np.diff(head_words) > 0) and np.all(np.diff(head_labels) > 0), "head", "is out of order")
    width = -(-len(head_labels) // LANES) * LANES
    weights = arrays.plain("head.weights", np.int8, len(head_words) + 1, width)
    parents = arrays.numbers("labels.parents", np.int32, None, -1, label_count)
    require(len(parents) in (0, label_count), "labels.parents")
    return Sources(
        Neighbours(
            arrays.postings("neighbours.postings", word_count, document_count),
            arrays.postings("neighbours.labels", document_count, label_count),
        ),
        names,
        Head.of(
            head_words, head_labels, weights, arrays.floats("head.scales", width), word_count, label_count
        ),
        parents,
    )


def _ranker(arrays: CheckedArrays, facts: Any) -> Ranker:
    output = arrays.floats("ranker.output_weights", low=_ANY)
    require(len(output) % LANES == 0, "ranker.output_weights")
    network = Network(
        arrays.floats("ranker.hidden_weights", COLUMN_COUNT, len(output), low=_ANY),
        output,
        _fact(facts, "output_bias", float),
        arrays.floats("ranker.lowest", COLUMN_COUNT, low=_ANY),
        arrays.floats("ranker.highest", COLUMN_COUNT, low=_ANY),
    )
    return Ranker(
        network, Rule(*(_fact(facts, name, float) for name in Rule._fields)), _fact(facts, "documents", int)
    )


def _counts(arrays: CheckedArrays, labels: Strings, ids: Strings | None, sizes: Sizes) -> Counts:
    keys = arrays.keys("counts.words")
    word_count, examples = len(keys), None
    if ids is not None:
        offsets, words = arrays.lists("documents.words", len(ids), word_count)
        examples = Examples(
            offsets,
            words,
            arrays.numbers("documents.counts", np.float32, len(words), 0, math.inf),
            *arrays.lists("documents.labels", len(ids), len(labels)),
            arrays.plain("documents.lots", np.uint64, len(ids)),
            ids,
            arrays.strings("documents.snippets", len(ids)),
        )
    set_documents = arrays.numbers("counts.set_documents", np.int64, None, 1, sizes.documents + 1)
    require(set_documents.sum() == sizes.documents < _MOST_DOCUMENTS, "counts.set_documents")
    return Counts(
        keys,
        arrays.strings("counts.spellings", word_count),
        arrays.numbers("counts.frequencies", np.int64, word_count, 0, sizes.documents + 1),
        labels,
        arrays.table("counts.table", word_count, len(labels)),
        LabelSets(*arrays.lists("counts.sets", len(set_documents), len(labels)), set_documents),
        examples,
        sizes.pruned_counts,
    )
