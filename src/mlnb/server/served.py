"""One version of a model in service, and finding its labels by a part of their names."""

import functools
import io
import itertools
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from mlnb.corrections import Correction
from mlnb.io.batches import batches
from mlnb.model import Model
from mlnb.reporting import captured
from mlnb.server.records import read_by_schema
from mlnb.server.schemas import ModelSummary, SchemaSummary
from mlnb.state import LabelTable, ModelState
from mlnb.strings import Strings
from mlnb.update.history.lessons import learn

_WARM_UP_TEXTS = ["plain words", "Ünïcode, e\u0301 and 文字"]
# More names than this are made ready by the first search for a label, and do not delay the start.
_MOST_LABELS_TO_LIST = 100_000
# Unicode has no decomposition for these.
_STROKED = str.maketrans("øłđħı", "oldhi")

# How well a name matches (0 is best), its length, and its label's id.
_Hit = tuple[int, int, int]


def _plain(text: str) -> str:
    """The text without case and accents, and with single spaces."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).casefold().translate(_STROKED)
        text = "".join([letter for letter in letters if not unicodedata.combining(letter)])
    return " ".join(text.lower().split())


class _NameList:
    """The labels from `first` on and all their names, shortest first, as the lines of one string."""

    def __init__(self, table: LabelTable, first: int) -> None:
        count = len(table.by_id)
        names = (
            Strings.blank(count - first) if table.all_names is None else table.all_names.slice(first, count)
        )
        # By length, without a sort, which would hold the GIL throughout.
        by_length: dict[int, tuple[io.StringIO, array[int]]] = defaultdict(
            lambda: (io.StringIO(), array("i"))
        )
        for label, own, label_id in zip(
            table.by_id.slice(first, count), names, range(first, count), strict=True
        ):
            for name in map(_plain, [label, *own.split("\t")] if own else [label]):
                lines, owners = by_length[len(name)]
                lines.write(name + "\n")
                owners.append(label_id)
        self._owners, self._starts = array("i"), array("q", [1])
        for length, (_, owners) in sorted(by_length.items()):
            self._owners += owners
            self._starts.extend(islice(itertools.count(self._starts.pop(), length + 1), len(owners) + 1))
        self._text = "".join(["\n", *(by_length[length][0].getvalue() for length in sorted(by_length))])

    def hits(self, query: str, retired: Collection[int]) -> Iterator[_Hit]:
        """Each label that matches, once, best first."""
        literal, seen = re.escape(query), set(retired)
        # Each starts with literal text, for which `re` has a quick search.
        patterns = f"\n{literal}(?=\n)", f"\n{literal}", rf"{literal}(?<![^\W_]{literal})", literal
        for rank, pattern in enumerate(patterns if query else ["\n(?=.)"]):
            search, place = re.compile(pattern).search, 0
            while found := search(self._text, place):
                line = bisect_right(self._starts, found.end()) - 1
                if line == len(self._owners):
                    break
                place = self._starts[line + 1] - 1
                if (label_id := self._owners[line]) not in seen:
                    seen.add(label_id)
                    yield rank, place - self._starts[line], label_id


class LabelSearch:
    """Searches a model file's labels, and those that corrections have added to it."""

    def __init__(self, in_file: LabelTable) -> None:
        self._in_file = in_file

    @functools.cached_property
    def _names_in_file(self) -> _NameList:
        return _NameList(self._in_file, 0)

    def find(self, table: LabelTable, text: str, limit: int) -> list[dict[str, str]]:
        """The best matches: a whole name, then its start, then a word's start, then any part."""
        lists, query = (self._names_in_file, _NameList(table, len(self._in_file.by_id))), _plain(text)
        hits = sorted(hit for names in lists for hit in islice(names.hits(query, table.retired), limit))
        found = ((table.by_id[label_id], table.names_of(label_id)) for *_, label_id in hits[:limit])
        return [{"label": label, "name": names[0] if names else label} for label, names in found]


def schema_summary(state: ModelState) -> SchemaSummary:
    single_valued = [target.name for target in state.targets if target.name and target.softmax.is_on]
    return SchemaSummary(**asdict(state.schema), single_valued=single_valued)


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A request keeps the version that it began with."""

    model: Model
    summary: ModelSummary
    # The operator's --set.
    settings: Mapping[str, Any]
    label_search: LabelSearch
    # The number of the last change of its history that it has.
    revision: int = 0

    @property
    def state(self) -> ModelState:
        return self.model.state

    def at(self, state: ModelState, revision: int = 0) -> "ServedModel":
        """The same file's model, after corrections."""
        sizes = {"labels": len(state.labels), "documents": state.sizes.documents}
        summary = self.summary.model_copy(update={**sizes, "columns": schema_summary(state)})
        return replace(self, model=Model(state), summary=summary, revision=revision)

    def find_labels(self, text: str, limit: int) -> list[dict[str, str]]:
        return self.label_search.find(self.state.labels, text, limit)

    def warm_up(self) -> None:
        """Take every path that a request can, so that none waits for the compiler or fills a cache."""
        self._predict_every_way()
        if not self.summary.learns:
            return
        if self.summary.labels <= _MOST_LABELS_TO_LIST:
            self.find_labels("", 1)
        # A state never changes, so none of this is kept. A long text is copied by a kernel of its own.
        plain, long, labels = _WARM_UP_TEXTS[0], _WARM_UP_TEXTS[1] * 500, [self.state.labels.sorted[0]]
        label = f"{targets[0]}=warm-up" if (targets := self.state.schema.targets) else "warm-up"
        new = [] if self.state.labels.scheme is not None else [label]
        fields = [f"{column}=1" for column in self.state.schema.fields]
        record = Correction(plain, labels + new, "warm-up", fields=fields, time=0, weight=1, group="warm-up")
        documents = [record, Correction(long, labels, None, False)]
        with captured():
            state = learn(self.state, documents, (), {label: "Name"}).state
            self.at(state)._predict_every_way()
            state = learn(state, [Correction(long, labels)], ["warm-up"], {}).state
            self.at(state)._predict_every_way()

    def _predict_every_way(self) -> None:
        usual = {**self.settings, "threads": 1}
        narrow = usual | {"top_k": 1, "only": [self.state.labels.sorted[0]]}
        schema = self.state.schema
        record = dict.fromkeys(schema.texts or ["text"], _WARM_UP_TEXTS[0]) | dict.fromkeys(schema.fields, 1)
        documents = [*batches(_WARM_UP_TEXTS, purpose="predict"), read_by_schema([record], schema)]
        for predictor in (self.model.predictor(usual), self.model.predictor(narrow, explains=True)):
            predictor.predict_all(documents)
