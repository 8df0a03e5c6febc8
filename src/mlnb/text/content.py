"""The keys by which records are told apart: hashes of their ids, and of their exact content.

Saved models and journals depend on them.
"""

import unicodedata

import numpy as np

from mlnb.arrays import Bools, Bytes, Keys, Longs, int64, sum_rows
from mlnb.jit.kernels import inlined, kernel
from mlnb.jit.numerics import mix, mix_all
from mlnb.records import Documents
from mlnb.strings import Strings
from mlnb.text.characters import SPACE, decode_character
from mlnb.text.marks import presort_marks
from mlnb.text.words import HASH_START, hash_byte, string_keys

# So that no text has the key of an id that is spelt alike.
_START = ~HASH_START


def canonical(text: str) -> str:
    """The text in NFC, with one space for each run of white space, and none at its ends."""
    return " ".join(_composed(text).split())


def _composed(text: str) -> str:
    return (
        text
        if unicodedata.is_normalized("NFC", text)
        else unicodedata.normalize("NFC", presort_marks(text, "NFD"))
    )


def id_keys_of(ids: Strings) -> Keys:
    """A hash of each id in NFC."""
    return string_keys(ids if ids.data.max(initial=0) < 0x80 else Strings.of(map(_composed, ids)))


def twin_id(id: str) -> str:
    """`101.0` for `101` and the reverse, as a data frame writes a column of whole numbers that has a gap."""
    whole = id.removesuffix(".0")
    return id if not whole.isdigit() else f"{id}.0" if whole == id else whole


def content_keys_of(documents: Documents) -> Keys:
    """A hash of each document's `canonical` text or numbered features, and of its fields in any order."""
    content = documents.content
    if isinstance(content, Strings):
        keys = _canonical_keys(content)
    else:
        features = mix_all(mix_all(content.keys) + content.values.view(np.uint32))
        keys = sum_rows(content.offsets, features * (content.values != 0)) + _START
    if (fields := documents.fields) is not None:
        keys += sum_rows(fields.offsets, mix_all(_canonical_keys(fields.values)))
    return keys


def _canonical_keys(texts: Strings) -> Keys:
    keys, may_change = np.empty(len(texts), np.uint64), np.empty(len(texts), np.bool_)
    if _hash_texts(texts.data, texts.offsets, keys, may_change):
        rows = np.flatnonzero(may_change)
        others, own = Strings.of(map(canonical, texts.listed(rows))), keys[rows]
        _hash_texts(others.data, others.offsets, own, may_change)
        keys[rows] = own
    return keys


@inlined
def _is_stable(code: int) -> bool:
    """True of common characters that are no space, and that NFC never changes.

    They are Latin and Cyrillic letters, dashes and quotation marks, and CJK ideographs.
    """
    return 0xA0 < code < 0x300 or 0x400 <= code < 0x483 or 0x2010 <= code < 0x2028 or 0x4E00 <= code < 0xA000


@kernel
def _hash_texts(data: Bytes, offsets: Longs, keys: Keys, may_change: Bools) -> int:
    """Hash each text with its ASCII white space made canonical. Marks and counts those that may need more."""
    marked = 0
    for row in range(len(keys)):
        place, end = offsets[row], offsets[row + 1]
        # Trailing white space is left out by ending on the state after the last other character.
        state, ended, last, is_stable = _START, _START, SPACE, True
        while place < end:
            code = int64(data[np.uint64(place)])
            if code < 0x80:
                place += 1
                code = SPACE if 0x09 <= code <= 0x0D or 0x1C <= code <= SPACE else code
            else:
                code, place = decode_character(data, place, end)
                is_stable &= _is_stable(code)
            if (code != SPACE) | (last != SPACE):
                state = hash_byte(state, code)
            ended, last = ended if code == SPACE else state, code
        keys[row], may_change[row] = mix(ended), not is_stable
        marked += not is_stable
    return marked
