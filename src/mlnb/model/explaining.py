"""Reasons for an answer, read off the numbers that gave it."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.model.predictor import Traces
from mlnb.parts import Parts
from mlnb.predictions import Explanation, Neighbour, PredictionBatch, WordEvidence
from mlnb.ranking.reasons import Reasons
from mlnb.runtime.arrays import offsets_of
from mlnb.runtime.numerics import unmix_all
from mlnb.runtime.types import Keys, Longs
from mlnb.settings import Settings
from mlnb.text.folding import fold_with_origins
from mlnb.text.terms import pair_keys_of, words_of

_MOST_SPANS = 100
# A long text is searched a section at a time, since tracing a character takes some 60 bytes.
_SECTION = 1 << 18
# A section ends before a character that no word holds: ASCII but for + and #, or an ideographic stop.
_SEPARATOR = re.compile(r"[^0-9A-Za-z+#\x80-\U0010ffff]|[\u3000-\u3002\uff0c]")

Spans = dict[int, list[tuple[int, int]]]


def explanations_of(
    parts: Parts, documents: Documents, traces: Traces, predictions: PredictionBatch, places: Longs
) -> list[list[Explanation]]:
    """A list for each document. `places` gives each predicted label's index among the candidates."""
    found = [Reasons() for _ in places]
    for source, trace in traces:
        for candidate, reasons in zip(places.tolist(), found, strict=True):
            source.explain(trace, candidate, reasons)
    rows = []
    for row, prediction in enumerate(predictions):
        text = documents.content[row] if isinstance(documents.content, Strings) else None
        own = slice(predictions.offsets[row], predictions.offsets[row + 1])
        labels, words = predictions.label_ids[own].tolist(), _words(parts, text, found[own])
        explanations = [
            Explanation(
                prediction.labels[rank],
                prediction.scores[rank],
                None if prediction.names is None else prediction.names[rank],
                words[rank],
                _neighbours(parts, reasons),
                _matched_name(parts, labels[rank], reasons),
            )
            for rank, reasons in enumerate(found[own])
        ]
        rows.append(explanations)
    return rows


def _words(parts: Parts, text: str | None, found: list[Reasons]) -> list[list[WordEvidence]]:
    """For each of a text's labels, its words as they stand in the text, strongest first."""
    words = sorted({word for reasons in found for word, _ in reasons.words})
    keys = parts.index.vocabulary.keys[words]
    if text is None:
        shown = [(str(feature), list[tuple[int, int]]()) for feature in unmix_all(keys).tolist()]
    else:
        # Also when there is no word, so that the server's warm-up loads these kernels with any text.
        typed = {word: own for reasons in found for word, own in reasons.stands_for.items()}
        forms = [[key, *typed.get(word, ())] for word, key in zip(words, keys.tolist(), strict=True)]
        spans = _locate(text, np.array([key for own in forms for key in own], np.uint64), parts.settings)
        places = [sorted({span for key in own for span in spans[key]})[:_MOST_SPANS] for own in forms]
        shown = [(text[slice(*own[0])], own) for own in places]
    by_id = dict(zip(words, shown, strict=True))
    strongest_first = (sorted(reasons.words, key=lambda pair: -pair[1]) for reasons in found)
    return [
        [WordEvidence(by_id[word][0], weight, by_id[word][1]) for word, weight in own]
        for own in strongest_first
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


def _neighbours(parts: Parts, reasons: Reasons) -> list[Neighbour]:
    ids, examples = parts.document_ids, parts.counts and parts.counts.examples
    return [
        Neighbour(ids[document], similarity, examples.snippets[document] if examples else "")
        for document, similarity in reasons.neighbours
        if ids is not None
    ]


def _matched_name(parts: Parts, label: int, reasons: Reasons) -> str | None:
    if reasons.name is None:
        return None
    names = ((parts.names[label] if parts.names else "") or parts.labels[label]).split("\t")
    return names[min(reasons.name, len(names) - 1)]
