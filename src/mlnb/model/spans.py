"""Where words and labels' names stand in a text as it was typed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Ids, Keys, Longs, Ragged, offsets_of
from mlnb.labels import NameLists
from mlnb.ranking.casing import NO_CASING, Casing
from mlnb.ranking.lexicon import TELLING, Lexicon, TextForms, find_forms, relatives_of
from mlnb.ranking.phrase_index import find_places, index_phrases
from mlnb.ranking.text_words import TextWords
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise_traced
from mlnb.text.shapes import shapes_of
from mlnb.text.terms import pair_keys_of
from mlnb.text.words import Words, character_counts, split_words, stem_words

# The most places that an explanation gives for one word or name.
MOST_SPANS = 100
# A long text is searched a section at a time, since tracing a character takes some 60 bytes.
SECTION = 1 << 18
# A section ends right after a word, so that no sign's meaning depends on what is across the cut.
_SEPARATOR = re.compile(r"(?<=[^\W_])[\s,\"*&@_|\u3001\u3002\uff0c]")


Span = tuple[int, int]


class _Section(NamedTuple):
    """A part of a text, normalised, with its words and their spans in the whole text's characters."""

    normalised: Strings
    capitals: Strings
    words: Words
    starts: Longs
    ends: Longs


def _sections_of(text: str, settings: Settings) -> Iterator[_Section]:
    first = 0
    while first < len(text):
        cut = _SEPARATOR.search(text, first + SECTION)
        last = cut.start() if cut else len(text)
        yield _traced(text[first:last], first, settings)
        first = last


def _traced(text: str, first: int, settings: Settings) -> _Section:
    source = Strings.of([text])
    data, offsets, capitals, origins = normalise_traced(source, settings)
    normalised = Strings(data, offsets)
    words = split_words(normalised.data, normalised.offsets)
    # Per byte, and for the end, the characters that start before it.
    characters, spans = first + offsets_of(source.data & 0xC0 != 0x80), words.spans
    starts, lasts, afters = (
        characters[origins[byte]] for byte in (spans[:, 0], spans[:, 1] - 1, spans[:, 1])
    )
    # Marks are reordered, so the last byte may not come from the last character; the one after it is sure.
    return _Section(normalised, Strings(capitals, offsets), words, starts, np.maximum(lasts + 1, afters))


def locate_terms(text: str, wanted: Keys, settings: Settings) -> dict[int, list[Span]]:
    """The first places of each wanted word or pair, in characters."""
    found: dict[int, list[Span]] = defaultdict(list)
    for keys, starts, ends in _occurrences(text, settings):
        used = np.isin(keys, wanted)
        for key, start, end in zip(
            keys[used].tolist(), starts[used].tolist(), ends[used].tolist(), strict=True
        ):
            if len(found[key]) < MOST_SPANS:
                found[key].append((start, end))
        if full := [key for key, spans in found.items() if len(spans) == MOST_SPANS]:
            wanted = np.setdiff1d(wanted, np.array(full, np.uint64))
    return found


def _occurrences(text: str, settings: Settings) -> Iterator[tuple[Keys, Longs, Longs]]:
    """The keys, starts and ends of each section's words and shapes, and at last those of the word pairs."""
    # A title may stand anywhere, and pairs go with it.
    leading, missing = (
        [],
        (2 * len(text) if settings.title_lead else settings.pair_words) * settings.word_pairs,
    )
    for normalised, _, split, starts, ends in _sections_of(text, settings):
        keys = (stem_words(split, normalised, settings.stem) if settings.stem else split).keys
        words = keys, starts, ends
        if missing > 0:
            leading.append([each[:missing] for each in words])
            missing -= len(keys)
        yield words
        numbers, shapes = shapes_of(normalised.data, split.spans, settings.tokeniser)
        yield shapes, starts[numbers], ends[numbers]
    if leading:
        keys, starts, ends = map(np.concatenate, zip(*leading, strict=True))
        yield pair_keys_of(keys), starts[:-1], ends[1:]


@dataclass
class NameMarks:
    """Where a name stands with its words side by side and in order, and where its words stand at all."""

    whole: list[Span] = field(default_factory=list)
    parts: list[Span] = field(default_factory=list)


def mark_names(
    text: str,
    names: Sequence[str],
    stemmer: str,
    settings: Settings,
    casing: Casing | None = NO_CASING,
    are_common: Bools | None = None,
) -> list[NameMarks]:
    """Where the matcher finds these names, which have spoken for a label, and its guesses left out."""
    lists = NameLists(np.arange(len(names) + 1), Strings.of(names))
    index = index_phrases(lists, stemmer, settings, casing, are_common)
    lexicon, marks = index.lexicon.for_readers(), [NameMarks() for _ in names]
    phrases = Ragged(index.offsets, index.words)
    for section in _sections_of(text, settings):
        texts = TextWords.of(section.normalised, section.capitals, section.words, stemmer)
        found = find_forms(lexicon, texts)
        occurrences = find_places(index, found.forms, MOST_SPANS)
        for phrase, name in enumerate(index.labels.tolist()):
            own, firsts = marks[name], occurrences.row(phrase)[: MOST_SPANS - len(marks[name].whole)]
            own.whole += _spans(section, firsts, firsts + len(phrases.row(phrase)) - 1)
            if not own.whole and len(own.parts) < MOST_SPANS:
                places = _parts(lexicon, phrases.row(phrase), texts, found)[: MOST_SPANS - len(own.parts)]
                own.parts += _spans(section, places, places)
    return marks


def _parts(lexicon: Lexicon, phrase: Ids, texts: TextWords, found: TextForms) -> Longs:
    """The places of the phrase's words. A short one such as "of" counts once, nearest to the rest."""
    relatives = [np.flatnonzero(relatives_of(lexicon, word, texts, found)) for word in phrase.tolist()]
    letters = character_counts(lexicon.words.take(phrase))
    marked = [
        places for places, count in zip(relatives, letters, strict=True) if count >= TELLING and len(places)
    ]
    for places, count in zip(relatives, letters, strict=True):
        if count < TELLING and len(places):
            marked.append(places[[np.abs(places - marked[0][0]).argmin() if marked else 0]])
    return np.unique(np.concatenate(marked)) if marked else np.zeros(0, np.int64)


def _spans(section: _Section, firsts: Longs, lasts: Longs) -> list[Span]:
    """The spans from these words to those, with any that overlap joined, as pairs of ideographs do."""
    spans: list[Span] = []
    for start, end in sorted(zip(section.starts[firsts].tolist(), section.ends[lasts].tolist(), strict=True)):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans
