"""Documents to Terms: each one's distinct words, word pairs, shapes and field values, with their counts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Bytes,
    Floats,
    Ids,
    Keys,
    Longs,
    Vectors,
    join_offsets,
    offsets_of,
    sizes_of,
    take_rows,
    take_spans,
)
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import ONE, mix, mix_all
from mlnb.records import Documents, Features, FieldValues, no_titles
from mlnb.settings import Settings, position_of
from mlnb.strings import Strings
from mlnb.text.characters import Alphabet, alphabet_of
from mlnb.text.field_terms import spell_fields
from mlnb.text.normalisation import Normalised, normalise, normalise_bytes, normalise_with_capitals
from mlnb.text.shapes import NO_SHAPES, Shapes, as_shapes, shapes_of
from mlnb.text.words import Words, spell, split_words, stem_words, string_keys

_WORD, _PAIR, _SHAPE = range(3)
_NO_VALUES = np.zeros(0, np.float32)
_LARGEST_COUNT = np.float32(1e30)
# The settings pair_words (0 without pairs), lead_words and lead_weight; and any `title_words`.
_Options = tuple[int, int, float, Longs]
_NO_TITLES = no_titles(0)
_WORDS_ALONE = 0, 0, 1.0, _NO_TITLES
# The releases' defaults, without shapes, so that a key in their files still names a text that has no signs.
_KEYED: dict[str, Any] = {
    "tokeniser": 1,
    "pair_words": 16,
    "title_lead": False,
    "lead_words": 12,
    "lead_weight": 4.0,
}


class TermRows(NamedTuple):
    """Terms as routines take them."""

    offsets: Longs
    keys: Keys
    counts: Floats

    @staticmethod
    def blank(rows: int) -> "TermRows":
        return TermRows(np.zeros(rows + 1, np.int64), np.zeros(0, np.uint64), _NO_VALUES)

    def slice(self, first: int, last: int) -> "TermRows":
        offsets = self.offsets[first : last + 1]
        start, end = offsets[0], offsets[-1]
        return TermRows(offsets - start, self.keys[start:end], self.counts[start:end])

    def take(self, rows: Array) -> "TermRows":
        offsets, keys = take_rows(self.offsets, rows, self.keys)
        return TermRows(offsets, keys, take_rows(self.offsets, rows, self.counts)[1])

    def where(self, keep: Bools) -> "TermRows":
        return TermRows(offsets_of(keep)[self.offsets], self.keys[keep], self.counts[keep])

    @staticmethod
    def join(parts: Sequence["TermRows"]) -> "TermRows":
        offsets, keys, counts = zip(*parts, strict=True)
        return TermRows(join_offsets(offsets), np.concatenate(keys), np.concatenate(counts))


class Terms(NamedTuple):
    """A row of distinct keys per document, and its normalised text (None for ready-made features)."""

    offsets: Longs
    keys: Keys
    counts: Floats
    normalised: Strings | None
    # Only where the model has a sentence encoder.
    vectors: Vectors | None = None
    # Only for records with fields. The first three entries are those of the text alone.
    fields: TermRows | None = None
    # Beside `normalised`, byte for byte: 1 where a word has a capital.
    capitals: Strings | None = None
    # The words of `normalised` in order, unstemmed. They are large, so slices and samples go without.
    words: Words | None = None

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def of_text(self) -> TermRows:
        return TermRows(self.offsets, self.keys, self.counts)

    def bare(self) -> TermRows:
        """All that is counted and searched for: in each row the text's terms, and then the fields'."""
        return self.of_text() if self.fields is None else _side_by_side(self.of_text(), self.fields)

    def sizes(self) -> Longs:
        """The number of each row's `bare` terms."""
        return np.diff(self.offsets if self.fields is None else self.offsets + self.fields.offsets)

    def slice(self, first: int, last: int) -> "Terms":
        return Terms(
            *self.of_text().slice(first, last),
            None if self.normalised is None else self.normalised.slice(first, last),
            None if self.vectors is None else self.vectors[first:last],
            None if self.fields is None else self.fields.slice(first, last),
            None if self.capitals is None else self.capitals.slice(first, last),
        )

    def take(self, rows: Array) -> "Terms":
        return Terms(
            *self.of_text().take(rows),
            None if self.normalised is None else self.normalised.take(rows),
            None if self.vectors is None else self.vectors[rows],
            None if self.fields is None else self.fields.take(rows),
            None if self.capitals is None else self.capitals.take(rows),
        )

    @staticmethod
    def join(parts: Sequence["Terms"]) -> "Terms":
        texts = [part.normalised for part in parts if part.normalised is not None]
        capitals = [part.capitals for part in parts if part.capitals is not None]
        has_fields = any(part.fields for part in parts)
        return Terms(
            *TermRows.join([part.of_text() for part in parts]),
            Strings.join(texts) if texts else None,
            joined_vectors([part.vectors for part in parts]),
            TermRows.join([part.fields or TermRows.blank(part.rows) for part in parts])
            if has_fields
            else None,
            Strings.join(capitals) if capitals else None,
        )


