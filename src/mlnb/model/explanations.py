"""Reasons for an answer, read off the numbers that gave it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs, offsets_of
from mlnb.jit.numerics import unmix_all
from mlnb.labels import NameLists, target_value
from mlnb.model.spans import MOST_SPANS, NameMarks, Span, locate_terms, mark_names
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.counts import word_ids
from mlnb.predictions import Explanation, KeyPhrase, Neighbour, PredictionBatch, WordEvidence
from mlnb.ranking.casing import of_common_nouns
from mlnb.ranking.source import Reasons, Trace
from mlnb.ranking.sources.names import Names
from mlnb.records import Documents
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.text.field_terms import readable_term, readable_values
from mlnb.text.guessing import spelling_with_key
from mlnb.text.normalisation import normalise
from mlnb.text.stemming import stemmer_for
from mlnb.text.words import readable


class _NameMatch(NamedTuple):
    whole: str | None
    partial: str | None
    spans: list[tuple[int, int]]


def explanations_of(
    state: ModelState,
    documents: Documents,
    decision: Decision,
    traces: Sequence[Trace],
    predictions: PredictionBatch,
    places: Longs,
) -> list[list[Explanation]]:
    """A list for each document. `places` gives each predicted label's index among the candidates."""
    found = [Reasons() for _ in places]
    for trace in traces:
        for candidate, reasons in zip(places.tolist(), found, strict=True):
            trace.explain(candidate, reasons)
    rows = []
    for row, prediction in enumerate(predictions):
        text = documents.content[row] if isinstance(documents.content, Strings) else None
        own = slice(predictions.offsets[row], predictions.offsets[row + 1])
        fields = (
            {} if documents.fields is None else readable_values(documents.fields.slice(row, row + 1).values)
        )
        labels, words = decision.labels[places[own]].tolist(), _words(state, text, fields, found[own])
        names = _name_matches(state, text, labels, found[own])
        phrases = _key_phrases(state, text, found[own])
        explanations = [
            Explanation(
                prediction.labels[rank],
                prediction.scores[rank],
                None if prediction.names is None else prediction.names[rank],
                words[rank],
                _neighbours(state, reasons),
                *names[rank],
                phrases[rank],
            )
            for rank, reasons in enumerate(found[own])
        ]
        rows.append(explanations)
    return rows


def _words(
    state: ModelState, text: str | None, fields: Mapping[int, str], found: list[Reasons]
) -> list[list[WordEvidence]]:
    """For each of a text's labels, its words as they stand in the text, strongest first.

    `fields` has the record's values by the keys of their terms. They have no place in the text.
    """
    words = sorted({word for reasons in found for word, _ in reasons.words})
    keys, read_as = state.index.keys_of(np.array(words, np.int64)), dict[int, str]()
    if text is None:
        shown = [(str(feature), list[tuple[int, int]]()) for feature in unmix_all(keys).tolist()]
    else:
        # Also when there is no word, so that the server's warm-up loads these kernels with any text.
        typed = {word: own for reasons in found for word, own in reasons.substitute_for.items()}
        forms = [[key, *typed.get(word, ())] for word, key in zip(words, keys.tolist(), strict=True)]
        spans = locate_terms(text, np.array([key for own in forms for key in own], np.uint64), state.settings)
        places = [sorted({span for key in own for span in spans[key]})[:MOST_SPANS] for own in forms]
        shown = [
            (fields.get(key) or text[slice(*own[0])], own)
            for key, own in zip(keys.tolist(), places, strict=True)
        ]
        for at, (word, (key, *unknown)) in enumerate(zip(words, forms, strict=True)):
            if respelt := [text[slice(*span)] for each in unknown for span in spans[each][:1]]:
                read_as[word] = _spelling_of(state, key, respelt[0])
                # Older models show the first of the word's spellings, as they did.
                shown[at] = (respelt[0], places[at]) if state.settings.tokeniser > 1 else shown[at]
    by_id = dict(zip(words, shown, strict=True))
    rows = []
    for reasons in found:
        # A typed word is listed once, though it may count as several: its substitutes, or its shape.
        firsts, weights = dict[object, int](), defaultdict[int, float](float)
        known = defaultdict[int, list[str]](list)
        for word, weight in reasons.words:
            spelling, own = by_id[word]
            typed_as: object = own[0] if own else spelling
            if own and state.settings.tokeniser == 1:
                # Older models join only substitutes, as they did.
                typed_as = tuple(own) if word in reasons.substitute_for else word
            weights[first := firsts.setdefault(typed_as, word)] += weight
            if word in read_as:
                known[first].append(read_as[word])
        readings = {word: ", ".join(filter(None, own)) for word, own in known.items()}
        strongest_first = sorted(weights.items(), key=lambda pair: -pair[1])
        rows.append(
            [
                WordEvidence(by_id[word][0], weight, by_id[word][1], readings.get(word))
                for word, weight in strongest_first
            ]
        )
    return rows


