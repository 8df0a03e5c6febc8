"""Splitting cells such as `oak elm`, `oak; elm` or `['oak', 'elm']` into labels."""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from mlnb.arrays import Longs, offsets_of, row_numbers, select_rows
from mlnb.errors import quoted
from mlnb.io.arrow import blanked, bools_of, longs_of, replaced, strings_of, take
from mlnb.io.corpus import Corpus
from mlnb.io.tables.columns import PLURAL_LABEL_NAMES
from mlnb.io.tables.label_check import SEPARATOR_WORDS, Pieces, separator_flag
from mlnb.io.tables.labels import Labels, cleaned, labels_in, no_labels
from mlnb.io.tables.notations import MAY_BE_SPELT, Spelt, parse
from mlnb.io.tables.rows import ReadContext, too_many_labels
from mlnb.records import Schema
from mlnb.strings import Strings

# In order of precedence: a label often holds a comma, and rarely a bar.
_SEPARATORS = {"|": "bars", ";": "semicolons", ",": "commas", "\n": "line breaks"}
_URI = re.compile(r"<[^<>\s]*:[^<>\s]*>|(?:://|\burn:)[^\s|]*+")
# Within a URI, a mark that neither ends it nor starts the next.
_OWN_MARK = re.compile(r"[,;](?!$|<|\w+://|urn:)")
# What makes a mark part of a label: a backslash, a name's brackets, quotes around an item, or an entity.
_PROTECTED = (
    r"""\\[,;|]|\w ?\([^()|]*[,;][^()|]*\)|(?:^|[,;|] ?)"[^"]*[,;|][^"]*"|&(?:amp|[lg]t|quot|#\d+);"""
)
# Unicode's noncharacters stand in for those marks during the split.
_STAND_INS = {",": "\ufdd0", ";": "\ufdd1", "|": "\ufdd2"}
_SAMPLE_CELLS = 2000
_LONG_CELL = 1 << 20


def separator_of(corpus: Corpus) -> str | None:
    given = corpus.label_separator
    return given and SEPARATOR_WORDS.get(given, given)


