"""Checks the labels that were read, from any source, for signs of a failed split or of rows of flags."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlnb.errors import DataError, quoted
from mlnb.records import Documents
from mlnb.reporting import log

_FIRST_ROWS = 2000
# From each later batch: this many rows, and as many again whose labels hold one of _MARKS.
_LATER_ROWS = 20
_MOST_LABELS = 50_000
_LABELS_OF_A_ROW = 100
_MARKS = np.isin(np.arange(256), list(b"|;,[{"))

_FLAGS = {"0", "1", "0.0", "1.0", "0.", "1.", "true", "false"}
_FLAG_WORDS = {"true", "false", "yes", "no", "t", "f", "y", "n"}
# Hyphens, underscores, dots and colons are left out: they join the words of one label.
_JOINT = re.compile(r"\s*+(?:\\n|[|;,/\\+&#~^*•·、，；،]++|::)\s*+| (?:and|-) |\s++")
_STRAY = re.compile(
    r"""^[,;|]|[,;|]$|^\\?["'\u2018\u201c].*["'\u2019\u201d]$|^"|^&[lg]t"""
    r"""|^\w?[\[({]["']|["'][\])}]$|><|> <|__label__"""
)
_WEIGHT = re.compile(r"(.+?)(?:::?|=| ?\()(?:0?\.\d+|[01](?:\.0+)?)\)?")
_LINKING_WORDS = {"&", "-", "/", "+", ">", "->", "and", "or", "of", "the", "not", "non"}


class LabelOrigin(NamedTuple):
    """How labels were read, which decides the remedy.

    `cells`: from text that --label-separator can split. `separator` is what it was split at, if anything.
    """

    cells: bool = False
    separator: str | None = None
    separator_given: bool = False
    has_columns: bool = False
    in_python: bool = False


