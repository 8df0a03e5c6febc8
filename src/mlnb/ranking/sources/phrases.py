"""Label names as phrases, anywhere in a text and in any inflection, and how often each was right.

A stored document has no word order, so in training it holds a phrase if it has a form of each of its words.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Keys, Longs, offsets_of, padded, take_rows
from mlnb.checked_arrays import CheckedArrays, ascends, require
from mlnb.jit.kernels import kernel, routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, log32, mix_all, prefetch
from mlnb.labels import NameLists
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.search import Hits, Workspace, workspace
from mlnb.ranking.lexicon import Forms, Lexicon, forms_of
from mlnb.ranking.phrase_index import (
    CLOSENESS,
    COUNT,
    INSIDE,
    LETTERS,
    MOST_WORDS,
    SPREAD,
    WORD_COUNT,
    WORD_EARLINESS,
    PhraseIndex,
    PhraseMatches,
    find_matches,
    index_phrases,
    phrases_among,
)
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Reasons,
    Source,
    TrainingData,
)
from mlnb.ranking.text_words import TextWords, text_words
from mlnb.reporting import log
from mlnb.settings import Settings
from mlnb.text.stemming import snowball_keys, stemmer_for
from mlnb.text.words import are_words

# A match whose score is this far below the text's best has a relative score of 0.
_RANGE = np.float32(8)
_MOST_NAMES = 1 << 30


# A tally's columns: the documents that hold the phrase, the sum of how strongly, and those with its label.
_HELD, _STRENGTH, _RIGHT = range(3)
# Strengths are whole numbers of this unit, so that a fold can be subtracted exactly.
_UNIT = 1024
# Documents with more words than this in all are sampled.
_MOST_COUNTED_WORDS = 2_500_000
# The columns of the statistics.
RARITY, PRECISION, LIFT = range(3)


class _PhraseColumns(NamedTuple):
    # Of the candidate's best match, and 0 without one. These need no training documents:
    phrase_score: int
    phrase_rank: int
    phrase_count: int
    phrase_word_share: int
    phrase_density: int
    phrase_closeness: int
    phrase_word_earliness: int
    phrase_spread: int
    phrase_inside_another: int
    phrase_length: int
    phrase_words: int
    phrase_ambiguity: int
    # And these do.
    phrase_trained_score: int
    phrase_rarity: int
    phrase_precision: int
    phrase_lift: int
    # Of every candidate: the share of the label's documents that name it.
    label_named: int


class _ScoredMatches(NamedTuple):
    """The matches, each with a score from the text alone, and one that training has corrected."""

    matches: PhraseMatches
    scores: Floats
    trained_scores: Floats


class _Documents(NamedTuple):
    offsets: Longs
    words: Ids
    counts: Floats
    label_offsets: Longs
    labels: Ids


@dataclass(frozen=True)
class Phrases(Source):
    name = "phrases"
    Columns = _PhraseColumns
    fixed_weights: ClassVar = {"phrase_trained_score": 4, "phrase_rank": 3}
    # `stemmer` follows the setting `language`.
    defaults: ClassVar = {"candidates": 50, "stemmer": ""}

    index: PhraseIndex
    statistics: Floats
    named_shares: Floats
    # What those two were made from, for folds to subtract their documents from.
    tally: Longs | None = None

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        stemmer = stemmer_for(data.settings.language)
        index = index_phrases(data.name_lists(), stemmer, data.settings)
        tally = tally_of(index, data, data.visible, stemmer)
        return cls({**parameters, "stemmer": stemmer}, index, *statistics_of(index, tally, data), tally)

    def without(self, fold: TrainingData) -> Self:
        if self.tally is None:
            return self.fit(fold, self.parameters)
        tally = self.tally - tally_of(self.index, fold, ~fold.visible, self.parameters["stemmer"])
        statistics, named_shares = statistics_of(self.index, tally, fold)
        return replace(self, statistics=statistics, named_shares=named_shares, tally=None)

    def finished(self, words: Longs) -> Self:
        return replace(self, tally=None)

    def patched(self, delta: Delta) -> Self:
        return replace(self, named_shares=padded(self.named_shares, delta.label_count, 0))

    def for_names(self, names: NameLists, settings: Settings) -> Self:
        index, labels = index_phrases(names, self.parameters["stemmer"], settings), len(names.offsets) - 1
        statistics = np.zeros((len(index.labels), 3), np.float32)
        return type(self)(self.parameters, index, statistics, np.zeros(labels, np.float32))

    def propose(self, batch: Batch) -> Proposal:
        index, normalised, stemmer = self.index, batch.terms.normalised, self.parameters["stemmer"]
        if normalised is None or not len(index.labels):
            return Proposal()
        space = workspace(max(len(index.labels), len(index.by_word)))
        found = _find(index, self.statistics, text_words(batch.terms, stemmer), space)
        most = self.parameters["candidates"]
        return Proposal([_best(index.labels, found, mask, most) for mask in batch.masks], found)

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _PhraseColumns) -> Any:
        if not proposal.lists:
            return None
        learnt = self.statistics, self.named_shares
        return _fill(self.index, *learnt, proposal.state, candidates, columns, batch.space.slots)

    def explain(self, trace: Any, candidate: int, reasons: Reasons) -> None:
        if trace is not None and trace[candidate] >= 0:
            reasons.name = int(self.index.names[trace[candidate]])

    def to_arrays(self) -> dict[str, Any]:
        index, lexicon = self.index, self.index.lexicon
        return {
            "spellings": lexicon.spellings,
            "stems": lexicon.stems.keys,
            "snowball_stems": lexicon.snowball_stems.keys,
            "snowball_words": lexicon.snowball_words,
            "by_word.offsets": index.by_word,
            "words": (index.offsets, index.words),
            "labels": index.labels,
            "names": index.names,
            "meanings": index.meanings,
            "statistics": self.statistics,
            "named_shares": self.named_shares,
        }

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        spellings = arrays.strings("spellings")
        require(np.diff(spellings.offsets).all(), "spellings", "has an empty word")
        snowball_words = arrays.numbers("snowball_words", np.int32, None, 0, len(spellings))
        lexicon = Lexicon.of(
            spellings,
            _sorted_keys(arrays, "stems", len(spellings)),
            _sorted_keys(arrays, "snowball_stems", len(snowball_words)),
            snowball_words,
        )
        labels = arrays.numbers("labels", np.int32, None, 0, dimensions.labels)
        words = arrays.numbers("words", np.int32, None, 0, len(spellings))
        offsets = arrays.offsets("words", len(labels), len(words), MOST_WORDS)
        require(ascends(offsets, strictly=True), "words", "has an empty phrase")
        index = PhraseIndex(
            lexicon,
            arrays.offsets("by_word", len(spellings), len(labels)),
            offsets,
            words,
            labels,
            arrays.numbers("names", np.int32, len(labels), 0, _MOST_NAMES),
            arrays.numbers("meanings", np.int32, len(labels), 1, dimensions.labels * 2 + 1),
        )
        if stemmer_for(parameters["stemmer"]) != parameters["stemmer"]:
            log.warning(
                f"the installed PyStemmer lacks {parameters['stemmer']!r}, so some names will be missed"
            )
            parameters = {**parameters, "stemmer": ""}
        statistics = arrays.floats("statistics", len(labels), 3, low=-np.inf)
        return cls(parameters, index, statistics, arrays.floats("named_shares", dimensions.all_labels))


def _sorted_keys(arrays: CheckedArrays, name: str, count: int) -> Keys:
    keys = arrays.plain(name, np.uint64, count)
    require(ascends(keys), name, "is out of order")
    return keys


def tally_of(index: PhraseIndex, data: TrainingData, chosen: Bools, stemmer: str) -> Longs:
    """A row of counts per phrase, over the chosen stored documents."""
    chosen = chosen & _sampled(data.examples)
    tally, rows = np.zeros((len(index.labels), 3), np.int64), np.flatnonzero(chosen)
    if len(tally) and len(rows):
        # One signature for the kernel, whether or not the arrays are a mapped file's.
        documents = _Documents(*map(_read_only, data.examples[:5]))
        space = workspace(max(len(index.labels), len(index.by_word)))
        present = np.empty(len(index.by_word), np.int32)
        _count(index, _forms_by_word(index, data, rows, stemmer), documents, rows, space, present, tally)
    return tally


def _sampled(examples: Examples) -> Bools:
    """The documents that are counted. They are chosen by their hashes, so their order does not matter."""
    share = min(_MOST_COUNTED_WORDS / max(len(examples.words), 1), 1.0)
    return (mix_all(examples.hashes) >> np.uint64(32)) < share * 2**32


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _forms_by_word(index: PhraseIndex, data: TrainingData, rows: Longs, stemmer: str) -> Forms:
    """The forms of the vocabulary's words. Other terms, and words that these documents lack, get none."""
    spellings, examples = data.counts.spellings, data.examples
    wanted = np.zeros(len(spellings), np.bool_)
    wanted[take_rows(examples.offsets, rows, examples.words)[1]] = True
    words = np.flatnonzero(wanted)
    own = spellings.take(words)
    spans = np.stack([own.offsets[:-1], own.offsets[1:]], axis=1)
    others = ~are_words(own)
    spans[others, 1] = spans[others, 0]
    forms = forms_of(index.lexicon, own.data, spans, snowball_keys(own, stemmer))
    lengths = np.zeros(len(spellings), np.int8)
    lengths[words] = np.diff(forms.offsets)
    return forms._replace(offsets=offsets_of(lengths))


