"""The spelling of a substitute, for a model that holds only its key: guesses are hashed until one fits."""

import unicodedata
from collections.abc import Sequence
from itertools import product
from string import ascii_lowercase

import numpy as np

from mlnb.jit.numerics import mix_all
from mlnb.strings import Strings
from mlnb.text.spelling import MOST_LETTERS
from mlnb.text.words import string_keys

# Grave, acute, circumflex, tilde, diaeresis, ring, caron and cedilla.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


def spelling_with_key(key: int, typed: Sequence[str]) -> str:
    """The word or pair that has this key and is near these normalised words, or else the empty string."""
    if not 1 <= len(typed) <= 2 or max(map(len, typed)) > MOST_LETTERS:
        return ""
    guesses = list(map(_near, typed))
    keys = [string_keys(Strings.of(own)) for own in guesses]
    found = np.argwhere(
        (keys[0] if len(keys) == 1 else mix_all(keys[0][:, None] * np.uint64(3) + keys[1])) == np.uint64(key)
    )
    return " ".join(own[place] for own, place in zip(guesses, found[0], strict=True)) if len(found) else ""


def _near(word: str) -> list[str]:
    """The word itself, without accents, with one edit, and each stretch of it."""
    # An alphabet's letters stand together in Unicode.
    first = ord(max(word)) & ~0x1F
    others = "" if word.isascii() else "".join(map(chr, range(first - 32, first + 64)))
    letters, places = ascii_lowercase + _ACCENTS + "".join(filter(str.isalpha, others)), range(len(word) + 1)
    return [
        "".join(each for each in word if not unicodedata.combining(each)),
        *(word[start:end] for start, end in product(places, places) if start < end),
        *(word[:at] + new + word[at + cut :] for at, new, cut in product(places, ["", *letters], (0, 1))),
        *(word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in places[:-2]),
    ]
