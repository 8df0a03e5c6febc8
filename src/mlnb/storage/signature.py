"""Telling a model file or a journal from other files by its first bytes, without loading it."""

import re

from mlnb.runtime.files import FilePath

# After the eight bytes of the header's length.
OPENING = b'{"__metadata__":{"checksum":"'
JOURNAL_OPENING = b"mlnb journal "

# No more than a tar header, so that an archive of models is not taken for one.
_HEAD_BYTES = 512
_MARKS = re.compile(rb'"format":\s*"mlnb"|\\"tokeniser_version\\"')
_FIRST_MARK_END = 8 + len(OPENING + b'00000000","format":"mlnb"')


def is_journal_file(path: FilePath) -> bool:
    with open(path, "rb") as file:
        return re.match(JOURNAL_OPENING + b"[0-9a-f]{8} ", file.read(_HEAD_BYTES)) is not None


def is_model_file(path: FilePath) -> bool:
    """Whether the file is a model of any format version, even one that is cut short or has flipped bits."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    # The high bytes of the header's length are zeros, which text does not have.
    has_length, has_opening = head[4:8] == bytes(4), OPENING.startswith(head[8 : 8 + len(OPENING)])
    if len(head) < _FIRST_MARK_END:
        return has_length and has_opening
    return (has_length or has_opening) and _MARKS.search(head) is not None
