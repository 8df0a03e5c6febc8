"""A model's parts as named arrays and facts. `reading` is the way back, and docs/model-file.md the layout."""

import dataclasses
from typing import Any

import numpy as np

from mlnb.counting.counts import Counts
from mlnb.documents import Strings
from mlnb.ranking.evidence import Sources
from mlnb.ranking.ranker import Ranker
from mlnb.runtime.arrays import Array
from mlnb.text.terms import TOKENISER_VERSION
from mlnb.training.parts import Parts


def facts_of(parts: Parts) -> dict[str, Any]:
    facts = {
        "tokeniser_version": TOKENISER_VERSION,
        "input": "text" if parts.is_text else "features",
        "settings": dataclasses.asdict(parts.settings),
        "pinned": sorted(parts.pinned),
        "sizes": parts.sizes._asdict(),
        "slim": parts.counts is None,
    }
    if parts.ranker is not None:
        network, rule, documents = parts.ranker
        facts["ranker"] = {"output_bias": network.output_bias, **rule._asdict(), "documents": documents}
    return facts


def arrays_of(parts: Parts) -> dict[str, Array]:
    index = parts.index
    entries: dict[str, Any] = {
        "labels": parts.labels,
        "labels.names": parts.names,
        "labels.mass": index.label_mass,
        "labels.norms": index.label_norms,
        "labels.counts": index.label_counts,
        "hierarchy.parents": parts.hierarchy.parents,
        "hierarchy.children": parts.hierarchy.children,
        "words.keys": index.vocabulary.keys,
        "words.idf": index.idf,
        "words.background": index.background,
        "words.mass": index.word_mass,
        "postings": index.postings[:2],
        "sets.keys": index.set_keys.keys,
        "sets.shares": index.set_shares,
        "sets.size_shares": index.size_shares,
        "documents.ids": parts.document_ids,
    }
    if parts.sources is not None and parts.ranker is not None:
        entries |= _ranking_entries(parts.sources, parts.ranker)
    if parts.counts is not None:
        entries |= _count_entries(parts.counts)
    arrays = {}
    for name, entry in entries.items():
        if isinstance(entry, Strings):
            entry = entry.offsets, entry.data
        if isinstance(entry, tuple):
            arrays[f"{name}.offsets"], arrays[name] = entry
        elif isinstance(entry, np.ndarray):
            arrays[name] = entry
    return arrays


def _ranking_entries(sources: Sources, ranker: Ranker) -> dict[str, Any]:
    neighbours, names, head, parents = sources
    return {
        "neighbours.postings": neighbours.by_word[:2],
        "neighbours.labels": neighbours.labels[:2],
        "names.by_label.offsets": names.offsets,
        "names.folded": names.folded,
        "names.stems": names.stems.keys,
        "names.postings": names.postings[:2],
        "names.reliability": names.reliability,
        "head.words": np.flatnonzero(head.rows >= 0).astype(np.int32),
        "head.labels": head.labels,
        "head.weights": head.weights,
        "head.scales": head.scales,
        "labels.parents": parents,
        "ranker.hidden_weights": ranker.network.hidden_weights,
        "ranker.output_weights": ranker.network.output_weights,
        "ranker.lowest": ranker.network.lowest,
        "ranker.highest": ranker.network.highest,
    }


def _count_entries(counts: Counts) -> dict[str, Any]:
    entries = {
        "counts.words": counts.words,
        "counts.spellings": counts.spellings,
        "counts.frequencies": counts.frequencies,
        "counts.table": counts.table,
        "counts.sets": counts.label_sets[:2],
        "counts.set_documents": counts.label_sets.documents,
    }
    if (examples := counts.examples) is None:
        return entries
    return entries | {
        "documents.words": (examples.offsets, examples.words),
        "documents.counts": examples.counts,
        "documents.labels": (examples.label_offsets, examples.labels),
        "documents.lots": examples.lots,
        "documents.snippets": examples.snippets,
    }
