"""Where words and labels' names stand in a text as it was typed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Keys, Longs, offsets_of
from mlnb.ranking.lexicon import LEAST_CLOSENESS, LONGEST_ENDING, stems_of_words
from mlnb.ranking.phrase_index import MOST_WORDS, without_qualifier
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise, normalise_traced
from mlnb.text.shapes import shapes_of
from mlnb.text.stemming import snowball_keys
from mlnb.text.terms import pair_keys_of
from mlnb.text.words import Words, split_words, stem_words

# The most places that an explanation gives for one word or name.
MOST_SPANS = 100
# A long text is searched a section at a time, since tracing a character takes some 60 bytes.
SECTION = 1 << 18
# A section ends right after a word, so that no sign's meaning depends on what is across the cut.
_SEPARATOR = re.compile(r"(?<=[^\W_])[\s,\"*&@_|\u3001\u3002\uff0c]")
# Fewer letters than this are too easily shared by chance.
_TELLING = 4
_LONGEST_PART = 40


Span = tuple[int, int]


class _Section(NamedTuple):
    """A part of a text, normalised, with its words and their spans in the whole text's characters."""

    normalised: Strings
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
    data, offsets, _, origins = normalise_traced(source, settings)
    normalised = Strings(data, offsets)
    words = split_words(normalised.data, normalised.offsets)
    # Per byte, and for the end, the characters that start before it.
    characters, spans = first + offsets_of(source.data & 0xC0 != 0x80), words.spans
    starts, lasts, afters = (
        characters[origins[byte]] for byte in (spans[:, 0], spans[:, 1] - 1, spans[:, 1])
    )
    # Marks are reordered, so the last byte may not come from the last character; the one after it is sure.
    return _Section(normalised, words, starts, np.maximum(lasts + 1, afters))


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
    for normalised, split, starts, ends in _sections_of(text, settings):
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


class _NameWord(NamedTuple):
    spelling: str
    # It ends with a space if the word has no other forms.
    stem: str
    snowball: int | None


def mark_names(text: str, names: Sequence[str], stemmer: str, settings: Settings) -> list[NameMarks]:
    marks, phrases = [NameMarks() for _ in names], _words_of(names, stemmer, settings)
    for section in _sections_of(text, settings):
        words = _TextWords(section, stemmer)
        for phrase, own in zip(phrases, marks, strict=True):
            if phrase and len(own.whole) < MOST_SPANS:
                firsts = words.occurrences(phrase)[: MOST_SPANS - len(own.whole)]
                own.whole += _spans(section, firsts, firsts + len(phrase) - 1)
                if not own.whole and len(own.parts) < MOST_SPANS:
                    places = words.parts(phrase)[: MOST_SPANS - len(own.parts)]
                    own.parts += _spans(section, places, places)
    return marks


def _spans(section: _Section, firsts: Longs, lasts: Longs) -> list[Span]:
    """The spans from these words to those, with any that overlap joined, as pairs of ideographs do."""
    spans: list[Span] = []
    for start, end in sorted(zip(section.starts[firsts].tolist(), section.ends[lasts].tolist(), strict=True)):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _spelt(normalised: Strings, spans: Longs) -> list[str]:
    data = normalised.data.data
    return [str(data[start:end], "utf-8") for start, end in spans.tolist()]


def _words_of(names: Sequence[str], stemmer: str, settings: Settings) -> list[list[_NameWord]]:
    normalised = normalise(Strings.of(map(without_qualifier, names)), settings)
    offsets, _, spans = split_words(normalised.data, normalised.offsets)
    spellings = Strings.of(_spelt(normalised, spans))
    snowball = snowball_keys(spellings, stemmer).tolist() or [None] * len(spellings)
    words = list(map(_NameWord, spellings, stems_of_words(spellings), snowball))
    return [words[offsets[name] : offsets[name + 1]][:MOST_WORDS] for name in range(len(names))]


def _is_inflection(word: str, of: _NameWord) -> bool:
    """Stricter than the search for names, which also weighs such guesses as "rich" for "rice"."""
    shared = sum(takewhile(bool, map(str.__eq__, word, of.spelling)))
    endings = len(word) - shared, len(of.spelling) - shared
    return (
        f"{word} ".startswith(of.stem)
        and (shared / (shared + sum(endings))) ** 2 >= float(LEAST_CLOSENESS)
        and max(endings) <= LONGEST_ENDING
        and (shared >= _TELLING or min(endings) == 0)
    )


class _TextWords:
    """A section's words, to look a name's words up in."""

    def __init__(self, section: _Section, stemmer: str) -> None:
        _, firsts, self._which = np.unique(section.words.keys, return_index=True, return_inverse=True)
        self._spellings = _spelt(section.normalised, section.words.spans[firsts])
        self._ids = {word: number for number, word in enumerate(self._spellings)}
        self._joined = f" {' '.join(self._spellings)} "
        self._starts = np.cumsum([0, *(len(word) + 1 for word in self._spellings)])
        self._snowball = snowball_keys(Strings.of(self._spellings), stemmer)

    def _containing(self, letters: str) -> list[int]:
        """The distinct words that contain these letters. A space stands for a word's start or end."""
        places = [self._joined.find(letters)]
        while places[-1] >= 0:
            places.append(self._joined.find(letters, places[-1] + 1))
        return (np.searchsorted(self._starts, places[:-1], "right") - 1).tolist()  # type: ignore[no-any-return]

    def _forms(self, word: _NameWord) -> Bools:
        """Whether each distinct word is a form of this one."""
        forms = np.zeros(len(self._spellings), np.bool_)
        for each in self._containing(f" {word.stem}"):
            forms[each] = _is_inflection(self._spellings[each], word)
        return forms if word.snowball is None else forms | (self._snowball == word.snowball)

    def _relatives(self, word: _NameWord) -> Bools:
        """Its forms, compounds that hold it, and the first or last parts of it if it is a compound."""
        relatives, spelling = self._forms(word), word.spelling
        if len(spelling) >= _TELLING and not word.stem.endswith(" "):
            relatives[self._containing(spelling[: max(len(word.stem), _TELLING)])] = True
            for size in range(_TELLING, min(len(spelling), _LONGEST_PART)):
                relatives[
                    [self._ids[part] for part in (spelling[:size], spelling[-size:]) if part in self._ids]
                ] = True
        return relatives

    def occurrences(self, phrase: Sequence[_NameWord]) -> Longs:
        """The places where the phrase starts."""
        places = np.arange(len(self._which) - len(phrase) + 1)
        for step, word in enumerate(phrase):
            places = places[self._forms(word)[self._which[places + step]]]
        return places

    def parts(self, phrase: Sequence[_NameWord]) -> Longs:
        """The places of the phrase's words. A short one such as "of" counts once, nearest to the rest."""
        found = [(word, np.flatnonzero(self._relatives(word)[self._which])) for word in phrase]
        marked = [places for word, places in found if len(word.spelling) >= _TELLING and len(places)]
        for word, places in found:
            if len(word.spelling) < _TELLING and len(places):
                marked.append(places[[np.abs(places - marked[0][0]).argmin() if marked else 0]])
        return np.unique(np.concatenate(marked)) if marked else np.zeros(0, np.int64)