@kernel
def _count(
    index: PhraseIndex,
    forms: Forms,
    documents: _Documents,
    rows: Longs,
    space: Workspace,
    present: Ids,
    tally: Longs,
) -> None:
    slots, counts, found, strengths = space.slots, space.totals, space.touched, space.gains
    for row in rows:
        size = 0
        for entry in range(documents.offsets[row], documents.offsets[row + 1]):
            prefetch(forms.offsets, documents.words[min(entry + 32, len(documents.words) - 1)])
            coming = forms.offsets[documents.words[min(entry + 16, len(documents.words) - 1)]]
            prefetch(forms.words, coming)
            prefetch(forms.closeness, coming)
            term = np.uint32(documents.words[entry])
            for form in range(forms.offsets[term], forms.offsets[term + 1]):
                word = present[size] = forms.words[form]
                prefetch(index.by_word, word)
                size += slots[word] == 0
                slots[word] = 1
                counts[word] += forms.closeness[form] * documents.counts[entry]
        count, strongest = phrases_among(index, present[:size], slots, found), ONE
        for place in range(count):
            phrase, least = found[place], np.float32(1e30)
            prefetch(tally, 3 * phrase)
            for word in index.words[index.offsets[phrase] : index.offsets[phrase + 1]]:
                least = min(least, counts[word])
            strengths[place], strongest = least, max(strongest, least)
        labels = documents.labels[documents.label_offsets[row] : documents.label_offsets[row + 1]]
        for place in range(count):
            phrase = found[place]
            tally[phrase, _HELD] += 1
            tally[phrase, _STRENGTH] += int(_UNIT * strengths[place] / strongest)
            for label in labels:
                tally[phrase, _RIGHT] += label == index.labels[phrase]
        for word in present[:size]:
            slots[word], counts[word] = 0, ZERO


