"""Which of a table's named columns hold the text, the labels and the id."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mlnb.documents import Strings
from mlnb.errors import DataError
from mlnb.escaping import quoted
from mlnb.formats.corpus import Corpus
from mlnb.formats.tables.labels import composed
from mlnb.formats.tables.rows import ParsedRows, ReadContext
from mlnb.runtime.reporting import log

# Every one of these that a table has is part of the text, in this order.
TEXT_NAMES = ("title", "abstract", "description", "body", "content", "text")
# Numbered from 1, for a text that is too long for one cell of a spreadsheet.
CONTINUED_TEXT = "text_continued_"
_CONTINUED_TEXT = re.compile(CONTINUED_TEXT + "[0-9]+")
# Under a plural name, spaces separate labels. Under another, a cell may be one label of several words.
PLURAL_LABEL_NAMES = ("labels", "tags", "subject_uris", "subjects", "categories")
LABEL_NAMES = (*PLURAL_LABEL_NAMES, "label", "tag", "category")
ID_NAMES = ("id", "document_id")
HEADER_ROWS = 30
_LONGEST_NAME = 300


@dataclass(frozen=True)
class Columns:
    """Positions in the header. `kept` is keyed by the names as the user gave them."""

    names: Sequence[str]
    text: list[int]
    labels: list[int]
    id: int | None
    kept: dict[str, int]

    @property
    def needed(self) -> list[int]:
        return sorted(
            {*self.text, *self.labels, *self.kept.values(), *([] if self.id is None else [self.id])}
        )

    def describe(self) -> str:
        roles = {"text": self.text, "labels": self.labels, "ids": [] if self.id is None else [self.id]}
        return "; ".join(
            f"{role} from {listing([self.names[column] for column in columns])}"
            for role, columns in roles.items()
            if columns
        )


def column_key(name: str) -> str:
    """A column's name for comparing: letter case, spacing and the form of accents are normalised."""
    return re.sub(r"[\s_-]+", "_", composed(name).strip().casefold())


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def named_columns(corpus: Corpus) -> list[str]:
    return [*corpus.text_column, *corpus.label_column, *filter(None, [corpus.id_column])]


def by_number(corpus: Corpus) -> bool:
    """Whether all columns were given as numbers, which means that the file has no header."""
    return bool(corpus.text_column) and all(
        name.isascii() and name.isdigit() for name in named_columns(corpus)
    )


def known_names(cells: Sequence[str], corpus: Corpus) -> int:
    """How many of a row's cells are usual or given column names. A given one counts double."""
    names = {column_key(cell) for cell in cells if len(cell) < _LONGEST_NAME}
    given = set(map(column_key, named_columns(corpus)))
    return (
        len(names & {*TEXT_NAMES, *LABEL_NAMES} - given) + len(names & {*ID_NAMES}) + 2 * len(names & given)
    )


def find_header(rows: Sequence[Sequence[str]], corpus: Corpus, min_names: int = 1) -> int | None:
    """The index of the header: a row with at least `min_names` known names and only a title above it."""
    widest = 0
    set_apart = True
    best, best_known = None, min_names - 1
    for index, cells in enumerate(rows[:HEADER_ROWS]):
        width = sum(bool(cell.strip()) for cell in cells)
        known = known_names(cells, corpus)
        if known > best_known and (widest < width or (set_apart and (known > 1 or widest == 1))):
            best, best_known = index, known
            if width > 1:
                break
        widest, set_apart = max(widest, width), width == 0
        if best is not None and index > best + 5:
            break
    return best


def choose_columns(names: Sequence[str], context: ReadContext) -> Columns:
    corpus = context.corpus
    places: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        places.setdefault(column_key(name), []).append(column)

    def failure(cause: str) -> DataError:
        return DataError(f"{context.name}: {cause}; the columns are {listing(names)}")

    def find(name: str) -> int:
        found = places.get(column_key(name), [])
        found = [column for column in found if names[column] == name] or found
        if len(found) != 1:
            raise failure(f"{'more than one column' if found else 'no column'} is named {quoted(name)}")
        return found[0]

    def usual(choices: Sequence[str]) -> list[int]:
        if repeated := [name for name in choices if len(places.get(name, ())) > 1]:
            raise failure(f"more than one column is named {quoted(repeated[0])}")
        return [places[name][0] for name in choices if name in places]

    claimed = set(map(column_key, named_columns(corpus)))
    text_names = [*TEXT_NAMES, *filter(_CONTINUED_TEXT.fullmatch, places)]
    text = list(map(find, corpus.text_column)) or usual([name for name in text_names if name not in claimed])
    if not text:
        raise failure("no text column was found: name it with --text-column")
    labels = []
    if context.wants_labels:
        labels = list(map(find, corpus.label_column))
        labels = labels or usual([name for name in LABEL_NAMES if name not in claimed])
        if not labels:
            raise failure("no label column was found: name it with --label-column")
        if len(labels) > 1 and not corpus.label_column:
            candidates = listing([names[column] for column in labels])
            raise failure(f"any of {candidates} may hold the labels: choose with --label-column")
    ids = [find(corpus.id_column)] if corpus.id_column else usual(ID_NAMES)
    return Columns(
        names, text, labels, ids[0] if ids else None, {name: find(name) for name in corpus.keep_column}
    )


def without_columns(parsed: Iterator[ParsedRows], context: ReadContext) -> Iterator[ParsedRows]:
    """Applies the column options to a format that has no named columns: only the text can be kept."""
    corpus = context.corpus
    if corpus.text_column or corpus.label_column:
        ignored = named_columns(corpus)[0]
        log.warning("%s: this format has no columns, so %s is ignored", context.name, ignored)
    for rows in parsed:
        content, kept = rows.documents.content, {}
        for name in corpus.keep_column:
            if name.lower() != "text" or not isinstance(content, Strings):
                raise DataError(f"{context.name}: there is no column {quoted(name)} to keep")
            kept[name] = content
        yield replace(rows, documents=replace(rows.documents, kept_columns=kept))
