"""Where the words of a text stand in it as it was typed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs, offsets_of
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise_with_origins
from mlnb.text.words import Words, split_words

# The most places that an explanation gives for one word or name.
MOST_SPANS = 100
# A long text is searched a section at a time, since tracing a character takes some 60 bytes.
SECTION = 1 << 18
# A section ends before a character that no word holds: ASCII but for + and #, or an ideographic stop.
_SEPARATOR = re.compile(r"[^0-9A-Za-z+#\x80-\U0010ffff]|[\u3000-\u3002\uff0c]")


class Section(NamedTuple):
    """A part of a text, normalised, with its words and their spans in the whole text's characters."""

    normalised: Strings
    words: Words
    starts: Longs
    ends: Longs


def sections_of(text: str) -> Iterator[Section]:
    first = 0
    while first < len(text):
        cut = _SEPARATOR.search(text, first + SECTION)
        last = cut.start() if cut else len(text)
        yield _traced(text[first:last], first)
        first = last


def _traced(text: str, first: int) -> Section:
    source = Strings.of([text])
    normalised, origins = normalise_with_origins(source)
    words = split_words(normalised.data, normalised.offsets)
    # Per byte, and for the end, the characters that start before it.
    characters, spans = first + offsets_of(source.data & 0xC0 != 0x80), words.spans
    starts, lasts, afters = (
        characters[origins[byte]] for byte in (spans[:, 0], spans[:, 1] - 1, spans[:, 1])
    )
    # Marks are reordered, so the last byte may not come from the last character; the one after it is sure.
    return Section(normalised, words, starts, np.maximum(lasts + 1, afters))
