"""Reasons for an answer, read off the numbers that gave it."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.model.predictor import Outcome
from mlnb.predictions import Explanation, Neighbour, PredictionBatch, WordEvidence
from mlnb.ranking import columns as at
from mlnb.ranking.evidence import Candidates
from mlnb.runtime.arrays import Keys, Longs, offsets_of
from mlnb.runtime.numerics import unmix_all
from mlnb.settings import Settings
from mlnb.text.folding import fold_with_origins
from mlnb.text.terms import pair_keys_of, words_of
from mlnb.training.parts import Parts

_MOST_NEIGHBOURS = 5
_MOST_SPANS = 100
# A name counts as matched when this share of its stems, or of its runs of letters, is in the text.
_MATCHED = 0.7
# A long text is searched a section at a time, since tracing a character takes some 60 bytes.
_SECTION = 1 << 18
# A section ends before a character that no word holds: ASCII but for + and #, or an ideographic stop.
_SEPARATOR = re.compile(r"[^0-9A-Za-z+#\x80-\U0010ffff]|[\u3000-\u3002\uff0c]")

Spans = dict[int, list[tuple[int, int]]]


def explanations_of(
    parts: Parts, documents: Documents, outcome: Outcome, predictions: PredictionBatch, places: Longs
) -> list[list[Explanation]]:
    queries, ratios = outcome.shortlist.queries, outcome.shortlist.ratios
    keys, rows = parts.index.vocabulary.keys[queries.words], []
    for row, prediction in enumerate(predictions):
        text = documents.content[row] if isinstance(documents.content, Strings) else None
        hits = places[predictions.offsets[row] : predictions.offsets[row + 1]].tolist()
        owns = [slice(ratios.offsets[hit], ratios.offsets[hit + 1]) for hit in hits]
        spans: Spans = {}
        if text is not None and hits:
            spans = _locate(text, keys[np.concatenate([ratios.terms[own] for own in owns])], parts.settings)
        explanations = []
        for rank, (hit, own) in enumerate(zip(hits, owns, strict=True)):
            terms = ratios.terms[own]
            words = _words(
                text, spans, keys[terms], (queries.weights[terms] * np.log1p(ratios.values[own])).tolist()
            )
            explanations.append(
                Explanation(
                    prediction.labels[rank],
                    prediction.scores[rank],
                    None if prediction.names is None else prediction.names[rank],
                    sorted(words, key=lambda word: -word.weight),
                    [] if outcome.candidates is None else _neighbours(parts, outcome.candidates, hit),
                    None if outcome.candidates is None else _matched_name(parts, outcome.candidates, hit),
                )
            )
        rows.append(explanations)
    return rows


def _words(text: str | None, spans: Spans, keys: Keys, weights: list[float]) -> list[WordEvidence]:
    if text is None:
        return [
            WordEvidence(str(feature), weight, [])
            for feature, weight in zip(unmix_all(keys).tolist(), weights, strict=True)
        ]
    return [
        WordEvidence(text[slice(*spans[key][0])], weight, spans[key])
        for key, weight in zip(keys.tolist(), weights, strict=True)
    ]


def _locate(text: str, wanted: Keys, settings: Settings) -> Spans:
    """The first places of each wanted word or pair, in characters."""
    found: Spans = defaultdict(list)
    for keys, starts, ends in _occurrences(text, settings):
        used = np.isin(keys, wanted)
        for key, start, end in zip(
            keys[used].tolist(), starts[used].tolist(), ends[used].tolist(), strict=True
        ):
            if len(found[key]) < _MOST_SPANS:
                found[key].append((start, end))
        if len(text) > _SECTION:
            full = [key for key, spans in found.items() if len(spans) == _MOST_SPANS]
            wanted = np.setdiff1d(wanted, np.array(full, np.uint64))
    return found


def _occurrences(text: str, settings: Settings) -> Iterator[tuple[Keys, Longs, Longs]]:
    """The keys, starts and ends of each section's words, and at last those of the word pairs."""
    leading, missing = [], settings.pair_words if settings.word_pairs else 0
    first = 0
    while first < len(text):
        cut = _SEPARATOR.search(text, first + _SECTION)
        last = cut.start() if cut else len(text)
        keys, starts, ends = _trace_words(text[first:last], settings)
        words = keys, starts + first, ends + first
        if missing > 0:
            leading.append([each[:missing] for each in words])
            missing -= len(keys)
        yield words
        first = last
    if leading:
        keys, starts, ends = map(np.concatenate, zip(*leading, strict=True))
        yield pair_keys_of(keys), starts[:-1], ends[1:]


def _trace_words(text: str, settings: Settings) -> tuple[Keys, Longs, Longs]:
    """Each word's key, and its start and end in characters."""
    source = Strings.of([text])
    folded, origins = fold_with_origins(source)
    _, keys, spans = words_of(folded, settings)
    # Per byte, and for the end, the characters that start before it.
    characters = offsets_of(source.data & 0xC0 != 0x80)
    starts, lasts, afters = (
        characters[origins[byte]] for byte in (spans[:, 0], spans[:, 1] - 1, spans[:, 1])
    )
    # Marks are reordered, so the last byte may not come from the last character; the one after it is sure.
    return keys, starts, np.maximum(lasts + 1, afters)


def _neighbours(parts: Parts, candidates: Candidates, hit: int) -> list[Neighbour]:
    voters, nearest, ids = candidates.voters, candidates.nearest, parts.document_ids
    assert ids is not None
    snippets = parts.counts.examples.snippets if parts.counts and parts.counts.examples else None
    own = voters.terms[voters.offsets[hit] : voters.offsets[hit + 1]][:_MOST_NEIGHBOURS]
    return [
        Neighbour(ids[document], min(similarity, 1.0), "" if snippets is None else snippets[document])
        for document, similarity in zip(
            nearest.columns[own].tolist(), nearest.scores[own].tolist(), strict=True
        )
    ]


def _matched_name(parts: Parts, candidates: Candidates, hit: int) -> str | None:
    facts, label = candidates.evidence[hit], int(candidates.shortlist.listed.columns[hit])
    if parts.sources is None or max(facts[at.NAME_WORDS], facts[at.NAME_LETTERS]) < _MATCHED:
        return None
    names = ((parts.names[label] if parts.names else "") or parts.labels[label]).split("\t")
    return names[min(int(candidates.names[hit] - parts.sources.names.offsets[label]), len(names) - 1)]
