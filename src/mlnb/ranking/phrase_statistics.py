"""How often each phrase stood in the stored documents, and how often its label was then right.

A stored document has no word order, so it holds a phrase if it has a form of each of its words.
"""

from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, offsets_of, take_rows
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import ONE, ZERO, mix_all, prefetch
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.search import Workspace, workspace
from mlnb.ranking.lexicon import Forms, forms_of_spellings
from mlnb.ranking.phrase_index import PhraseIndex, phrases_among
from mlnb.ranking.source import TrainingData
from mlnb.text.words import are_words

# A tally's columns: the documents that hold the phrase, the sum of how strongly, and those with its label.
_HELD, _STRENGTH, _RIGHT = range(3)
# Strengths are whole numbers of this unit, so that a fold can be subtracted exactly.
_UNIT = 1024
# Documents with more words than this in all are sampled.
_MOST_COUNTED_WORDS = 2_500_000
# The columns of the statistics.
RARITY, PRECISION, LIFT = range(3)


class _Documents(NamedTuple):
    offsets: Longs
    words: Ids
    counts: Floats
    label_offsets: Longs
    labels: Ids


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
    words = words[are_words(spellings.take(words))]
    forms = forms_of_spellings(index.lexicon, spellings, words, stemmer)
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