class LabelCheck:
    """Keeps a bounded sample of one input's rows, and warns at most once."""

    def __init__(self) -> None:
        self._rows: list[list[str]] = []
        self._labels = 0
        self._source = ""
        self._checked = 0
        self._warned = False

    def add(self, documents: Documents, origin: LabelOrigin) -> None:
        """Raises DataError if the first rows can only be flags."""
        if self._warned or self._labels > _MOST_LABELS or len(documents.labels) == 0:
            return
        offsets, labels, is_first = documents.label_offsets, documents.labels, not self._rows
        filled = np.flatnonzero(np.diff(offsets))
        room = max(_FIRST_ROWS - len(self._rows), 0)
        rows, rest = filled[:room], filled[room:]
        if len(rest):
            marks = np.flatnonzero(_MARKS[labels.data[labels.offsets[offsets[rest[0]]] :]])[:_LATER_ROWS]
            marked = np.searchsorted(labels.offsets, marks + labels.offsets[offsets[rest[0]]], "right") - 1
            spread = rest[:: -(len(rest) // _LATER_ROWS + 1)]
            rows = np.unique(np.concatenate([rows, spread, np.searchsorted(offsets, marked, "right") - 1]))
        for start, end in zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True):
            self._rows.append(labels.listed(np.arange(start, min(end, start + _LABELS_OF_A_ROW))))
            self._labels += len(self._rows[-1])
        self._source = documents.source
        if is_first and len(filled) == len(documents) and _are_indicators(self._rows, origin):
            raise DataError(
                f"{self._source}: the labels are equally long lists of 0 and 1. List the labels "
                "themselves, give each a 0/1 column, or in Python pass a 2-D array"
            )
        if not self._checked and len(self._rows) >= _FIRST_ROWS:
            self.finish(origin)

    def finish(self, origin: LabelOrigin) -> None:
        if self._warned or self._checked == len(self._rows):
            return
        self._checked = len(self._rows)
        if finding := next(_LabelSample(self._rows, origin).findings(), None):
            self._warned = True
            log.warning("%s: %s", self._source, finding)


def _are_indicators(rows: list[list[str]], origin: LabelOrigin) -> bool:
    widths = set(map(len, rows))
    if len(widths) > 1 or widths == {1} or not all(label.lower() in _FLAGS for row in rows for label in row):
        return False
    # Two of them may be meant, if they are always the same two.
    is_settled = origin.in_python or origin.separator_given
    return widths != {2} or (not is_settled and len(set(map(tuple, rows))) > 1)


def _are_probabilities(labels: Collection[str]) -> bool:
    fractions = [label for label in labels if label not in _FLAGS]
    return bool(fractions) and all(re.fullmatch(r"0?\.\d+|[\d.]+e-\d+", label) for label in fractions)


class _LabelSample:
    def __init__(self, rows: list[list[str]], origin: LabelOrigin) -> None:
        self._rows = rows
        self._origin = origin
        self._counts = Counter(label for row in rows for label in row)
        self._alone = {row[0] for row in rows if len(row) == 1}
        self._several = [row for row in rows if len(row) > 1]
        # The user has said that a cell is one label.
        self._is_whole = origin.separator == "none" and origin.separator_given

    def findings(self) -> Iterator[str]:
        """The likeliest cause comes first."""
        yield from self._flags()
        yield from self._numbers_spelt_twice()
        if not self._is_whole:
            yield from self._joined()
            if self._several or len(self._counts) != 2:
                yield from self._strays()
        yield from self._weights()
        if self._origin.separator and not self._origin.separator_given:
            yield from self._phrases()
        yield from self._all_different()

    def _flags(self) -> Iterator[str]:
        remedy = "list the labels themselves, or give each a 0/1 column"
        if len(self._counts) > 2 and all(re.fullmatch("[01]{3,}", label) for label in self._counts):
            yield f"{_examples(list(self._counts))} read as one label; if the digits are flags, {remedy}"
        if not self._alone and len(set(map(len, self._rows))) == 1 and _are_probabilities(self._counts):
            yield f"rows such as {quoted(' '.join(self._rows[0]))} look like scores, not labels; {remedy}"
        if not all(label.lower() in _FLAGS or label.lower() in _FLAG_WORDS for label in self._counts):
            return
        # The labels 0 and 1 of two real classes come in order, once each, and not always together.
        odd = [row for row in self._several if row != ["0", "1"] or (not self._alone and len(self._rows) > 2)]
        if odd:
            yield f"rows such as {quoted(' '.join(odd[0]))} look like flags, not labels; {remedy}"

    def _numbers_spelt_twice(self) -> Iterator[str]:
        for label in self._counts:
            if (whole := re.fullmatch(r"(-?\d+)\.0", label)) and whole[1] in self._counts:
                yield f"{whole[1]!r} and {label!r} are two labels; if they are one, spell them alike"

    def _joined(self) -> Iterator[str]:
        holders: dict[str, list[str]] = {}
        for label in self._counts:
            # A URI's slashes, commas and hashes are its own.
            bare = re.sub(r"://(?:(?![,;]\w+://)[^\s|])*+", "", label)
            for joint in dict.fromkeys(_JOINT.findall(bare)):
                holders.setdefault(
                    joint if joint in (" and ", " - ") else joint.strip() or joint[0], []
                ).append(label)
        for joint in sorted(holders, key=lambda joint: (joint.isspace(), -len(holders[joint])))[:8]:
            if examples := self._joined_by(joint, holders[joint]):
                yield f"{_examples(examples)} read as one label; if that is several, {self._to_split(joint)}"

    def _joined_by(self, joint: str, labels: list[str]) -> list[str]:
        """Those of the labels that seem to be several with `joint` between them."""
        parts = {label: [part.strip() for part in label.split(joint) if part.strip()] for label in labels}
        parts = {label: own for label, own in parts.items() if len(own) > 1}
        # A part is a label if it stands alone, or both first and last, as no word of a phrase or path does.
        free = {own[0] for own in parts.values()} & {own[-1] for own in parts.values()}
        known = free.union(label.removeprefix(joint) for label in self._counts)
        joined = [label for label, own in parts.items() if known.issuperset(own)]
        if 2 * len(joined) >= len(parts):
            return joined
        is_separator = joint in "|;\t\n、，；" or (joint == "," and self._origin.cells)
        is_unsplit = not self._several or (self._origin.cells and self._origin.separator is None)
        two_classes = len(self._counts) == 2 < len(self._rows) and joint == ","
        if is_separator and is_unsplit and not two_classes and not self._origin.separator_given:
            return list(parts)
        # Codes such as `cs.AI stat.ML` are not the words of a phrase.
        codes = [label for label, own in parts.items() if all(re.search(r"\w[-_.:]\w", part) for part in own)]
        return codes if joint == " " and is_unsplit and 2 * len(codes) > len(parts) else []

    def _strays(self) -> Iterator[str]:
        unpaired = [label for label in self._counts if _has_unpaired_bracket(label)]
        strays = [label for label in self._counts if _STRAY.search(label) or re.fullmatch(r"\[.*\]", label)]
        if found := strays or unpaired:
            origin = self._origin
            if origin.cells and (mark := re.search("^[,;|]|[,;|]$", found[0])) and not origin.in_python:
                remedy = f"if it separates labels, give --label-separator {mark[0]!r}"
            elif origin.separator and not strays:
                remedy = "if a cell is one label, give --label-separator none"
            else:
                remedy = "if that is not meant, list each document's labels without it"
            yield f"{_examples(found)} read with a stray bracket, quote or separator; {remedy}"

    def _weights(self) -> Iterator[str]:
        weighted = {label: found[1] for label in self._counts if (found := _WEIGHT.fullmatch(label[-200:]))}
        if len(set(weighted.values())) > 1 and 2 * len(weighted) > len(self._counts):
            yield f"{_examples(list(weighted))} read whole; if the number is a weight, leave it out"

    def _phrases(self) -> Iterator[str]:
        counts, alone = self._counts, self._alone
        pairs = Counter(pair for row in self._several for pair in pairwise(row))
        bound = [pair for pair, count in pairs.items() if counts[pair[0]] == counts[pair[1]] == count > 2]
        bound = [pair for pair in bound if all(map(str.isalpha, pair))]
        distinct = list(dict.fromkeys(map(tuple, self._several)))
        examples = [row for row in distinct if not _LINKING_WORDS.isdisjoint(set(row) - alone)]
        for first, link, last in (row for row in examples if len(row) == 3):
            if link in _LINKING_WORDS and {first, last} <= alone and self._origin.separator == " ":
                yield f"{link!r} was read as a label; if it separates labels, {self._to_split(f' {link} ')}"
        if 10 * len(bound) >= len(counts):
            examples += [row for row in distinct if not set(bound).isdisjoint(pairwise(row))]
        # Labels also occur alone or in many combinations; the words of `machine learning` do not.
        phrases = [row for row in distinct if alone.isdisjoint(row) and all(map(str.isalpha, row))]
        if 2 * len(phrases) > len(distinct) and len(self._rows) >= 10 * (len(distinct) + len(alone)):
            examples += phrases
        if examples and self._origin.separator in (" ", ","):
            joint = " " if self._origin.separator == " " else ", "
            yield (
                f"{_examples(list(dict.fromkeys(map(joint.join, examples))))} read as several labels, "
                "but the words belong together; if a cell is one label, give --label-separator none"
            )

    def _all_different(self) -> Iterator[str]:
        rows = len(self._rows)
        if rows >= 30 and len(self._counts) >= 0.9 * rows and 10 * len(self._several) < rows:
            joints = Counter(joint for label in self._counts for joint in set(_JOINT.findall(label)))
            common = [joint for joint, count in joints.most_common(2) if 2 * count > rows and joint.strip()]
            remedy = "check that they are not ids or texts"
            if common and not self._is_whole and not any("://" in label for label in self._counts):
                remedy = f"if each is several, {self._to_split(common[0].strip())}"
            elif self._origin.has_columns:
                remedy = "if they are ids or texts, name another column with --label-column"
            some = ", ".join(map(quoted, list(self._counts)[:3]))
            yield f"{rows:,} rows have {len(self._counts):,} different labels, such as {some}; {remedy}"

    def _to_split(self, joint: str) -> str:
        if self._origin.in_python:
            return "give a list for each document"
        if not self._origin.cells:
            return "list each by itself"
        return "give --label-separator " + {" ": "space", "\t": "tab", "\n": "newline"}.get(
            joint, f"'{joint}'"
        )


def _has_unpaired_bracket(label: str) -> bool:
    # A smiley has no letters, and an interval such as (0, 5] has brackets of two kinds.
    opened, closed = (sum(map(label.count, brackets)) for brackets in ("([{", ")]}"))
    return opened != closed and any(map(str.isalnum, label))


def _examples(labels: list[str]) -> str:
    return ", ".join(map(quoted, labels[:3])) + (" was" if len(labels) == 1 else " were each")
