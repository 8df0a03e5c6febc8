"""Write src/mlnb/text/unicode.bin from this Python's Unicode data.

The table is part of the model format: it ships with mlnb so that a model tokenises alike under every
Python. Today's is Unicode 15.1 (Python 3.13). Making it from another version needs a new tokeniser.
"""

import sys
import unicodedata
import zlib
from array import array
from pathlib import Path

SEPARATOR, LETTER, MARK, UNSPACED, IDEOGRAPH, SYMBOL, IGNORED, EXPANDS = range(8)
UNSPACED_SCRIPTS = (
    "HIRAGANA",
    "KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TAI THAM",
    "NEW TAI LUE",
    "YI ",
)


def kind_of(character):
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character == "\N{ZERO WIDTH SPACE}" or character in "\ufffc\ufffd":
        return SEPARATOR
    if (
        category == "Cf"
        or "VARIATION SELECTOR" in name
        or name in ("COMBINING GRAPHEME JOINER", "ARABIC TATWEEL")
    ):
        return IGNORED
    if name.startswith("CJK UNIFIED") or character in "々〇" or 0x20000 <= ord(character) < 0x40000:
        return IDEOGRAPH
    if category[0] == "M":
        return MARK
    if category[0] == "L" and name.startswith(UNSPACED_SCRIPTS):
        return UNSPACED
    if category[0] in "LN" or category == "Cn":
        return LETTER
    return SYMBOL if category == "So" else SEPARATOR


def normalised(character):
    """What a character becomes, each piece as kind << 29 | combining class << 21 | code point."""
    if character in "™℠":
        # Their letters would join the word before them.
        return [SEPARATOR << 29 | ord(character)]
    pieces = []
    for part in unicodedata.normalize("NFKD", character):
        # The iota subscript folds to a letter, but must still be ordered as the mark it was.
        order = unicodedata.combining(part)
        for piece in unicodedata.normalize("NFKD", part.casefold()):
            kind = MARK if order else kind_of(piece)
            pieces.append(kind << 29 | (order or unicodedata.combining(piece)) << 21 | ord(piece))
    return pieces


def main():
    pool, pages, page_numbers = [], {}, []
    for first in range(0, 0x110000, 256):
        page = []
        for code in range(first, first + 256):
            pieces = normalised(chr(code))
            if len(pieces) == 1 and pieces[0] & 0x1FFFFF == code:
                page.append(pieces[0] ^ code)
            else:
                page.append(EXPANDS << 29 | len(pool) << 5 | len(pieces))
                pool += pieces
        page_numbers.append(pages.setdefault(tuple(page), len(pages)))
    # One array: where each page starts, where the pool starts, the pages, the pool.
    header = len(page_numbers) + 1
    starts = [header + 256 * number for number in [*page_numbers, len(pages)]]
    table = array("I", [*starts, *(entry for page in pages for entry in page), *pool])
    assert sys.byteorder == "little"
    target = Path(__file__).parents[1] / "src/mlnb/text/unicode.bin"
    target.write_bytes(zlib.compress(table.tobytes(), 9))
    print(f"{target}: Unicode {unicodedata.unidata_version}, {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
