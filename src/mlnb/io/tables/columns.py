"""Which of a table's named columns hold the text, the labels and the id."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mlnb.errors import DataError, quoted
from mlnb.io.corpus import Corpus
from mlnb.io.tables.labels import composed
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.reporting import log
from mlnb.strings import Strings

# Every one of these that a table has is part of the text, in this order.
TEXT_NAMES = ("title", "abstract", "description", "body", "content", "text")
# Numbered from 1, for a text that is too long for one cell of a spreadsheet.
CONTINUED_TEXT = "text_continued_"
_CONTINUED_TEXT = re.compile(CONTINUED_TEXT + "[0-9]+")
# Under a plural name, spaces separate labels. Under another, a cell may be one label of several words.
PLURAL_LABEL_NAMES = ("labels", "tags", "subject_uris", "subjects", "categories")
LABEL_NAMES = (*PLURAL_LABEL_NAMES, "label", "tag", "category")
ID_NAMES = ("id", "document_id")
# A column whose name ends in one of these words probably holds text.
_TEXT_WORDS = {*TEXT_NAMES, "subject", "summary", "headline", "overview", "message", "sentence", "question"}
_TEXT_WORDS |= {"comment", "review", "query", "utterance", "synopsis", "excerpt", "subtitle", "details"}
_LABEL_WORDS = {*LABEL_NAMES, "class", "classes", "topic", "topics", "intent", "keywords", "genres"}
HEADER_ROWS = 30
_LONGEST_NAME = 300


@dataclass(frozen=True)
class Columns:
    """Positions in `names`: the header, then the dotted fields. `kept` is keyed by the names as given."""

    names: Sequence[str]
    text: list[int]
    labels: list[int]
    id: int | None
    kept: dict[str, int]

    # A dotted field's column, and the path within its cells.
    fields: dict[int, tuple[int, str]] = field(default_factory=dict)
    # Columns that may say that a row's annotation was rejected.
    verdicts: list[int] = field(default_factory=list)
    # For a label column with an entry for each annotator, the column with each entry's status.
    statuses: dict[int, int] = field(default_factory=dict)

    @property
    def header(self) -> Sequence[str]:
        return self.names[: len(self.names) - len(self.fields)]

    @property
    def needed(self) -> list[int]:
        """The columns that a reader must supply."""
        return sorted({*map(self.source, self.used), *self.verdicts, *self.statuses.values()})

    @property
    def repeated(self) -> set[int]:
        """The label columns that share their name with another."""
        names = [_unnumbered(self.names[column]) for column in self.labels]
        counts = Counter(name for name in names if name in self.names)
        return {column for column, name in zip(self.labels, names, strict=True) if counts[name] > 1}

    def source(self, column: int) -> int:
        return self.fields.get(column, (column, ""))[0]

    @property
    def used(self) -> list[int]:
        return sorted(
            {*self.text, *self.labels, *self.kept.values(), *([] if self.id is None else [self.id])}
        )

    def describe(self) -> str:
        roles = {"text": self.text, "labels": self.labels, "ids": [] if self.id is None else [self.id]}
        return "; ".join(
            f"{role} from {listing(list(dict.fromkeys(self.names[column] for column in columns)))}"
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
    given |= {name.partition(".")[0] for name in given}
    return (
        len(names & {*TEXT_NAMES, *LABEL_NAMES, *map(column_key, corpus.model_text_column)} - given)
        + len(names & {*ID_NAMES})
        + 2 * len(names & given)
    )


def _unnumbered(name: str) -> str:
    """pandas numbers the columns that repeat a name: Labels, Labels.1 and so on."""
    return re.sub(r"\.[0-9]+$", "", name)


def _last_word(name: str) -> str:
    return re.split(r"[_.]", column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))[-1]


def _names_columns(cells: Sequence[str]) -> bool:
    """Whether a row is all short names, of which two are like those of texts, labels or ids."""
    if any(len(cell) > 60 or len(cell.split()) > 5 for cell in cells):
        return False
    return sum(_last_word(cell) in {*_TEXT_WORDS, *_LABEL_WORDS, *ID_NAMES} for cell in cells) > 1


def _are_numbered(cells: Sequence[str]) -> bool:
    """Whether a row is what programs call columns that have no name: 0 and 1, V1 and V2, and the like."""
    stem = cells[0][:-1] if cells else ""
    counted = ([f"{stem}{number + start}" for number in range(len(cells))] for start in (0, 1))
    return len(cells) > 1 and list(cells) in counted


def seems_header(rows: Sequence[Sequence[str]], text: int) -> bool:
    """Whether the first row has names like the usual ones, or only single words above texts of several."""
    first, *rest = [[cell.strip().strip('"') for cell in cells] for cells in rows if len(cells) > text] or [
        []
    ]
    others = [(at, name) for at, name in enumerate(first) if name and at != text]
    if _are_numbered(first) and any(" " in cells[text] for cells in rest):
        return True
    if any(
        name in re.split(r"[\s,;|]+", cells[at]) or name == cells[at]
        for at, name in others
        for cells in rest
        if at < len(cells)
    ):
        return False
    are_words = len(first) > 1 and all(re.fullmatch(r"[^\W\d]+", cell) for cell in first)
    return _names_columns(first) or (
        are_words and len(rest) > 1 and all(" " in cells[text] for cells in rest)
    )


def header_despite_numbers(rows: Sequence[Sequence[str]], corpus: Corpus) -> int | None:
    """The index of the header, if the columns were given by number although there is one."""
    usual = find_header(rows, Corpus(()), min_names=2)
    if usual is not None and _names_columns(rows[usual]):
        return usual
    top = next((index for index, cells in enumerate(rows) if "".join(cells).strip()), 0)
    text = max(int(corpus.text_column[0][:9]) - 1, 0)
    return top if rows and len(rows[top]) > text and seems_header(rows[top:], text) else None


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

    fields: dict[int, tuple[int, str]] = {}
    dotted: list[str] = []

    def find_all(name: str) -> list[int]:
        key = column_key(name)
        if found := places.get(key):
            return [column for column in found if names[column] == name] or found
        starts = [start for start in places if key.startswith(f"{start}.") and key != f"{start}."]
        if not starts:
            raise failure(f"no column is named {quoted(name)}")
        start = max(starts, key=len)
        fields[len(names) + len(dotted)] = places[start][0], key[len(start) + 1 :]
        dotted.append(name)
        return [len(names) + len(dotted) - 1]

    def find(name: str) -> int:
        first, *others = find_all(name)
        if others:
            raise failure(f"more than one column is named {quoted(name)}")
        return first

    def usual(choices: Sequence[str]) -> list[str]:
        return [name for name in choices if name in places and name not in claimed]

    claimed = set(map(column_key, named_columns(corpus)))
    text_names = [*TEXT_NAMES, *filter(_CONTINUED_TEXT.fullmatch, places)]
    text = [column for name in corpus.text_column for column in find_all(name)]
    text = text or [column for name in usual(text_names) for column in places[name]]
    if not corpus.text_column and (remembered := _model_text_columns(places, bool(text), context)):
        text = [column for name in remembered for column in find_all(name)]
    if not text:
        raise failure("no text column was found: name it with --text-column")
    labels: list[int] = []
    verdicts: list[int] = []
    statuses: dict[int, int] = {}
    if context.wants_labels:
        labels = [column for name in corpus.label_column for column in find_all(name)]
        labels = labels or [column for name in usual(LABEL_NAMES) for column in places[name]]
        if not labels:
            raise failure("no label column was found: name it with --label-column")
        if len(usual(LABEL_NAMES)) > 1 and not corpus.label_column:
            candidates = listing([names[column] for column in labels])
            raise failure(f"any of {candidates} may hold the labels: choose with --label-column")
        keys = {column: column_key([*names, *dotted][column]) for column in labels}
        numbered = (key for key in places if _unnumbered(key) in keys.values())
        labels += [places[key][0] for key in numbered if key not in keys.values()]
        statuses = {at: places[f"{key}.status"][0] for at, key in keys.items() if f"{key}.status" in places}
        # Beside other labels, a status is that of the ticket or the article.
        is_annotation = any(re.search("annotation|responses", key) for key in keys.values())
        verdicts = [places[key][0] for key in usual(["answer", "was_cancelled", *["status"] * is_annotation])]
    id_names = [corpus.id_column] if corpus.id_column else [name for name in ID_NAMES if name in places]
    id = find(id_names[0]) if id_names else None
    kept = {name: find(name) for name in corpus.keep_column}
    columns = Columns([*names, *dotted], text, labels, id, kept, fields, verdicts, statuses)
    if not corpus.text_column and context.wants_labels:
        unused = (name for column, name in enumerate(names) if column not in (*text, *labels, id))
        context.unused_text = [name for name in unused if _last_word(name) in _TEXT_WORDS]
    return columns


def _model_text_columns(keys: Collection[str], has_usual: bool, context: ReadContext) -> tuple[str, ...]:
    """The columns that the model was trained on, if the table has them all, and no usual ones."""
    remembered = context.corpus.model_text_column
    # A dotted name leads into the column that it starts with.
    found = (any(f"{column_key(name)}.".startswith(f"{key}.") for key in keys) for name in remembered)
    if not remembered or not all(found):
        return ()
    # From here on the choice stands, as if the user had made it.
    context.corpus = replace(
        context.corpus, model_text_column=(), text_column=() if has_usual else remembered
    )
    if has_usual:
        flags = " ".join(f"--text-column {quoted(name)}" for name in remembered)
        log.warning(
            "%s: the usual text columns are read; for those that the model was trained on, give %s",
            context.name,
            flags,
        )
    return context.corpus.text_column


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