def _spelling_of(state: ModelState, key: int, typed: str) -> str:
    """That of the term with this key, which stood in for the typed one. Empty if it cannot be told."""
    for counts in state.store.segments:
        if (word := word_ids(np.array([key], np.uint64), counts.words)[0]) >= 0:
            return readable_term(counts.spellings[word])
    return readable(spelling_with_key(key, normalise(Strings.of([typed]), state.settings)[0].split()))


def _neighbours(state: ModelState, reasons: Reasons) -> list[Neighbour]:
    found = (
        (*state.store.id_and_snippet(document), similarity) for document, similarity in reasons.neighbours
    )
    return [Neighbour(own_id, similarity, snippet) for own_id, snippet, similarity in found]


def _key_phrases(state: ModelState, text: str | None, found: list[Reasons]) -> list[list[KeyPhrase]]:
    """For each of a text's labels, its key phrases in the text's own spelling, which shows no other text."""
    phrases = list({phrase: None for reasons in found for phrase in reasons.key_phrases})
    if text is None or not phrases:
        return [[] for _ in found]
    marks, rows = dict(zip(phrases, mark_names(text, phrases, "", state.settings), strict=True)), []
    for reasons in found:
        # Two forms of a phrase may stand in the same places, which are listed once.
        by_spans = dict[tuple[Span, ...], KeyPhrase]()
        for phrase, precision in sorted(reasons.key_phrases.items(), key=lambda pair: (-pair[1], pair[0])):
            if spans := tuple(marks[phrase].whole):
                by_spans.setdefault(spans, KeyPhrase(text[slice(*spans[0])], precision, list(spans)))
        rows.append(list(by_spans.values()))
    return rows


def _name_matches(
    state: ModelState, text: str | None, labels: list[int], found: list[Reasons]
) -> list[_NameMatch]:
    """For each of a text's labels, the name that spoke for it, or another of its names that stands whole."""
    choices = [
        [] if own.name is None else _names_of(state, label) for label, own in zip(labels, found, strict=True)
    ]
    names = [name for own in choices for name in own]
    if text is None or not names:
        return [_NameMatch(None, None, []) for _ in labels]
    stemmer = stemmer_for(state.settings.language)
    casing = next((each.casing for each in state.sources.members if isinstance(each, Names)), None)
    lists = NameLists(offsets_of(list(map(len, choices))), Strings.of(names))
    marks = mark_names(text, names, stemmer, state.settings, casing, of_common_nouns(lists, state.settings))
    marked = list(zip(names, marks, strict=True))
    return [
        _best_match(marked[start:end], reasons.name or 0)
        for (start, end), reasons in zip(pairwise(lists.offsets.tolist()), found, strict=True)
    ]


def _names_of(state: ModelState, label: int) -> list[str]:
    return state.labels.names_of(label) or [target_value(state.labels.by_id[label], state.schema.targets)]


def _best_match(names: list[tuple[str, NameMarks]], preferred: int) -> _NameMatch:
    names = names[preferred : preferred + 1] + names
    for name, marks in names:
        if marks.whole:
            return _NameMatch(name, None, marks.whole)
    for name, marks in names:
        if marks.parts:
            return _NameMatch(None, name, marks.parts)
    return _NameMatch(None, None, [])