class CellSplitter:
    """Splits one column, batch by batch. The first cells that show a separator decide it for the file.

    `column` is its name, if it has one. Under a singular name, a cell may as well be one label.
    """

    def __init__(self, context: ReadContext, column: str | None = None) -> None:
        self._context = context
        self._column = column
        self._sample = Counter[str]()
        self._separator = separator_of(context.corpus)
        self._notations: set[str] = set()
        self._whole = False
        # Whether spaces proved to join words. A mark may still turn out to separate labels.
        self._has_phrases = False

    def __call__(self, cells: Strings, places: Longs, faults: dict[int, str]) -> Labels:
        """Splits the cells. Adds to `faults` those that are a broken list, or far over the label limit."""
        for row in np.flatnonzero(np.diff(cells.offsets) > _LONG_CELL).tolist():
            if self._has_too_many(cells[row]):
                faults.setdefault(row, too_many_labels(self._context.corpus.max_document_labels))
        if faults:
            cells = blanked(cells, np.fromiter(faults, np.int64))
        listed, from_lists = self._spelt(cells, faults)
        self._follow_model(cells)
        is_open = self._separator is None and not self._whole
        # Label Studio wraps several labels in an object, and writes a single one bare.
        if is_open and len(listed) and re.match(r'\{"\w+": ?\[', cells[int(listed[0])]):
            self._whole = True
            self._context.note_choice()
        if self._whole or (is_open and self._holds_one_path_each(blanked(cells, listed), places)):
            return cleaned(*merged([(np.arange(len(cells) + 1), blanked(cells, listed)), from_lists]))
        if len(listed) == 0:
            return cleaned(*self._split(cells, places))
        return cleaned(*merged([self._split(blanked(cells, listed), places), from_lists]))

    def _follow_model(self, cells: Strings) -> None:
        """Takes the separator that training found, unless the cells have a mark that goes before it."""
        known = self._context.known_separator
        if known is None or self._separator is not None or self._whole or not len(cells.data):
            return
        before = "|" if known == "none" else "".join(_SEPARATORS).partition(known)[0]
        if not any(mark.encode() in cells.data.tobytes() for mark in before):
            self._separator, self._whole = (None, True) if known == "none" else (known, False)
            self._context.note_choice()

    def _holds_one_path_each(self, cells: Strings, places: Longs) -> bool:
        """Whether the labels are paths, and nothing separates several so far. Decides on a mark that does."""
        if not (joint := self._context.corpus.schema.label_path):
            return False
        data = cells.data.tobytes()
        if marks := [mark for mark in _SEPARATORS if mark not in joint and mark.encode() in data]:
            # A comma is escaped only where others separate.
            if marks[0] == "," and b"\\," not in data:
                self._check_commas_start_paths(list(cells), places, joint)
            self._decide(marks[0], _SEPARATORS[marks[0]])
            return False
        # Spaces may separate only paths such as `use::edit role::app`, each of which is one word.
        words = [word for cell in set(cells) if " " in cell.strip() for word in cell.split()]
        return joint in _SEPARATORS or not words or not all(joint in word.strip(joint) for word in words)

    def _check_commas_start_paths(self, cells: list[str], places: Longs, joint: str) -> None:
        """Asks unless what follows a comma mostly starts at a root, as `Pots, Pans > Woks` does not."""
        starts = {cell: [piece.partition(joint)[0].strip() for piece in cell.split(",")] for cell in cells}
        roots = {own[0] for own in starts.values()}
        odd = [cell for cell, own in starts.items() if not roots.issuperset(filter(None, own))]
        if 2 * len(odd) > sum(len(own) > 1 for own in starts.values()):
            cause = f"{quoted(odd[0])} may be one path or several; give --label-separator none or ','"
            raise self._context.error(int(places[cells.index(odd[0])]), cause)

    def unsplit(self, strings: Strings) -> Labels:
        """The labels of JSON's strings. Each is one label, unless it surely spells a list."""
        if len(strings.data):
            self._context.note_cells()
        faults: dict[int, str] = {}
        # `[deleted]` is a label, unless other strings show that brackets hold lists.
        if not self._notations and not _shows_list(strings):
            if re.search(rb"[ ,;]", strings.data.tobytes()):
                self._context.found |= Schema(found_separator="none")
            return cleaned(np.arange(len(strings) + 1), strings)
        listed, from_lists = self._spelt(strings, faults)
        whole = blanked(strings, np.setdiff1d(listed, np.fromiter(faults, np.int64)))
        return cleaned(*merged([(np.arange(len(strings) + 1), whole), from_lists]))

    def _spelt(self, cells: Strings, faults: dict[int, str]) -> tuple[Longs, Labels]:
        """The rows that spell a list or an object, and their labels. Each distinct cell is parsed once."""
        data = cells.data.tobytes()
        if self._separator == "none" or not any(mark in data for mark in (b"- ", *b"[({<'\"")):
            return np.zeros(0, np.int64), no_labels(len(cells))
        column = cells.to_arrow()
        # URIs in <> are the commonest of these cells, and need no parsing.
        uris = bools_of(pc.match_substring_regex(column, r"^\s*<[^<>]*:[^<>]*>(?:[^<]|$)"))
        rows = np.flatnonzero(bools_of(pc.match_substring_regex(column, MAY_BE_SPELT)) & ~uris)
        encoded = take(cells, rows).to_arrow().dictionary_encode()
        codes = longs_of(encoded.indices)
        fills_column = len(rows) == np.count_nonzero(np.diff(cells.offsets))
        lists, causes = self._parsed(list(strings_of(encoded.dictionary)), fills_column)
        for place in np.flatnonzero(np.isin(codes, list(causes))).tolist():
            faults[int(rows[place])] = causes[codes[place]]
        offsets, places = select_rows(offsets_of([len(items or ()) for items in lists]), codes)
        counts = np.zeros(len(cells), np.int64)
        counts[rows] = np.diff(offsets)
        labels = take(Strings.of(item for items in lists for item in items or ()), places)
        is_listed = np.array([items is not None for items in lists], np.bool_)
        return rows[is_listed[codes]], (offsets_of(counts), labels)

    def _parsed(self, cells: list[str], fills_column: bool) -> tuple[list[list[str] | None], dict[int, str]]:
        """Each cell's labels, or None if it is plain text; and the faults among them."""
        values: dict[int, Spelt] = {}
        lists: list[list[str] | None] = [None] * len(cells)
        causes = {}
        for place, cell in enumerate(cells):
            try:
                if spelt := parse(cell):
                    values[place] = spelt
            except ValueError:
                remedy = "if it is one label, give --label-separator none"
                lists[place], causes[place] = [], f"{quoted(cell)} is a broken or shortened list; {remedy}"
        # `(oak)` is a list in a column that has `(oak, elm)`, and `{oak}` where every cell has braces.
        shown = {spelt.notation for spelt in values.values() if spelt.certain}
        if fills_column and len(values) == len(cells):
            shown |= {spelt.notation for spelt in values.values()} - {"(", "angles", "quotes"}
        given = separator_of(self._context.corpus)
        if given == "><":
            shown.add("angles")
        elif given not in (None, ","):
            # The user's separator may be there to keep `(oak, elm)` whole.
            values = {at: spelt for at, spelt in values.items() if re.search(r"""['"[]|\(\)""", cells[at])}
        if not shown - {"["} <= self._notations:
            self._context.note_choice()
        self._notations |= shown
        for place, spelt in values.items():
            if spelt.notation in self._notations:
                try:
                    lists[place] = labels_in(spelt.value)
                except ValueError as error:
                    lists[place], causes[place] = [], str(error)
        if any(lists) and not any(re.search("""[,'"]""", cells[place]) for place in values):
            # `[oak elm]`, as Go prints it, cannot be told from one label in brackets.
            self._context.note_cells(self._separator)
            for place, labels in enumerate(lists):
                if labels and given and given != "><":
                    lists[place] = [part for label in labels for part in label.split(given)]
        return lists, causes

    def _has_too_many(self, cell: str) -> bool:
        """Whether a cell is far over the label limit. Stops early, as a full split needs much memory."""
        limit = self._context.corpus.max_document_labels
        separator = self._separator or next((mark for mark in _SEPARATORS if mark in cell), " ")
        pieces = cell.split(None if separator == " " else separator, 2 * limit)
        return separator != "none" and len(pieces) > 2 * limit

    def _split(self, cells: Strings, places: Longs) -> Labels:
        if len(cells.data) == 0:
            return no_labels(len(cells))
        is_given = self._context.corpus.label_separator is not None
        # R writes a single label without its c().
        is_whole = self._separator == "none" or (not is_given and "c(" in self._notations)
        has_marks = not is_whole and (not is_given or self._separator in _STAND_INS)
        masked = _with_own_marks_masked(cells, in_uris=not is_given) if has_marks else None
        if has_marks and self._separator is None and b"\\," in cells.data.tobytes():
            self._decide(",", _SEPARATORS[","])
        cells = masked or cells
        if second := self._context.second_separator:
            cells = _without_end_marks(cells) if second == " " else cells
            cells = strings_of(pc.replace_substring(cells.to_arrow(), second, "|"))
        if not is_given and not is_whole:
            before = self._separator
            if self._separator not in _SEPARATORS:
                self._detect(cells, places)
            self._check_pieces(cells, places, is_new=self._separator != before)
        self._context.note_cells(self._separator)
        if is_whole or (self._has_phrases and self._separator is None):
            return np.arange(len(cells) + 1), cells
        if self._separator in (None, " "):
            offsets, labels = _split_at_spaces(_without_end_marks(cells) if is_given else cells)
        else:
            pieces = pc.split_pattern(cells.to_arrow(), self._separator)
            offsets, labels = longs_of(pieces.offsets).copy(), strings_of(pieces.values)
        for mark, stand_in in _STAND_INS.items() if masked else ():
            labels = strings_of(pc.replace_substring(labels.to_arrow(), stand_in, mark))
        return offsets, labels

    def _detect(self, cells: Strings, places: Longs) -> None:
        data = cells.data.tobytes()
        if any(mark.encode() in data for mark in _SEPARATORS):
            # A URI in <> may hold any mark.
            bare = pc.replace_substring_regex(cells.to_arrow(), r"<[^<>\s]*:[^<>\s]*>", "u")
            bare = pc.utf8_trim_whitespace(bare)
            holders = {mark: bools_of(pc.match_substring(bare, mark)) for mark in _SEPARATORS}
            if found := [mark for mark in _SEPARATORS if holders[mark].any()]:
                mark, marked = found[0], holders[found[0]]
                tight = (pc.match_substring_regex(bare, rf"\S{other}[^\s\d]") for other in found[1:])
                rivals = [other for other, rows in zip(found[1:], tight, strict=True) if bools_of(rows).any()]
                only_spaced = bools_of(pc.match_substring(bare, " ")) & ~marked
                if self._separator == " " or only_spaced.sum() > 10 * marked.sum():
                    rivals.append(" ")
                # As in Stack Exchange's |oak|elm|.
                if rivals and not bools_of(pc.match_substring_regex(bare, r"^(\|.*\|)?$")).all():
                    row = int(marked.argmax())
                    raise self._context.error(
                        int(places[row]),
                        f"cannot tell whether {_SEPARATORS[mark]} separate the labels in "
                        f"{_shown(cells[row])}, as other rows differ; give {separator_flag(mark)}, "
                        f"{separator_flag(rivals[0])}, or {separator_flag(None)} if a cell is one label",
                    )
                self._decide(mark, _SEPARATORS[mark])
                return
        if self._separator or self._has_phrases or not (np.diff(_split_at_spaces(cells)[0]) > 1).any():
            return
        is_singular = self._column is not None and not _is_plural(self._column)
        if is_singular and Pieces(self._sample + _sample_of(cells, " "), " ").are_phrases():
            self._has_phrases = True
            self._context.found |= Schema(found_separator="none")
            self._context.note_choice()
            self._context.detected.append("one label in each cell")
        else:
            self._decide(" ", "spaces")

    def _check_pieces(self, cells: Strings, places: Longs, is_new: bool) -> None:
        """Asks if the first cells do not show that spaces or commas separate labels: names have them too."""
        joint, span = self._separator, self._context.span
        is_judged = self._sample.total() >= _SAMPLE_CELLS or (span and span.start)
        is_settled = joint and (joint == self._context.known_separator or self._context.corpus.label_path)
        if is_settled or ((is_judged or self._has_phrases) and not is_new):
            return
        self._sample += _sample_of(cells, joint or " ")
        if joint not in (" ", ",") or not (pieces := Pieces(self._sample, joint)).cut:
            return
        name = self._column
        expects_lists = name is None or (name in PLURAL_LABEL_NAMES if joint == " " else _is_plural(name))
        if not (names := pieces.doubtful(expects_lists)):
            return
        linked = pieces.linked() if joint == " " else []
        # In `oak & elm`, the link may be what separates.
        link = next((f" {own[1]} " for cell in linked if len(own := pieces.cut[cell]) == 3), "")
        several = separator_flag(link if link and Pieces(self._sample, link).apart() else joint)
        row = next((row for row, cell in enumerate(cells) if cell == names[0]), 0)
        raise self._context.error(
            int(places[row]),
            f"{', '.join(map(_shown, names[:3]))} may be one label or several, as the pieces seldom occur "
            f"apart; give {separator_flag(None)} for one, or {several} for several",
        )

    def _decide(self, separator: str, name: str) -> None:
        self._separator = separator
        self._context.found |= Schema(found_separator=separator)
        self._context.note_choice()
        self._context.detected.append(f"labels separated by {name}")


