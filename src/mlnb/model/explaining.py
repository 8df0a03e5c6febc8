"""Reasons for an answer, read off the numbers that gave it."""

from collections import defaultdict

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.model.predictor import Outcome
from mlnb.predictions import Explanation, Neighbour, PredictionBatch, WordEvidence
from mlnb.ranking import columns as at
from mlnb.ranking.evidence import Candidates
from mlnb.runtime.arrays import Keys, Longs
from mlnb.runtime.numerics import unmix_all
from mlnb.settings import Settings
from mlnb.text.folding import fold_with_origins
from mlnb.text.terms import pair_keys_of, words_of
from mlnb.training.parts import Parts

_MOST_NEIGHBOURS = 5
_MOST_SPANS = 100
# A name counts as matched when this share of its stems, or of its runs of letters, is in the text.
_MATCHED = 0.7

Spans = dict[int, list[tuple[int, int]]]


def explanations_of(
    parts: Parts, documents: Documents, outcome: Outcome, predictions: PredictionBatch, places: Longs
) -> list[list[Explanation]]:
    queries, ratios = outcome.shortlist.queries, outcome.shortlist.ratios
    keys, rows = parts.index.vocabulary.keys[queries.words], []
    for row, prediction in enumerate(predictions):
        text = documents.content[row] if isinstance(documents.content, Strings) else None
        spans = (
            {}
            if text is None
            else _locate(text, keys[queries.offsets[row] : queries.offsets[row + 1]], parts.settings)
        )
        explanations = []
        for rank, hit in enumerate(places[predictions.offsets[row] : predictions.offsets[row + 1]].tolist()):
            own = slice(ratios.offsets[hit], ratios.offsets[hit + 1])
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
    """Where each wanted word or pair stands, in characters."""
    source = Strings.of([text])
    folded, origins = fold_with_origins(source)
    _, keys, spans = words_of(folded, settings)
    if settings.word_pairs:
        leading = spans[: settings.pair_words]
        spans = np.concatenate([spans, np.stack([leading[:-1, 0], leading[1:, 1]], axis=1)])
        keys = np.concatenate([keys, pair_keys_of(keys[: settings.pair_words])])
    used = np.isin(keys, wanted)
    character_starts = np.flatnonzero(source.data & 0xC0 != 0x80)
    starts, lasts = (
        np.searchsorted(character_starts, origins[places]) for places in (spans[used, 0], spans[used, 1] - 1)
    )
    # Marks are reordered, so the last byte may not come from the last character; the one after it is sure.
    ends = np.maximum(lasts + 1, np.searchsorted(character_starts, origins[spans[used, 1]]))
    found: Spans = defaultdict(list)
    for key, start, end in zip(keys[used].tolist(), starts.tolist(), ends.tolist(), strict=True):
        if len(found[key]) < _MOST_SPANS:
            found[key].append((start, end))
    return found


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
