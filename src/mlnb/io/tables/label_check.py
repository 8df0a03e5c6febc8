"""Checks the labels that were read, from any source, for signs that they were meant otherwise.

Where a flag gives the other reading, the check stops and asks. Where none does, it warns.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from mlnb.errors import DataError, quoted
from mlnb.io.tables.labels import joined_spelling, split_target
from mlnb.records import NO_SCHEMA, Documents, Schema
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
# What stands within a name, and is no label by itself.
_LINK = re.compile(r"(?<!\S)(?:[&/+>»\u203a→\u2013:-]+|and|or|of|the|not|non)(?!\S)")
_COMPOUND = re.compile(r"\w[-_]\w")
# What programs write for a missing value.
_PLACEHOLDER = re.compile(r"[#<(]?(?i:n[/.]?a\.?|nan|null|nil)[>)]?|None|undefined|\\N|[-\u2013\u2014.?]+")
# Rarer spellings change a model too little to stop for.
_LEAST_RESPELT_SHARE = 0.01
SEPARATOR_WORDS = {"space": " ", "tab": "\t", "\\t": "\t", "newline": "\n"}


class LabelOrigin(NamedTuple):
    """How labels were read, which decides the remedy.

    `cells`: from text that --label-separator can split. `separator` is what it was split at, if anything.
    `may_ask` is false where no flag can be given, or a model has settled how labels are read.
    """

    cells: bool = False
    separator: str | None = None
    separator_given: bool = False
    has_columns: bool = False
    in_python: bool = False
    may_ask: bool = False


class Pieces:
    """Cells, each with its number of rows, cut at one joint: are the pieces labels, or parts of names?"""

    def __init__(self, cells: Mapping[str, int], joint: str) -> None:
        self._cells, self._joint = cells, joint
        pieces = {cell: [*filter(None, map(str.strip, cell.split(joint)))] for cell in cells}
        self._alone = {own[0] for own in pieces.values() if len(own) == 1}
        self.cut = {cell: own for cell, own in pieces.items() if len(own) > 1}
        cut = self.cut.values()
        # In how many cut cells a piece follows another, although it starts a cell elsewhere.
        firsts = {own[0] for own in pieces.values() if own}
        self._moved = sum(not firsts.isdisjoint(own[1:]) for own in cut)
        self._uses = Counter(piece for own in cut for piece in own)
        self._rows = sum(cells[cell] for cell in self.cut)
        # Codes are no words, and in a name a space follows the comma.
        self._names = [
            cell
            for cell in self.cut
            if (joint == " " or f"{joint} " in cell or _LINK.search(cell))
            and any(map(str.isalpha, cell.replace(joint, " ").split()))
        ]

    def apart(self) -> list[str]:
        """The cells whose pieces all occur apart, if half of the cut ones do.

        A piece does if it stands alone, or both first and last, as no word of a phrase or path does.
        """
        cut = self.cut.values()
        free = self._alone | ({own[0] for own in cut} & {own[-1] for own in cut})
        found = [cell for cell, own in self.cut.items() if free.issuperset(own)]
        return found if 2 * len(found) >= len(self.cut) else []

    def linked(self) -> list[str]:
        """The cells with a word such as `&` or `of`."""
        return [cell for cell in self.cut if set(_LINK.findall(cell)) - self._alone]

    def are_phrases(self) -> bool:
        """Whether the cells are plainly whole: they repeat, and their words are never alone or moved."""
        filled = [rows for cell, rows in self._cells.items() if cell]
        if sum(filled) < 2 * len(filled) or 2 * len(self._names) <= len(self.cut) or self._grow():
            return False
        # Another mark may separate labels, or the steps of a path.
        if any(re.search(r"[>/+:]|\s-+\s", cell) for cell in self.cut):
            return False
        # Among many names, a word such as `Service` starts one and ends another by chance.
        return self._alone.isdisjoint(self._uses) and 10 * self._moved <= len(self.cut)

    def doubtful(self, expects_lists: bool) -> list[str]:
        """The cells that may be one name. Where lists are expected, that takes a sign of names."""
        if self._joint == " " and (linked := self.linked()):
            return linked
        if self._are_lists() or (expects_lists and not self._are_names()):
            return []
        return self._names

    def _are_lists(self) -> bool:
        """Whether the pieces behave as labels do: they stand alone, change places and meet many others."""
        cut, uses, moves = self.cut.values(), self._uses, 4 * self._moved >= len(self.cut)
        mix = moves and 2 * sum(not self._alone.isdisjoint(own) for own in cut) >= len(cut)
        if self._joint != " ":
            # A name has a comma or two, and a list any number.
            if 4 * sum(len(own) > 3 for own in cut) > len(cut):
                return 4 * sum(uses[piece] for piece in uses if _LINK.search(piece)) < uses.total()
            return mix or (moves and self._all_differ())
        # `very` never stands alone, and keeps its place.
        places = Counter(piece for _, piece in {place for own in cut for place in enumerate(own)})
        loose = sum(uses[piece] for piece in uses if piece in self._alone or places[piece] > 1) / uses.total()
        # Where hyphens join the words of a label, spaces do not.
        has_compounds = 8 * sum(map(bool, map(_COMPOUND.search, uses))) > len(uses)
        may_be_rare_tags = self._all_differ() and not self._are_capitalised()
        if may_be_rare_tags and (has_compounds or (moves and loose >= 1 / 4)):
            return True
        # `Science` and `Fiction` do stand alone, but meet no other word.
        meet = uses.total() > len(uses) or (len(cut) > 1 and not self._are_capitalised())
        return mix and meet and loose >= 3 / 4

    def _are_names(self) -> bool:
        """Whether the cut cells are written as names, or recur or keep their shape as lists would not."""
        cut, is_comma = self.cut.values(), self._joint != " "
        if 2 * len(self.linked()) > len(cut) or (not is_comma and self._are_capitalised()):
            return True
        if is_comma and 4 * len(cut) <= len(self._cells):
            # Where few cells have a comma, the pieces of a list would be found among others that repeat.
            return self._are_capitalised() or sum(self._cells.values()) >= 2 * len(self._cells)
        is_fixed = self._rows > 3 and len(set(map(len, cut))) == 1 and not self._moved
        return (is_fixed or self._rows - len(cut) >= max(2, len(cut) / 8)) and not self._grow()

    def _all_differ(self) -> bool:
        """Whether so few cut cells recur that they would be of no use as labels."""
        return len(self.cut) >= max(5, 0.9 * self._rows)

    def _are_capitalised(self) -> bool:
        return 2 * sum(any(map(str.istitle, cell.split())) for cell in self._names) > len(self.cut)

    def _grow(self) -> bool:
        """Whether many cut cells are another cell and one more piece, and their start has other sequels."""
        cut = set(map(tuple, self.cut.values()))
        lone = self._alone if 2 * len(self._alone & self._uses.keys()) > len(self._alone) else set()
        sequels = Counter(first for first, _ in {own[:2] for own in cut})
        grown = sum(own[0] in lone or (own[:-1] in cut and sequels[own[0]] > 1) for own in cut)
        return 10 * grown >= len(cut)


def are_questions(answers: list[list[set[str]]], may_agree: bool = False) -> bool:
    """Whether sources of labels, each with its labels in each row, answer different questions.

    Parts of one set draw on the same values, and repeat none within a row unless they `may_agree`,
    as annotators do.
    """
    values = [own for rows in answers if len(own := set().union(*rows)) > 1]
    if len(values) < 2:
        return False
    repeats = sum(sum(map(len, row)) > len(set().union(*row)) for row in zip(*answers, strict=True))
    holders = Counter(value for own in values for value in own)
    have_own = sum(2 * sum(holders[value] == 1 for value in own) > len(own) for own in values) == len(values)
    return have_own or (not may_agree and 10 * repeats > len(answers[0]))


def flags(name: str, values: Iterable[str], joint: str = " ") -> str:
    """A flag with each of the values, as a shell takes them."""
    return joint.join(f"{name} {shlex.quote(value)}" for value in values)


def separator_flag(separator: str | None) -> str:
    word = next((word for word, mark in SEPARATOR_WORDS.items() if mark == separator), separator or "none")
    return "--label-separator " + (word if word.isalpha() else f"'{word}'")


class _Finding(NamedTuple):
    message: str
    is_question: bool = False


class LabelCheck:
    """Keeps a bounded sample of one input's rows, and asks or warns at most once."""

    def __init__(self) -> None:
        self._rows: list[list[str]] = []
        self._labels = 0
        self._source, self._schema = "", NO_SCHEMA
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
        self._source, self._schema = documents.source, documents.schema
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
        findings = list(_LabelSample(self._rows, origin, self._schema).findings())
        for message, is_question in findings:
            if is_question and origin.may_ask:
                raise DataError(f"{self._source}: {message}")
        if findings:
            self._warned = True
            log.warning("%s: %s", self._source, findings[0].message)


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
    def __init__(self, rows: list[list[str]], origin: LabelOrigin, schema: Schema) -> None:
        self._origin, self._schema = origin, schema
        self._with_targets = Counter(label for row in rows for label in row)
        # A target's values are split in a way of their own, and so are checked apart.
        own = ([label for label in row if not split_target(label, schema)[0]] for row in rows)
        self._rows = list(filter(None, own)) if schema.targets else rows
        self._counts = Counter(label for row in self._rows for label in row)
        self._alone = {row[0] for row in self._rows if len(row) == 1}
        self._several = [row for row in self._rows if len(row) > 1]
        # The user has said that a cell is one label.
        self._is_whole = origin.separator == "none" and origin.separator_given
        self._is_guessed = origin.cells and not origin.separator_given and not origin.in_python

    def findings(self) -> Iterator[_Finding]:
        """The likeliest cause comes first."""
        yield from map(_Finding, self._flags())
        if not self._is_whole:
            yield from self._joined()
            if self._several or len(self._counts) != 2:
                yield from self._strays()
        if not self._schema.label_separator:
            yield from self._joined_values()
        if not self._schema.empty_label:
            yield from self._placeholders()
        if not self._schema.label_spelling:
            yield from self._spellings()
        yield from map(_Finding, self._weights())
        yield from map(_Finding, self._all_different())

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

    def _placeholders(self) -> Iterator[_Finding]:
        """A mark for a missing value fills its cell, and is no code among others, as `NA` is beside `EU`."""
        mixed = {label for row in self._several if len(set(row)) > 1 for label in row}
        values = dict.fromkeys(split_target(label, self._schema)[1] for label in self._with_targets)
        found = [value for value in values if _PLACEHOLDER.fullmatch(value) and value not in mixed]
        codes = [value for value in values if re.fullmatch("[A-Z][A-Za-z]?|[a-z]{2}", value)]
        if len(codes) > 2 and 2 * len(codes) > len(values):
            found = [value for value in found if value not in codes]
        if found:
            remedy = f"give {flags('--empty-label', found[:5])} if so, or --empty-label '' to learn it"
            yield _Finding(
                f"{', '.join(map(quoted, found[:5]))} may mean that a row has no label; "
                + ("if so, give None instead" if self._origin.in_python else remedy),
                is_question=True,
            )

    def _spellings(self) -> Iterator[_Finding]:
        counts, groups = self._with_targets, defaultdict(list)
        for label, _ in counts.most_common():
            start, value = split_target(label, self._schema)
            groups[start, joined_spelling(value)].append(label)
        if found := [labels for labels in groups.values() if len(labels) > 1]:
            listed = "; ".join(" and ".join(map(quoted, labels[:4])) for labels in found[:4])
            more = f"; and {len(found) - 4:,} more" * (len(found) > 4)
            remedy = "give --label-spelling join if they are the same, or --label-spelling keep if not"
            yield _Finding(
                f"some labels differ only in how they are typed: {listed}{more}; "
                + ("if they are the same, spell them alike" if self._origin.in_python else remedy),
                sum(counts[label] for labels in found for label in labels[1:])
                >= _LEAST_RESPELT_SHARE * counts.total(),
            )

    def _joined(self) -> Iterator[_Finding]:
        holders: dict[str, list[str]] = {}
        for label in self._counts:
            # A URI's slashes, commas and hashes are its own, and so is what stands in brackets.
            bare = re.sub(r"://(?:(?![,;]\w+://)[^\s|])*+|\([^()]*\)", "", label)
            for joint in dict.fromkeys(_JOINT.findall(bare)):
                holders.setdefault(
                    joint if joint in (" and ", " - ") else joint.strip() or joint[0], []
                ).append(label)
        holders.pop(self._schema.label_path or "", None)
        holders.pop(self._origin.separator or "", None)
        for joint in sorted(holders, key=lambda joint: (joint.isspace(), -len(holders[joint])))[:8]:
            if examples := self._joined_by(joint, holders[joint]):
                message = f"{_examples(examples)} read as one label; {self._either(joint)}"
                yield _Finding(message, self._is_guessed)

    def _joined_values(self) -> Iterator[_Finding]:
        """A target's values whose pieces all occur apart."""
        by_target: dict[str, dict[str, int]] = defaultdict(dict)
        for label, count in self._with_targets.items():
            start, value = split_target(label, self._schema)
            by_target[start][value] = count
        by_target.pop("", None)
        for (start, values), joint in product(by_target.items(), ";,/+ "):
            if joint not in (self._schema.label_path or "") and (apart := Pieces(values, joint).apart()):
                yield _Finding(
                    f"{_examples(apart)} read as one value of {quoted(start[:-1])}; give "
                    f"{separator_flag(joint)} if that is several, or {separator_flag('|')} if it is one",
                    is_question=True,
                )

    def _joined_by(self, joint: str, labels: list[str]) -> list[str]:
        """Those of the labels that seem to be several with `joint` between them."""
        others = {label: count for label, count in self._counts.items() if joint not in label}
        pieces = Pieces(others | {label: self._counts[label] for label in labels}, joint)
        if apart := pieces.apart():
            return apart
        is_unsplit = not self._several or (self._origin.cells and self._origin.separator is None)
        if not is_unsplit or self._origin.separator_given:
            return []
        if joint == "," and self._origin.cells:
            is_common = 4 * len(labels) >= len(self._counts) or not any(", " in label for label in labels)
            return labels if is_common and not pieces.linked() and not pieces.doubtful(True) else []
        # Codes such as `cs.AI stat.ML` are not the words of a phrase.
        cut = pieces.cut.items()
        codes = [label for label, own in cut if all(re.search(r"\w[-_.:]\w", piece) for piece in own)]
        if joint == " ":
            return codes if 2 * len(codes) > len(cut) else []
        return [label for label in labels if label in pieces.cut] if joint in "|;\t\n、，；" else []

    def _strays(self) -> Iterator[_Finding]:
        unpaired = [label for label in self._counts if _has_unpaired_bracket(label)]
        strays = [label for label in self._counts if _STRAY.search(label) or re.fullmatch(r"\[.*\]", label)]
        if found := strays or unpaired:
            cause = f"{_examples(found)} read with a stray bracket, quote or separator"
            if self._is_guessed and (mark := re.search("^[,;|]|[,;|]$", found[0])):
                one, other = separator_flag(mark[0]), separator_flag(self._origin.separator)
                yield _Finding(f"{cause}; give {one} if it separates labels, or else {other}", True)
            elif self._is_guessed and self._origin.separator and not strays:
                one, other = separator_flag(None), separator_flag(self._origin.separator)
                yield _Finding(f"{cause}; give {one} if a cell is one label, or else {other}", True)
            else:
                yield _Finding(f"{cause}; if that is not meant, list each document's labels without it")

    def _weights(self) -> Iterator[str]:
        weighted = {label: found[1] for label in self._counts if (found := _WEIGHT.fullmatch(label[-200:]))}
        if len(set(weighted.values())) > 1 and 2 * len(weighted) > len(self._counts):
            yield f"{_examples(list(weighted))} read whole; if the number is a weight, leave it out"

    def _all_different(self) -> Iterator[str]:
        rows = len(self._rows)
        if rows >= 30 and len(self._counts) >= 0.9 * rows and 10 * len(self._several) < rows:
            joints = Counter(joint for label in self._counts for joint in set(_JOINT.findall(label)))
            common = [joint for joint, count in joints.most_common(2) if 2 * count > rows and joint.strip()]
            remedy = "check that they are not ids or texts"
            if common and not self._is_whole and not any("://" in label for label in self._counts):
                remedy = self._either(common[0].strip())
            elif self._origin.has_columns:
                remedy = "if they are ids or texts, name another column with --label-column"
            some = ", ".join(map(quoted, list(self._counts)[:3]))
            yield f"{rows:,} rows have {len(self._counts):,} different labels, such as {some}; {remedy}"

    def _either(self, joint: str) -> str:
        """How to split labels at `joint`, and how to keep them whole."""
        if self._origin.in_python or not self._origin.cells:
            return "if that is several, list each by itself"
        keep = f", or {separator_flag(self._origin.separator)} if it is one" * self._is_guessed
        return f"give {separator_flag(joint)} if that is several{keep}"


def _has_unpaired_bracket(label: str) -> bool:
    # A smiley has no letters, and an interval such as (0, 5] has brackets of two kinds.
    opened, closed = (sum(map(label.count, brackets)) for brackets in ("([{", ")]}"))
    return opened != closed and any(map(str.isalnum, label))


def _examples(labels: list[str]) -> str:
    return ", ".join(map(quoted, labels[:3])) + (" was" if len(labels) == 1 else " were each")