def statistics_of(index: PhraseIndex, tally: Longs, data: TrainingData) -> tuple[Floats, Floats]:
    """A row of statistics per phrase, and per label the share of its documents that hold its name.

    All are 0 without documents, and grow away from it as those come.
    """
    held, strength, right = tally[:, _HELD], tally[:, _STRENGTH], tally[:, _RIGHT]
    examples, counted = data.examples, data.visible & _sampled(data.examples)
    documents = int(counted.sum())
    expected = strength * (right.sum() / max(strength.sum(), 1))
    statistics = np.empty((len(tally), 3), np.float32)
    # Rounded, since a logarithm's last digit depends on the machine.
    statistics[:, RARITY] = np.round(np.log((documents + 1) / (held + 1)) / np.log(documents + 20), 3)
    statistics[:, PRECISION] = np.sqrt(right / (held + 1))
    statistics[:, LIFT] = np.round(np.log((right + 1) / (expected + 1)), 3)

    labels = examples.labels[np.repeat(counted, np.diff(examples.label_offsets))]
    named = np.zeros(len(data.counts.labels), np.int64)
    np.maximum.at(named, index.labels, right)
    return statistics, (named / (np.bincount(labels, minlength=len(named)) + 1)).astype(np.float32)


@routine
def _find(index: PhraseIndex, statistics: Floats, texts: TextWords, space: Workspace) -> _ScoredMatches:
    matches = find_matches(index, texts, space)
    found = _ScoredMatches(
        matches, np.empty(len(matches.phrases), np.float32), np.empty(len(matches.phrases), np.float32)
    )
    _score(index, statistics, found)
    return found


@subkernel
def _score(index: PhraseIndex, statistics: Floats, found: _ScoredMatches) -> None:
    """Log odds but for a constant. The weights are a logistic regression on the pretrained ranker's tasks."""
    phrases = found.matches.phrases
    for match, phrase in enumerate(phrases):
        coming = phrases[min(match + 8, len(phrases) - 1)]
        prefetch(statistics, 3 * coming)
        prefetch(index.meanings, coming)
        prefetch(index.labels, coming)
        measures = found.matches.measures[match]
        found.scores[match] = score = (
            0.1 * measures[WORD_COUNT]
            + 0.75 * log32(measures[COUNT] + np.float32(0.1))
            + 0.85 * log32(measures[WORD_EARLINESS])
            + 0.45 * measures[WORD_EARLINESS]
            + 0.6 * measures[SPREAD]
            - 0.65 * measures[INSIDE]
            + 1.5 * measures[LETTERS]
            - 1.8 * log32(np.float32(index.meanings[phrase]))
        )
        found.trained_scores[match] = (
            score + 1.35 * statistics[phrase, LIFT] + 0.2 * statistics[phrase, PRECISION]
        )