@routine
def _side_by_side(first: TermRows, second: TermRows) -> TermRows:
    """Each row of `first` followed by the same row of `second`."""
    room, size = len(first.keys) + len(second.keys), 0
    offsets, keys, counts = (
        np.empty(len(first.offsets), np.int64),
        np.empty(room, np.uint64),
        np.empty(room, np.float32),
    )
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        for part in (first, second):
            for term in range(part.offsets[row], part.offsets[row + 1]):
                keys[size], counts[size] = part.keys[term], part.counts[term]
                size += 1
        offsets[row + 1] = size
    return TermRows(offsets, keys, counts)


def joined_vectors(parts: Sequence[Vectors | None]) -> Vectors | None:
    """Of parts that have vectors, or no rows."""
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else None


class Spans(NamedTuple):
    """Where terms first stand in the normalised text."""

    words: Longs
    # Per term, four times the number of its first word, plus its kind.
    sources: Longs

    def spell(self, normalised: Strings, terms: Array) -> Strings:
        first, kinds = np.divmod(self.sources[terms], 4)
        ends = self.words[first + (kinds == _PAIR), 1] + (kinds == _SHAPE)
        return as_shapes(spell(normalised, np.stack([self.words[first, 0], ends], axis=1)), kinds == _SHAPE)


def words_of(normalised: Strings, settings: Settings) -> Words:
    words = split_words(normalised.data, normalised.offsets)
    return stem_words(words, normalised, settings.stem) if settings.stem else words


def pair_keys_of(keys: Keys) -> Keys:
    """The key of each word with the next, as `_count` makes it."""
    return mix_all(keys[:-1] * np.uint64(3) + keys[1:])


def terms_of(
    content: Strings | Features, settings: Settings, titles: Longs | None = None
) -> tuple[Terms, Spans | None]:
    """`titles` are as `Documents` has them."""
    if isinstance(content, Features):
        rows, _ = _distinct(content.offsets, mix_all(content.keys), content.values, NO_SHAPES, _WORDS_ALONE)
        return Terms(*rows, None), None
    leads = title_words(content, titles, settings) if settings.title_lead and titles is not None else None
    options = _options_of(settings, _NO_TITLES if leads is None else leads)
    if settings.stem:
        normalised, capitals = normalise_with_capitals(content, settings)
        words = split_words(normalised.data, normalised.offsets)
        rows, sources = _counted(normalised, words, settings, options)
    else:
        rows, texts, words, sources = _tokenise(content.data, content.offsets, alphabet_of(settings), options)
        normalised, capitals = Strings(texts.data, texts.offsets), Strings(texts.capitals, texts.offsets)
    return Terms(*rows, normalised, capitals=capitals, words=words), Spans(words.spans, sources)


def identifying_terms(terms: Terms, settings: Settings) -> Terms:
    """The terms to make stored documents' text keys of: the same whichever position a model has chosen."""
    if (normalised := terms.normalised) is None or not position_of(settings):
        return terms
    keyed = replace(settings, **_KEYED)
    words = terms.words or split_words(normalised.data, normalised.offsets)
    return Terms(*_counted(normalised, words, keyed, _options_of(keyed, _NO_TITLES))[0], normalised)


def title_words(texts: Strings, titles: Longs, settings: Settings) -> Longs:
    """Shape (rows, 2): the number of each title's first word in its text, and of the one after its last.

    Both are -1 for a bare text.
    """
    # The text of a bad row is left out.
    ends = np.minimum(np.maximum(titles[:, 1], 0), sizes_of(texts.offsets))
    starts = np.minimum(np.maximum(titles[:, 0], 0), ends)
    places = np.column_stack([texts.offsets[:-1], texts.offsets[:-1] + starts]).ravel()
    offsets, data = take_spans(places, np.column_stack([starts, ends - starts]).ravel(), texts.data)
    pieces = normalise(Strings(data, offsets), settings)
    words = sizes_of(split_words(pieces.data, pieces.offsets).offsets).reshape(-1, 2).cumsum(axis=1)
    return np.where(titles < 0, -1, words)


def _options_of(settings: Settings, titles: Longs) -> _Options:
    pair_words = settings.pair_words if settings.word_pairs else 0
    return pair_words, settings.lead_words, float(settings.lead_weight), titles


def _counted(
    normalised: Strings, words: Words, settings: Settings, options: _Options
) -> tuple[TermRows, Longs]:
    keys = (stem_words(words, normalised, settings.stem) if settings.stem else words).keys
    shapes = shapes_of(normalised.data, words.spans, settings.tokeniser)
    return _distinct(words.offsets, keys, _NO_VALUES, shapes, options)


