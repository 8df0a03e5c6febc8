"""Writes journals as version 0.2.0 did."""

import json
import zlib
from pathlib import Path


def _line(sequence, fields):
    checked = b"%d %s" % (sequence, json.dumps(fields, ensure_ascii=False).encode())
    return b"%08x %s\n" % (zlib.crc32(checked), checked)


def write_journal(model_path, *entries):
    """Each entry has any of `documents` (corrections), `forget` (keys) and `names`."""
    lines = [
        b"mlnb journal " + _line(0, {"version": 1, "id": "0123456789abcdef", "edition": "0", "folded": 0})
    ]
    for sequence, entry in enumerate(entries, 1):
        documents = [each.to_json() for each in entry.get("documents", ())]
        forget = [f"{key:016x}" for key in entry.get("forget", ())]
        fields = {"documents": documents, "forget": forget, "names": entry.get("names", {}), "version": 2}
        lines.append(_line(sequence, fields))
    (path := Path(f"{model_path}.journal")).write_bytes(b"".join(lines))
    return path