def _is_plural(name: str) -> bool:
    return name in PLURAL_LABEL_NAMES or bool(re.search("[^su]s$", name))


def _sample_of(cells: Strings, joint: str) -> Counter[str]:
    """The cells around the first that has `joint`, each with its number of rows."""
    marked = bools_of(pc.match_substring(cells.to_arrow(), joint))
    first = max(int(marked.argmax()) - _SAMPLE_CELLS // 2, 0)
    return Counter(cells.slice(first, min(len(cells), first + _SAMPLE_CELLS)))


def _shows_list(strings: Strings) -> bool:
    """Whether any string both starts as a list does, and has the marks that stand between items."""
    if not re.search(rb"""[,'"]|><""", strings.data.tobytes()):
        return False
    patterns = (MAY_BE_SPELT, r"""(?s).[,'"]|><""")
    starts, marked = (bools_of(pc.match_substring_regex(strings.to_arrow(), each)) for each in patterns)
    return bool((starts & marked).any())


def _with_own_marks_masked(cells: Strings, in_uris: bool) -> Strings | None:
    """The cells with stand-ins for the marks that are part of a label, or None if they have none."""
    data = cells.data.tobytes()
    if not any(mark.encode() in data for mark in _STAND_INS) or not any(mark in data for mark in b':\\("&'):
        return None
    pattern = _PROTECTED + r"|(://|<\w+:|\burn:)\S*[,;]\S" * in_uris
    # Arrow's \w is only ASCII.
    rows = np.flatnonzero(bools_of(pc.match_substring_regex(cells.to_arrow(), pattern.replace(r"\w ?", ""))))

    def mask_uri(uri: re.Match[str]) -> str:
        return _OWN_MARK.sub(lambda mark: _STAND_INS[mark[0]], uri[0])

    def mask(found: re.Match[str]) -> str:
        before, inner = (
            found[0].split('"')[:2] if found[0].endswith('"') else ("", found[0].removeprefix("\\"))
        )
        return before + inner.translate(str.maketrans(_STAND_INS))

    masked = (re.sub(_PROTECTED, mask, cell) for cell in cells.listed(rows))
    masked = (_URI.sub(mask_uri, cell) if in_uris else cell for cell in masked)
    return replaced(cells, rows, Strings.of(masked)) if len(rows) else None


def _shown(cell: str) -> str:
    return quoted(cell.translate({ord(stand_in): mark for mark, stand_in in _STAND_INS.items()}))


def _without_end_marks(cells: Strings) -> Strings:
    """Where spaces separate labels, `oak, elm` is a slip for `oak elm`."""
    return strings_of(pc.replace_substring_regex(cells.to_arrow(), r"[,;](\s|$)", " "))


def _split_at_spaces(cells: Strings) -> Labels:
    data = cells.data
    if len(data) and data.max() >= 0x80:
        pieces = pc.utf8_split_whitespace(cells.to_arrow())
        words = strings_of(pieces.values)
        kept = np.flatnonzero(np.diff(words.offsets))
        return np.searchsorted(kept, longs_of(pieces.offsets)), take(words, kept)
    inside = data > ord(" ")
    first = np.ones(len(data) + 1, np.bool_)
    np.logical_not(inside, out=first[1:])
    first[cells.offsets] = True
    first = first[:-1] & inside
    letters = data[inside]
    bounds = np.append(np.flatnonzero(first[inside]), len(letters))
    return np.searchsorted(np.flatnonzero(first), cells.offsets), Strings(letters, bounds)


def merged(parts: list[Labels]) -> Labels:
    """Each row's labels from all the parts."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([row_numbers(offsets) for offsets, _ in parts])
    labels = take(Strings.join([strings for _, strings in parts]), np.argsort(rows, kind="stable"))
    return np.sum([offsets for offsets, _ in parts], axis=0), labels