def field_terms_of(fields: FieldValues, settings: Settings) -> tuple[TermRows, Strings]:
    """Each record's distinct field terms, and their spellings. A repeated value counts once."""
    starts, spellings = spell_fields(fields.values)
    rows, sources = _distinct(
        starts[fields.offsets], string_keys(spellings), _NO_VALUES, NO_SHAPES, _WORDS_ALONE
    )
    rows.counts.fill(settings.field_weight)
    has_repeats = len(rows.keys) < len(spellings)
    return rows, spellings.take(sources[: len(rows.keys)] >> 2) if has_repeats else spellings


def terms_of_records(documents: Documents, settings: Settings) -> Terms:
    """The terms of their texts and of any fields."""
    terms, _ = terms_of(documents.content, settings, documents.titles)
    if documents.fields is None:
        return terms
    return terms._replace(fields=field_terms_of(documents.fields, settings)[0])


@routine
def _tokenise(
    data: Bytes, offsets: Longs, alphabet: Alphabet, options: _Options
) -> tuple[TermRows, Normalised, Words, Longs]:
    """Fold, split and count in one call, since for one text each call costs more than its work."""
    texts = normalise_bytes(data, offsets, alphabet, False)
    words = split_words(texts.data, texts.offsets)
    shapes = shapes_of(texts.data, words.spans, alphabet.version)
    rows, sources = _distinct(words.offsets, words.keys, np.empty(0, np.float32), shapes, options)
    return rows, texts, words, sources


@routine
def _distinct(
    word_offsets: Longs, words: Keys, values: Floats, shapes: Shapes, options: _Options
) -> tuple[TermRows, Longs]:
    """Each row's distinct terms with their counts, and the `sources` of their Spans."""
    room, slot_count = len(words) * (2 if options[0] else 1) + len(shapes.keys) + 1, 8
    while slot_count < 4 * room:
        slot_count *= 2
    offsets, keys = np.empty(len(word_offsets), np.int64), np.empty(room, np.uint64)
    counts, sources, slots = (
        np.empty(room, np.float32),
        np.empty(room, np.int64),
        np.empty(slot_count, np.int32),
    )
    size = _count(word_offsets, words, values, shapes, options, slots, offsets, keys, counts, sources)
    return TermRows(offsets, keys[:size], counts[:size]), sources


@inlined
def _slot_of(key: np.uint64, slots: Ids, mask: np.uint64, row_keys: Keys) -> np.uint64:
    slot = key & mask
    while slots[slot] >= 0 and row_keys[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@subkernel
def _count(
    word_offsets: Longs,
    words: Keys,
    values: Floats,
    shapes: Shapes,
    options: _Options,
    slots: Ids,
    offsets: Longs,
    keys: Keys,
    counts: Floats,
    sources: Longs,
) -> int:
    """Sum each row's equal keys, in order of first occurrence. Without `values`, a word counts once."""
    pair_words, lead_words, lead_weight, titles = options
    total = shape = offsets[0] = 0
    for row in range(len(offsets) - 1):
        first, length = word_offsets[row], word_offsets[row + 1] - word_offsets[row]
        lead_start, lead_end, paired = 0, min(lead_words, length), pair_words
        if len(titles) and titles[row, 0] >= 0:
            lead_start, lead_end = titles[row, 0], min(titles[row, 1], length)
            paired = max(pair_words, lead_end - lead_start) if pair_words else 0
        # Pairs start with the lead, or as far before it as the text's end requires.
        pairs, first_pair = max(min(paired, length) - 1, 0), max(min(lead_start, length - paired), 0)
        first_shape, room = shape, 4
        while shape < len(shapes.words) and shapes.words[shape] < first + length:
            shape += 1
        steps = length + pairs + shape - first_shape
        while room < 4 * steps:
            room *= 2
        for slot in range(room):
            slots[slot] = -1
        row_keys, row_counts, size = keys[total:], counts[total:], 0
        for step in range(steps):
            if step < length:
                kind, position, key = _WORD, step, words[np.uint64(first + step)]
            elif step < length + pairs:
                kind, position = _PAIR, first_pair + step - length
                key = mix(words[first + position] * np.uint64(3) + words[first + position + 1])
            else:
                own = first_shape + step - length - pairs
                kind, position, key = _SHAPE, shapes.words[own] - first, shapes.keys[own]
            amount = np.float32(lead_weight) if lead_start <= step < lead_end else ONE
            if len(values):
                amount = values[first + position]
                if amount == 0:
                    continue
            place = _slot_of(key, slots, np.uint64(room - 1), row_keys)
            if slots[place] < 0:
                slots[place], row_keys[size], row_counts[size] = size, key, 0
                sources[total + size] = 4 * (first + position) + kind
                size += 1
            term = np.uint32(slots[place])
            row_counts[term] = min(row_counts[term] + amount, _LARGEST_COUNT)
        total += size
        offsets[row + 1] = total
    return total
