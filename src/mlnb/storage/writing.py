"""A model's parts as named arrays and metadata. docs/model-file.md gives the layout."""

import dataclasses
from typing import Any

import numpy as np

from mlnb.arrays import Array
from mlnb.checked_arrays import flattened
from mlnb.naive_bayes.counts import Counts
from mlnb.ranking.network import Network
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.text.terms import TOKENISER_VERSION


def metadata_of(parts: ModelState) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "tokeniser_version": TOKENISER_VERSION,
        "stemmer": parts.stemmer,
        "input": "text" if parts.is_text else "features",
        "settings": dataclasses.asdict(parts.settings),
        "pinned": sorted(parts.pinned),
        "sizes": parts.sizes._asdict(),
        "slim": parts.counts is None,
        "sources": [
            {
                "name": each.name,
                "version": each.version,
                "features": each.features(),
                "parameters": each.parameters,
            }
            for each in parts.sources.members
        ],
        "document_mass": parts.index.document_mass,
        "extensions": {},
    }
    if parts.journal_mark is not None:
        metadata["journal"] = dict(zip(("id", "entry"), parts.journal_mark, strict=True))
    if parts.text_columns:
        metadata["text_columns"] = parts.text_columns
    if parts.validation is not None:
        metadata["validation"] = parts.validation._asdict()
    if parts.ranker is not None:
        network, rule, documents, (starting, share, longest), competition, *_ = parts.ranker
        metadata["ranker"] = {"output_bias": network.output_bias, **rule._asdict(), "documents": documents}
        metadata["ranker"]["fitted_at"] = parts.fitted_at
        if not parts.ranker.is_legacy:
            blend = {"output_bias": starting.output_bias, "share": share, "longest": longest}
            metadata["extensions"] = {"blend": blend, "competition": competition._asdict()}
        if len(parts.ranker.label_biases):
            metadata["extensions"]["label_biases"] = {}
    if derived := _derived(parts):
        metadata["extensions"]["derived"] = derived
    if parts.exact_answers:
        metadata["extensions"]["corrections"] = {}
    if (scheme := parts.scheme) is not None:
        languages = {"languages": list(scheme.preferred), "language": scheme.language}
        metadata["extensions"]["vocabulary"] = languages | {"closed": scheme.is_closed}
    return metadata


def arrays_of(parts: ModelState) -> dict[str, Array]:
    index, derived = parts.index, _derived(parts)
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
        "postings": index.postings,
        "sets.keys": index.set_keys.keys,
        "sets.shares": index.set_shares,
        "sets.size_shares": index.size_shares,
        "documents.ids": parts.document_ids,
    }
    for source in parts.sources.members:
        entries |= {f"sources.{source.name}.{name}": entry for name, entry in source.to_arrays().items()}
    if parts.ranker is not None:
        entries |= _network_entries("ranker", parts.ranker.network)
        if not parts.ranker.is_legacy:
            entries |= _network_entries("ranker.starting", parts.ranker.ensemble.network)
        if len(parts.ranker.label_biases):
            entries["ranker.label_biases"] = parts.ranker.label_biases
    if exact := parts.exact_answers:
        entries |= {"corrections.keys": exact.keys, "corrections.labels": (exact.offsets, exact.labels)}
    if len(parts.whole_texts.keys):
        entries |= {"whole_texts.keys": parts.whole_texts.keys, "whole_texts": parts.whole_texts.texts}
    if parts.dropped:
        entries["labels.dropped"] = Strings.of(sorted(parts.dropped))
    if (scheme := parts.scheme) is not None:
        entries |= {
            f"vocabulary.{name}": getattr(scheme, name)
            for name in ("uris", "successors", "notations", "names")
        }
        entries |= {f"vocabulary.preferred.{at}": names for at, names in enumerate(scheme.preferred.values())}
    if parts.counts is not None:
        entries |= _count_entries(parts.counts)
    return flattened({name: entry for name, entry in entries.items() if name not in derived})


def _derived(parts: ModelState) -> list[str]:
    """The entries that the file leaves out, since others determine them."""
    if (counts := parts.counts) is None:
        return []
    derivable = {
        "counts.words": np.array_equal(counts.words, parts.index.vocabulary.keys),
        "counts.table": counts.is_plain_sum and counts.stores_all,
    }
    return [name for name, is_derivable in derivable.items() if is_derivable]


def _network_entries(prefix: str, network: Network) -> dict[str, Any]:
    return {f"{prefix}.{name}": entry for name, entry in network._asdict().items() if name != "output_bias"}


def _count_entries(counts: Counts) -> dict[str, Any]:
    entries = {
        "counts.words": counts.words,
        "counts.spellings": counts.spellings,
        "counts.frequencies": counts.frequencies,
        "counts.table": counts.counted,
        "counts.sets": counts.label_sets[:2],
        "counts.set_documents": counts.label_sets.documents,
    }
    if (examples := counts.examples) is None:
        return entries
    if examples.identities is not None:
        entries |= {f"documents.{name}": entry for name, entry in examples.identities._asdict().items()}
    return entries | {
        "documents.words": (examples.offsets, examples.words),
        "documents.counts": examples.counts,
        "documents.labels": (examples.label_offsets, examples.labels),
        "documents.hashes": examples.hashes,
        "documents.snippets": examples.snippets,
    }