@routine
def _best(labels: Ids, found: _ScoredMatches, allowed: Bools, most: int) -> Hits:
    """The labels of each text's best matches: the longer the text, the more."""
    matches = found.matches
    room = min(len(matches.phrases), len(matches.lengths) * min(most, len(matches.phrases)))
    hits = Hits(
        np.empty(len(matches.offsets), np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
    )
    size = _keep_best(labels, found, allowed, most, hits)
    return Hits(hits.offsets, hits.columns[:size], hits.scores[:size])


@subkernel
def _keep_best(labels: Ids, found: _ScoredMatches, allowed: Bools, most: int, hits: Hits) -> int:
    matches, size = found.matches, 0
    hits.offsets[0] = 0
    for row in range(len(matches.lengths)):
        first, end = size, size + min(most, 2 + int(0.65 * math.sqrt(matches.lengths[row])))
        for match in range(matches.offsets[row], matches.offsets[row + 1]):
            label, score = labels[matches.phrases[match]], found.trained_scores[match]
            if (len(allowed) and not allowed[label]) or (
                size == end and (size == first or score <= hits.scores[size - 1])
            ):
                continue
            # A label with several names that match takes one place.
            place = first
            while place < size and hits.columns[place] != label:
                place += 1
            if place < size and hits.scores[place] >= score:
                continue
            place = min(place, end - 1)
            size = max(size, place + 1)
            while place > first and hits.scores[place - 1] < score:
                hits.columns[place], hits.scores[place] = hits.columns[place - 1], hits.scores[place - 1]
                place -= 1
            hits.columns[place], hits.scores[place] = label, score
        hits.offsets[row + 1] = size
    return size


@routine
def _fill(
    index: PhraseIndex,
    statistics: Floats,
    named_shares: Floats,
    found: _ScoredMatches,
    candidates: Candidates,
    at: _PhraseColumns,
    slots: Ids,
) -> Ids:
    """Fill the features. Returns, per candidate, the phrase that they are about, or -1."""
    phrases = np.empty(len(candidates.labels), np.int32)
    _describe(index, statistics, named_shares, found, candidates, at, slots, phrases)
    return phrases


@subkernel
def _describe(
    index: PhraseIndex,
    statistics: Floats,
    named_shares: Floats,
    found: _ScoredMatches,
    candidates: Candidates,
    at: _PhraseColumns,
    slots: Ids,
    judged: Ids,
) -> None:
    lengths, offsets, all_phrases, all_measures = found.matches
    for row in range(len(lengths)):
        own = slice(offsets[row], offsets[row + 1])
        phrases, measures = all_phrases[own], all_measures[own]
        scores, trained = found.scores[own], found.trained_scores[own]
        best = best_trained = most_words = np.float32(-np.inf)
        # A label's slot has its best match, from 1.
        for match, phrase in enumerate(phrases):
            label = index.labels[phrase]
            if slots[label] == 0 or trained[match] > trained[slots[label] - 1]:
                slots[label] = match + 1
            best, best_trained = max(best, scores[match]), max(best_trained, trained[match])
            most_words = max(most_words, measures[match, WORD_COUNT])
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            features, label, judged[hit] = candidates.evidence[hit], candidates.labels[hit], -1
            features[at.label_named] = named_shares[label]
            if slots[label] == 0:
                continue
            match = slots[label] - 1
            phrase = judged[hit] = phrases[match]
            score, measured, better = scores[match], measures[match], np.int32(0)
            for other in range(len(scores)):
                better = np.int32(better + np.int32(scores[other] > score))
            features[at.phrase_score] = max(ONE + (score - best) / _RANGE, ZERO)
            features[at.phrase_rank] = ONE / np.sqrt(np.float32(1 + better))
            features[at.phrase_count] = measured[COUNT] / (measured[COUNT] + 2)
            features[at.phrase_word_share] = ONE / (ONE + most_words - measured[WORD_COUNT])
            features[at.phrase_density] = measured[COUNT] / (measured[COUNT] + 0.5 + lengths[row] / 200)
            features[at.phrase_closeness] = measured[CLOSENESS]
            features[at.phrase_word_earliness] = measured[WORD_EARLINESS]
            features[at.phrase_spread] = measured[SPREAD]
            features[at.phrase_inside_another] = measured[INSIDE]
            features[at.phrase_length] = measured[LETTERS]
            features[at.phrase_words] = 1 - 1 / (index.offsets[phrase + 1] - index.offsets[phrase])
            features[at.phrase_ambiguity] = 1 - 1 / index.meanings[phrase]
            features[at.phrase_trained_score] = max(ONE + (trained[match] - best_trained) / _RANGE, ZERO)
            features[at.phrase_rarity] = statistics[phrase, RARITY]
            features[at.phrase_precision] = statistics[phrase, PRECISION]
            features[at.phrase_lift] = statistics[phrase, LIFT]
        for phrase in phrases:
            slots[index.labels[phrase]] = 0
